//! The folder and the disk budget for spill files.

use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};

use spanfeed_core::Budget;

use super::disk::{Route, RunWriter};
use super::error::SortError;

/// Where sorters may put files, and how many bytes of them in all.
#[derive(Clone, Debug, Default)]
pub struct Spill {
    pub directory: PathBuf,
    pub disk: Budget,
}

impl Spill {
    pub(super) fn new_path(&self) -> PathBuf {
        // Sorters can share a directory, and one can outlive the start of its successor.
        static FILES_MADE: AtomicU64 = AtomicU64::new(0);
        self.directory.join(format!("{:08}.run", FILES_MADE.fetch_add(1, Ordering::Relaxed)))
    }

    pub(super) fn new_writer(&self, route: Route) -> Result<RunWriter, SortError> {
        RunWriter::create(self.new_path(), self.disk.clone(), route)
    }
}
