//! A feed's record in its data directory.

use futures::future::BoxFuture;
use spanfeed_core::{Error, Result};
use spanfeed_engine::{Checkpoints, State};

use super::record::Record;
use crate::data_dir::DataDir;

pub const FILE: &str = "checkpoint.json";

/// Saves each state of a feed in its record.
pub struct Saver(pub DataDir, pub Record);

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

impl Checkpoints for Saver {
    fn save(&mut self, state: &State) -> BoxFuture<'_, Result<()>> {
        self.1.state = state.clone();
        Box::pin(store(&self.0, &self.1))
    }
}
