//! The `--data-dir` of `run` and of `redo apply`, locked against a second process.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use spanfeed_core::{Error, Result};

/// The lock lasts for as long as any clone does, and never outlives the process.
#[derive(Clone)]
pub struct DataDir(Arc<Shared>);

struct Shared {
    path: PathBuf,
    /// A write whose caller has gone must still not overlap the next, hence the mutex.
    lock: Mutex<File>,
}

impl DataDir {
    /// Where the feed with this fingerprint lives when no directory is named.
    pub fn default_path(fingerprint: &str) -> Result<PathBuf> {
        let named =
            std::env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
        let state = named.or_else(|| Some(std::env::home_dir()?.join(".local/state")));
        let state =
            state.ok_or_else(|| Error::invalid("there is no home directory; give --data-dir"))?;
        Ok(state.join("spanfeed").join(fingerprint))
    }

    pub fn lock(path: PathBuf) -> Result<Self> {
        let open = || {
            fs::DirBuilder::new().recursive(true).mode(0o700).create(&path)?;
            private_file().truncate(false).open(path.join("lock"))
        };
        let file = open().map_err(|error| unusable(&path, &error))?;
        match file.try_lock() {
            Ok(()) => Ok(Self(Arc::new(Shared { path, lock: Mutex::new(file) }))),
            Err(TryLockError::Error(error)) => Err(unusable(&path, &error)),
            Err(TryLockError::WouldBlock) => Err(Error::invalid(format!(
                "the data directory {} is locked: another process is running its feed",
                path.display()
            ))),
        }
    }

    pub fn path(&self) -> &Path {
        &self.0.path
    }

    pub fn read(&self, name: &str) -> Result<Option<Vec<u8>>> {
        match fs::read(self.path().join(name)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            read => read.map(Some).map_err(|error| unusable(self.path(), &error)),
        }
    }

    /// After a crash at any instant the file is the old one or the new one.
    pub async fn write(&self, name: &'static str, bytes: Vec<u8>) -> Result<()> {
        let shared = self.0.clone();
        let write = move || {
            let _turn = shared.lock.lock().expect("no panic under this lock");
            let draft = shared.path.join(name).with_extension("new");
            let mut file = private_file().truncate(true).open(&draft)?;
            file.write_all(&bytes)?;
            file.sync_all()?;
            fs::rename(draft, shared.path.join(name))?;
            File::open(&shared.path)?.sync_all()
        };
        let written = tokio::task::spawn_blocking(write)
            .await
            .unwrap_or_else(|error| Err(io::Error::other(error)));
        written.map_err(|error| unusable(self.path(), &error))
    }
}

/// A directory that the user has made may be open to all, and a checkpoint holds users' keys.
fn private_file() -> fs::OpenOptions {
    let mut options = File::options();
    options.create(true).write(true).mode(0o600);
    options
}

fn unusable(path: &Path, error: &io::Error) -> Error {
    Error::invalid(format!("cannot use the data directory {}: {error}", path.display()))
}
