//! Reading a target back: before a copy or a restore, and for `verify`.

use async_trait::async_trait;
use bytes::Bytes;
use spanfeed_core::key::Readable;
use spanfeed_core::{Clock, Error, Filter, Result, Span, Ts};
use spanfeed_schema::TableSchema;
use spanfeed_tikv::Client;

use crate::direct::DirectWriter;
use crate::stored_table::TableFit;

#[derive(Clone, Copy)]
pub enum Store<'a> {
    Keys(&'a dyn KeyStore),
    Tables(&'a dyn TableStore),
    /// The sink overwrites nothing.
    None,
}

/// A target of keys, which can be read as the source is.
#[async_trait]
pub trait KeyStore: Send + Sync {
    fn client(&self) -> &Client;

    /// The first key in `span` that belongs to a feed with this `filter`.
    async fn first_key(&self, span: &Span, filter: &Filter) -> Result<Option<Bytes>>;

    /// Deletes the keys that a copy would not write. Those that the source loses later, the copy sees
    /// go. A transactional `source` must read the snapshot that the feed goes on from.
    ///
    /// `interrupted` says that a process may have died writing here. Its puts must not land after these
    /// deletes, nor its deletes on what the copy writes, so they are waited out.
    async fn delete_extra(
        &self,
        source: &Client,
        span: &Span,
        filter: &Filter,
        interrupted: bool,
    ) -> Result<()>;

    /// Whether its own clients write the feed's keys too, so that it may be ahead of the source.
    fn has_other_writers(&self) -> bool;

    /// Whether it records which snapshot of the source it equals.
    fn pairs_snapshots(&self) -> bool;

    /// From the newest such record that covers `span`. `None` if there is none, or its copy has not ended.
    async fn snapshot_pair(&self, span: &Span) -> Result<Option<SnapshotPair>>;

    /// For repairs. Expiry times are on `clock`, or else on the target's own.
    async fn writer(&self, clock: Option<Clock>) -> Result<DirectWriter>;
}

/// A target of tables.
#[async_trait]
pub trait TableStore: Send + Sync {
    /// Those of `tables`, each a database and a name, that exist and have a row, as the target spells them.
    async fn filled_tables(&self, tables: &[(&str, &str)]) -> Result<Vec<String>>;

    /// For each of [`Self::filled_tables`], a number that changes with its rows.
    async fn checksums(&self, filled_tables: &[String]) -> Result<Vec<Option<u64>>>;

    /// The feed's sink takes the rows up to this ts for written, and leaves them out. It is at least that
    /// of the last DDL that the feed has begun here.
    async fn replay_floor(&self, feed_id: &str) -> Result<Option<Ts>>;

    /// From now on [`Self::open_table`] and its tables reach no target with another id. It writes nothing.
    fn bind_to(&self, id: &str);

    /// For `verify`. It fails if the table is missing or cannot be read.
    async fn open_table(&self, schema: &TableSchema) -> Result<TableFit>;
}

/// At `target_ts`, the target held exactly the source's state at `source_ts`.
#[derive(Clone, Copy, Debug)]
pub struct SnapshotPair {
    pub source_ts: Ts,
    pub target_ts: Ts,
}

/// Whose target a copy goes into.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CopyTarget {
    /// The feed has written there before, so `--existing keep` is refused.
    Own,
    Other,
}

impl CopyTarget {
    fn advice_for_keys(self) -> &'static str {
        match self {
            Self::Own => "empty it, or say --existing replace",
            Self::Other => "say what to do with its keys: --existing keep or --existing replace",
        }
    }

    fn advice_for_rows(self) -> &'static str {
        match self {
            Self::Own => "empty the feed's tables there first",
            Self::Other => "empty it, or say --existing keep",
        }
    }
}

impl<'a> Store<'a> {
    pub fn keys(self) -> Option<&'a dyn KeyStore> {
        match self {
            Self::Keys(keys) => Some(keys),
            Self::Tables(_) | Self::None => None,
        }
    }

    pub fn tables(self) -> Option<&'a dyn TableStore> {
        match self {
            Self::Tables(tables) => Some(tables),
            Self::Keys(_) | Self::None => None,
        }
    }

    /// Before a copy of keys that has not been told what to do with those that are there.
    pub async fn refuse_existing_keys(
        self,
        span: &Span,
        filter: &Filter,
        target: CopyTarget,
    ) -> Result<()> {
        let Some(keys) = self.keys() else { return Ok(()) };
        let Some(key) = keys.first_key(span, filter).await? else { return Ok(()) };
        Err(Error::invalid(format!(
            "the target's range is not empty (it holds \"{}\"); {}",
            Readable(&key),
            target.advice_for_keys()
        )))
    }

    /// The same for a copy of `tables`.
    pub async fn refuse_existing_rows(
        self,
        tables: &[(&str, &str)],
        target: CopyTarget,
    ) -> Result<()> {
        let Some(store) = self.tables() else { return Ok(()) };
        let filled = store.filled_tables(tables).await?;
        let Some(table) = filled.first() else { return Ok(()) };
        Err(Error::invalid(format!(
            "the target's table {table} is not empty, so a copy would not leave it equal to the \
             source; {}",
            target.advice_for_rows()
        )))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_another_target_is_advised_to_keep_what_it_has() {
        for advice in [CopyTarget::advice_for_keys, CopyTarget::advice_for_rows] {
            assert!(advice(CopyTarget::Other).contains("--existing keep"));
            assert!(!advice(CopyTarget::Own).contains("--existing keep"));
        }
    }
}
