//! `--secrets-dir`: a file for each secret, and beside it a list of the hosts that may get it.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use spanfeed_core::{Error, Result, text_file};

const HOSTS_SUFFIX: &str = ".hosts";
const NAME_BYTES_MAX: usize = 128;
const FILE_BYTES_MAX: u64 = 64 << 10;

#[derive(Clone)]
pub(super) struct Folder(PathBuf);

/// A name can lead neither out of the folder, nor to a list of hosts.
pub(super) fn is_name(name: &str) -> bool {
    (1..=NAME_BYTES_MAX).contains(&name.len())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
        && !name.starts_with('.')
        && !name.ends_with(HOSTS_SUFFIX)
}

impl Folder {
    pub fn open(path: PathBuf) -> Result<Self> {
        let refuse = |error| Error::invalid(format!("--secrets-dir {}: {error}", path.display()));
        fs::read_dir(&path).map_err(refuse)?;
        std::path::absolute(&path).map(Self).map_err(refuse)
    }

    /// `real` has no links in it.
    pub fn holds(&self, real: &Path) -> bool {
        self.0.canonicalize().is_ok_and(|folder| real.starts_with(folder))
    }

    /// Fails unless each of `hosts` is listed for the secret.
    pub fn check_hosts(&self, name: &str, hosts: &[String]) -> Result<()> {
        self.locate(name).map_err(|error| unreadable(name, &error))?;
        let file = format!("{name}{HOSTS_SUFFIX}");
        let list = match self.read(&file) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => String::new(),
            list => list.map_err(|error| unreadable(&file, &error))?,
        };
        let is_listed =
            |host: &str| list.lines().any(|line| line.trim().eq_ignore_ascii_case(host));
        match hosts.iter().find(|host| !is_listed(host)) {
            None => Ok(()),
            Some(host) => Err(Error::invalid(format!(
                "the secret {name} may not be sent to {host}; to allow that, add this address as a \
                 line of {file} in --secrets-dir"
            ))),
        }
    }

    /// The file's one line.
    pub fn text(&self, name: &str) -> Result<String> {
        let text = self.read(name).map_err(|error| unreadable(name, &error))?;
        let line = text.trim_end_matches(['\r', '\n']);
        if line.is_empty() || line.contains(char::is_control) {
            return Err(Error::invalid(format!(
                "{name} in --secrets-dir must hold one line of text"
            )));
        }
        Ok(line.to_owned())
    }

    /// Not where its links lead, since Kubernetes removes that file when it updates the secret.
    pub fn path(&self, name: &str) -> Result<String> {
        let path = self.0.join(name).into_os_string().into_string();
        path.map_err(|_| Error::invalid("the path of --secrets-dir must be UTF-8"))
    }

    fn read(&self, file: &str) -> io::Result<String> {
        let bytes = fs::read(self.locate(file)?)?;
        let text = text_file::decode(&bytes).ok_or_else(|| {
            io::Error::other("it is neither UTF-8 nor UTF-16 with a byte-order mark")
        })?;
        Ok(text.into_owned())
    }

    /// Links may stay within the folder, as Kubernetes' do on their way through `..data`.
    fn locate(&self, file: &str) -> io::Result<PathBuf> {
        let real = self.0.join(file).canonicalize()?;
        if !self.holds(&real) {
            return Err(io::Error::other("it is a link that leads out of the folder"));
        }
        let metadata = fs::metadata(&real)?;
        if !metadata.is_file() || metadata.len() > FILE_BYTES_MAX {
            return Err(io::Error::other("it must be a file of at most 64 KiB"));
        }
        Ok(real)
    }
}

fn unreadable(file: &str, error: &io::Error) -> Error {
    Error::invalid(format!("cannot read {file} in --secrets-dir: {error}"))
}
