//! A feed's record in its data directory.

use futures::future::BoxFuture;
use spanfeed_core::{Error, Result};
use spanfeed_engine::{Checkpoints, State};
use spanfeed_feed::DataDir;

use crate::record::Record;

pub const FILE: &str = "checkpoint.json";

/// Saves each state of a feed in its record.
pub struct FileCheckpoints {
    pub data_dir: DataDir,
    pub record: Record,
}

pub fn load(data_dir: &DataDir) -> Result<Option<Record>> {
    let record = data_dir.read(FILE)?.map(|bytes| Record::decode(&bytes)).transpose();
    record.map_err(|what| {
        Error::invalid(format!(
            "the checkpoint file {} {what}; restore it, or start a new feed in an empty directory \
             with --copy or --start-ts",
            data_dir.path().join(FILE).display()
        ))
    })
}

pub async fn store(data_dir: &DataDir, record: &Record) -> Result<()> {
    data_dir.write(FILE, record.encode()).await
}

impl Checkpoints for FileCheckpoints {
    fn save(&mut self, state: &State) -> BoxFuture<'_, Result<()>> {
        self.record.state = state.clone();
        Box::pin(store(&self.data_dir, &self.record))
    }
}
