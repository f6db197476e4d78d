//! A target that has been reached.

use std::sync::Arc;

use async_trait::async_trait;
use spanfeed_core::identity::Target;
use spanfeed_core::{Progress, Result};
use spanfeed_schema::TableSchema;
use spanfeed_tikv::Client;

use crate::store::Store;
use crate::writer::{Context, Sink};

/// A feed calls these in the order in which they stand here.
#[async_trait]
pub trait Destination: Send + Sync {
    /// Refuses settings whose files this machine lacks, if writing needs more of them than
    /// [`Self::id`] does. A command may ask for the id alone. This reaches nothing.
    fn check_local_files(&self) -> Result<()>;

    /// Refuses a target that is the source itself.
    async fn refuse_source(&self, source: &dyn SourceCluster) -> Result<()>;

    /// What stays the same when addresses, credentials or tuning change. This is a stored format.
    /// Asking writes nothing.
    async fn id(&self) -> Result<Option<String>>;

    /// Refuses tables that it cannot carry, alone or together. This reaches nothing.
    fn check_tables(&self, tables: &mut Schemas<'_>) -> Result<()>;

    /// What the target holds.
    fn store(&self) -> Store<'_>;

    /// Does what [`Self::open`] does first, and disturbs no writer, so that a cluster can refuse a feed
    /// before it is stored. Returns the position that the target keeps, if that can rule out a start ts.
    async fn probe(&self, context: &Context) -> Result<Option<Progress>>;

    /// Comes before the first write. A target that had no id may get one here, and tells it in `target`.
    async fn bind(&self, target: &mut Target) -> Result<()>;

    async fn open(&self, context: &Context) -> Result<Box<dyn Sink>>;
}

/// The tables of a feed, one at a time, since there may be very many.
pub type Schemas<'a> = dyn Iterator<Item = Result<Arc<TableSchema>>> + 'a;

/// The cluster that a feed reads.
#[async_trait]
pub trait SourceCluster: Sync {
    fn client(&self) -> &Client;

    /// The ids of the TiDB servers that run on its keyspace. `None` if its PD does not tell.
    async fn tidb_server_ids(&self) -> Result<Option<Vec<String>>>;
}
