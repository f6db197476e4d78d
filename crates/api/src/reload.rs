//! A value that follows the files it is made from.

use std::path::{Path, PathBuf};
use std::sync::Mutex;

use spanfeed_core::{Error, Result, text_file};

type Make<T> = Box<dyn Fn(&[File]) -> Result<T> + Send + Sync>;

/// The files are small and seldom wanted, so each use reads them: no timer runs, and a change
/// counts at once.
pub(crate) struct Reloading<T> {
    paths: Vec<PathBuf>,
    make: Make<T>,
    last: Mutex<Loaded<T>>,
}

struct Loaded<T> {
    /// What the last read found.
    files: Result<Vec<File>>,
    /// The last one that could be made.
    value: T,
}

#[derive(PartialEq)]
pub(crate) struct File {
    path: PathBuf,
    /// Without what editors add.
    pub text: Vec<u8>,
}

impl<T: Clone> Reloading<T> {
    pub fn new(
        paths: Vec<PathBuf>,
        make: impl Fn(&[File]) -> Result<T> + Send + Sync + 'static,
    ) -> Result<Self> {
        let files = read_all(&paths)?;
        let value = make(&files)?;
        Ok(Self {
            paths,
            make: Box::new(make),
            last: Mutex::new(Loaded { files: Ok(files), value }),
        })
    }

    /// A renewal replaces files one at a time, so a set that makes no sense changes nothing.
    pub fn get(&self) -> T {
        let mut last = self.last.lock().expect("no panic under this lock");
        let files = read_all(&self.paths);
        if files != last.files {
            match files.as_deref().map_err(Error::clone).and_then(&self.make) {
                Ok(value) => {
                    tracing::info!(files = ?self.paths, "reloaded credentials");
                    last.value = value;
                }
                Err(error) => tracing::warn!("keeping the previous credentials: {error}"),
            }
            last.files = files;
        }
        last.value.clone()
    }
}

impl File {
    pub fn error(&self, what: impl std::fmt::Display) -> Error {
        Error::invalid(format!("{} {what}", self.path.display()))
    }

    fn read(path: &Path) -> Result<Self> {
        let bytes = text_file::read(path.display(), std::fs::File::open(path))?;
        Ok(Self { path: path.into(), text: text_file::credentials(&bytes) })
    }
}

fn read_all(paths: &[PathBuf]) -> Result<Vec<File>> {
    paths.iter().map(|path| File::read(path)).collect()
}
