//! What the library does not do for a local folder.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path as FilePath, PathBuf};

use bytes::Bytes;
use object_store::path::Path;
use object_store::{Error, Result};
use spanfeed_uncached::Writer;

use crate::listing::Listing;

/// Objects hold users' data, so other users of the machine get nothing, whatever the umask allows.
const FILE_MODE: u32 = 0o640;
const FOLDER_MODE: u32 = 0o750;
/// Clearing a buffer for direct I/O would cost more than writing such a file.
const SMALL_FILE_BYTES: usize = 256 << 10;

/// Writes past the page cache, since the bytes must reach the disk in any case.
pub(crate) async fn put(path: &Path, content: Vec<Bytes>) -> Result<()> {
    blocking(absolute(path), move |path| {
        staged(path, |file, staged| {
            write_durably(&file, &content)?;
            fs::rename(staged, path)
        })
    })
    .await
}

/// False if there is a file already. Unlike a rename, a link replaces nothing, on NFS too.
pub(crate) async fn create(path: &Path, content: Vec<Bytes>) -> Result<bool> {
    blocking(absolute(path), move |path| {
        // Programs that load a whole folder pass over names that begin with a dot.
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        staged(&path.with_file_name(format!(".{name}")), |file, staged| {
            write_durably(&file, &content)?;
            match fs::hard_link(staged, path) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
                linked => linked.map(|()| true),
            }
        })
    })
    .await
}

/// Replaces a file if it holds `old`. A lock file beside it makes that one step, on NFS too.
pub(crate) async fn swap(path: &Path, old: Option<Bytes>, new: Bytes) -> Result<bool> {
    blocking(absolute(path), move |path| {
        staged(path, |mut file, staged| {
            file.write_all(&new)?;
            file.sync_all()?;
            let lock_path = suffixed(path, ".lock");
            let lock = File::options().create(true).append(true).mode(FILE_MODE).open(lock_path)?;
            lock.lock()?;
            if present(fs::read(path))?.as_deref() != old.as_deref() {
                return Ok(false);
            }
            fs::rename(staged, path)?;
            Ok(true)
        })
    })
    .await
}

/// Unlike the library's, this shows the files of interrupted writes.
pub(crate) async fn list(folder: &Path) -> Result<Listing> {
    blocking(absolute(folder), |folder| {
        let mut listing = Listing::default();
        for entry in present(fs::read_dir(folder))?.into_iter().flatten() {
            let entry = entry?;
            let names =
                if entry.path().is_dir() { &mut listing.folders } else { &mut listing.objects };
            if let Ok(name) = entry.file_name().into_string() {
                names.push(name);
            }
        }
        Ok(listing)
    })
    .await
}

pub(crate) async fn delete(folder: &Path, name: &str) -> Result<()> {
    blocking(absolute(folder).join(name), |path| {
        present(fs::remove_file(path))?;
        present(fs::remove_file(suffixed(path, ".lock"))).map(drop)
    })
    .await
}

fn write_durably(mut file: &File, content: &[Bytes]) -> io::Result<()> {
    if let [piece] = content
        && piece.len() <= SMALL_FILE_BYTES
    {
        file.write_all(piece)?;
        return file.sync_all();
    }
    let mut writer = Writer::new(file.try_clone()?);
    content.iter().try_for_each(|piece| writer.write_all(piece))?;
    writer.flush()?;
    file.sync_all()
}

/// Gives `fill` a new file beside `path`, which is removed unless `fill` renames it.
fn staged<T>(
    path: &FilePath,
    fill: impl FnOnce(File, &FilePath) -> io::Result<T>,
) -> io::Result<T> {
    let folder = path.parent().expect("an object lies in a folder");
    create_folder(folder)?;
    let staged = suffixed(path, &format!("#{}", fastrand::u64(..)));
    let file =
        File::options().read(true).write(true).create_new(true).mode(FILE_MODE).open(&staged)?;
    let outcome = fill(file, &staged);
    let _ = fs::remove_file(&staged);
    // Also after a refused swap: the caller goes on to read what another has only just put there.
    File::open(folder)?.sync_all()?;
    outcome
}

fn create_folder(folder: &FilePath) -> io::Result<()> {
    let Some(parent) = folder.parent() else { return Ok(()) };
    if folder.is_dir() {
        return Ok(());
    }
    create_folder(parent)?;
    DirBuilder::new().recursive(true).mode(FOLDER_MODE).create(folder)?;
    File::open(parent)?.sync_all()
}

pub(crate) fn absolute(path: &Path) -> PathBuf {
    format!("/{path}").into()
}

fn suffixed(path: &FilePath, suffix: &str) -> PathBuf {
    let mut path = path.as_os_str().to_owned();
    path.push(suffix);
    path.into()
}

fn present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

async fn blocking<T: Send + 'static>(
    path: PathBuf,
    call: impl FnOnce(&FilePath) -> io::Result<T> + Send + 'static,
) -> Result<T> {
    let result = tokio::task::spawn_blocking(move || call(&path)).await?;
    result.map_err(|error| Error::Generic { store: "file", source: error.into() })
}
