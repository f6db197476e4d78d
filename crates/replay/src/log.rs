//! Finding a redo log, and reading it without a target.

use std::time::Duration;

use spanfeed_core::{Error, ErrorKind, Result, Ts, Uri};
use spanfeed_redo::{Depth, FileEntry, Log, Manifest, Merge, TicdcLog};
use spanfeed_storage::Storage;

use crate::options::StartProgress;

/// For how long a call to the storage is repeated before the command fails.
const STORAGE_TIMEOUT: Duration = Duration::from_secs(20);

pub enum FoundLog {
    Own(Log),
    Ticdc(Box<TicdcLog>),
}

/// What a pass over all of a log's files has found.
pub struct LogContents {
    pub changes: u64,
    pub files: usize,
    pub bytes: u64,
    /// The newest consistent point.
    pub cut: Option<Ts>,
    /// One for each file that is missing or damaged.
    pub faults: Vec<Error>,
}

/// `storage` may also be the feed's `redo://` URI. `feed` chooses among the logs of several.
pub async fn find_log(storage: Uri, feed: Option<&str>) -> Result<FoundLog> {
    let storage = storage.inner().unwrap_or(storage);
    let storage = Storage::open(&storage)?.with_retry_timeout(STORAGE_TIMEOUT);
    Ok(match TicdcLog::find(&storage, feed).await? {
        Some(log) => FoundLog::Ticdc(Box::new(log)),
        None => FoundLog::Own(Log::find(&storage, feed).await?),
    })
}

pub async fn verify_log(
    log: &Log,
    memory_bytes: usize,
    progress: StartProgress,
) -> Result<LogContents> {
    let (manifest, files) = all_files(log).await?;
    let progress = progress("verifying", size(&files));
    let mut faults = Vec::new();
    log.check(&files, Depth::Changes, memory_bytes, |file, checked| {
        progress(file.bytes);
        match checked {
            Err(error) if error.kind() == ErrorKind::Unavailable => return Err(error),
            Err(error) => faults.push((file.max_ts, error)),
            Ok(()) => {}
        }
        Ok(())
    })
    .await?;
    drop(progress);
    // A running feed collects files meanwhile.
    let floor = if faults.is_empty() { manifest.floor } else { log.manifest().await?.floor };
    faults.retain(|(max_ts, _)| floor == manifest.floor || *max_ts > floor);
    Ok(LogContents {
        changes: files.iter().map(|file| file.changes).sum(),
        files: files.len(),
        bytes: size(&files),
        cut: manifest.cut(),
        faults: faults.into_iter().map(|(_, error)| error).collect(),
    })
}

/// The changes after `start`, or else all that the log holds, up to `through`.
pub async fn changes_between(
    log: &Log,
    manifest: &Manifest,
    start: Option<Ts>,
    through: Ts,
    memory_bytes: usize,
) -> Result<Merge> {
    if let Some(asked) = start.into_iter().chain([through]).find(|&ts| ts < manifest.floor) {
        return Err(Error::invalid(format!(
            "the log no longer holds the changes before ts {}, and {} is earlier",
            manifest.floor.described(),
            asked.described()
        )));
    }
    let after = start.unwrap_or(manifest.floor);
    let mut files = log.catalog(manifest, after, through).await?.files;
    if start.is_none() {
        files.extend(log.base(manifest).await?);
    }
    Ok(Merge::new(log, files, after, through, memory_bytes).in_mode(manifest.feed.mode))
}

pub(crate) fn size(files: &[FileEntry]) -> u64 {
    files.iter().map(|file| file.bytes).sum()
}

async fn all_files(log: &Log) -> Result<(Manifest, Vec<FileEntry>)> {
    let mut manifest = log.manifest().await?;
    loop {
        let catalog = log.catalog(&manifest, manifest.floor, Ts::MAX);
        match tokio::try_join!(log.base(&manifest), catalog) {
            Ok((base, catalog)) => return Ok((manifest, [base, catalog.files].concat())),
            Err(error) => {
                let floor = manifest.floor;
                manifest = log.manifest().await?;
                if manifest.floor == floor {
                    return Err(error);
                }
            }
        }
    }
}
