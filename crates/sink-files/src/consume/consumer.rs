//! Follows a folder's checkpoint, and gives a target all up to it.

use async_trait::async_trait;
use foldhash::HashMap;
use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use spanfeed_core::{Error, Result, Ts};
use spanfeed_schema::{Ddl, Zone};
use spanfeed_sink::{RowCollector, RowConsumer};
use spanfeed_storage::Storage;

use super::POLL_INTERVAL;
use super::data_file::DataFile;
use crate::expiry::{DAY, Expiry};
use crate::names::{self, SchemaName};
use crate::records;
use crate::schema_file::SchemaFile;
use crate::settings::{Layout, WORKERS};
use crate::tree::{self, ListedData, ListedTable};

pub(super) struct Consumer {
    root: Storage,
    layout: Layout,
    zone: Zone,
    group: String,
    /// The target has all up to it.
    done: Ts,
    /// The user says that the target has what had expired by this day.
    accepted_day: Option<String>,
    /// By folder, how many of its files have been read.
    read_counts: HashMap<String, u64>,
}

/// This is a stored format.
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
struct Position {
    applied_ts: Ts,
}

/// A folder that may have new rows, and its newest file.
struct Unread<'a> {
    table: &'a ListedTable,
    schema_name: SchemaName,
    data: ListedData,
    last_number: u64,
}

#[async_trait(?Send)]
impl RowConsumer for Consumer {
    fn group(&self) -> &str {
        &self.group
    }

    async fn run(mut self: Box<Self>, collector: &mut dyn RowCollector, applied: Ts) -> Result<()> {
        self.done = self.done.max(applied);
        loop {
            // It is read first, so that the listings show all up to it.
            let checkpoint = records::read_checkpoint(&self.root).await?.unwrap_or_default();
            if checkpoint > self.done {
                self.apply(checkpoint, collector).await?;
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }
}

impl Consumer {
    pub async fn open(
        root: Storage,
        layout: Layout,
        zone: Zone,
        group: String,
        target_has_data: bool,
    ) -> Result<Self> {
        let position: Option<Position> = records::read(&root, &position_name(&group)).await?;
        let done = position.map_or(Ts::ZERO, |position| position.applied_ts);
        let accepted_day =
            if target_has_data { Expiry::last_expired_day(&root).await? } else { None };
        Ok(Self { root, layout, zone, group, done, accepted_day, read_counts: HashMap::default() })
    }

    async fn apply(&mut self, checkpoint: Ts, collector: &mut dyn RowCollector) -> Result<()> {
        self.refuse_expired().await?;
        let tables = tree::list_tables(&self.root).await?;
        self.add_ddls(&tables, checkpoint, collector).await?;
        self.add_rows(&tables, checkpoint, collector).await?;
        // Files may have expired while they were listed.
        self.refuse_expired().await?;
        if !collector.release(checkpoint).confirmed().await {
            return Err(Error::unavailable("the sink has stopped"));
        }
        self.done = checkpoint;
        let position = records::encode(&Position { applied_ts: checkpoint });
        self.root.put(&position_name(&self.group), vec![position]).await
    }

    async fn add_ddls(
        &self,
        tables: &[ListedTable],
        checkpoint: Ts,
        collector: &mut dyn RowCollector,
    ) -> Result<()> {
        let mut statements = Vec::new();
        for table in tables {
            let is_due =
                |name: &&SchemaName| self.done < name.version && name.version <= checkpoint;
            for &name in table.schema_names.iter().filter(is_due) {
                let file = SchemaFile::read(&table.folder.meta(), name).await?;
                let SchemaFile { action, schema: db, table, query, order, .. } = file;
                if !query.is_empty() {
                    let ddl = Ddl { action, db, table, query, ..Ddl::default() };
                    statements.push((name.version, order, ddl));
                }
            }
        }
        statements.sort_by_key(|(ts, order, _)| (*ts, *order));
        for (ts, _, ddl) in statements {
            collector.add_ddl(ts, ddl);
        }
        Ok(())
    }

    /// Rows beyond the checkpoint are added too, and wait for a later release.
    async fn add_rows(
        &mut self,
        tables: &[ListedTable],
        checkpoint: Ts,
        collector: &mut dyn RowCollector,
    ) -> Result<()> {
        let listings = stream::iter(tables).map(|table| self.list_unread(table, checkpoint));
        let unread: Vec<Unread<'_>> = listings.buffered(WORKERS).try_concat().await?;
        let mut read_counts = HashMap::default();
        for Unread { table, schema_name, data, last_number } in unread {
            let folder = data.storage.root().to_owned();
            let read_count = self.read_counts.get(&folder).copied().unwrap_or(0);
            if last_number > read_count {
                let schema = SchemaFile::read(&table.folder.meta(), schema_name).await?;
                let reader = DataFile::new(&self.layout, &self.zone, &schema, &data, self.done)?;
                for number in read_count + 1..=last_number {
                    reader.read(number, collector).await?;
                }
            }
            read_counts.insert(folder, last_number.max(read_count));
        }
        self.read_counts = read_counts;
        Ok(())
    }

    async fn list_unread<'a>(
        &self,
        table: &'a ListedTable,
        checkpoint: Ts,
    ) -> Result<Vec<Unread<'a>>> {
        // A file is written after its rows' commits. One more day allows for clocks that differ.
        let first_date = self.layout.date_separator.folder(&self.zone, self.done.minus(DAY));
        let versions = Vec::from_iter(table.schema_names.iter().filter(|name| name.suffix == 0));
        let mut unread = Vec::new();
        for (at, &&schema_name) in versions.iter().enumerate() {
            let has_ended = versions.get(at + 1).is_some_and(|next| next.version <= self.done);
            if has_ended || schema_name.version > checkpoint {
                continue;
            }
            for data in tree::list_data(&table.folder, schema_name.version, &self.layout).await? {
                if data.date < first_date || self.is_accepted(&data.date) {
                    continue;
                }
                let objects = data.storage.list().await?.objects;
                let numbers = objects.iter().filter_map(|name| self.layout.file_number(name));
                unread.push(Unread {
                    table,
                    schema_name,
                    data,
                    last_number: numbers.max().unwrap_or(0),
                });
            }
        }
        Ok(unread)
    }

    async fn refuse_expired(&self) -> Result<()> {
        let Some(day) = Expiry::last_expired_day(&self.root).await? else { return Ok(()) };
        if self.is_accepted(&day) || self.zone.date_at(self.done) > day {
            return Ok(());
        }
        Err(Error::invalid(format!(
            "the files in {} up to {day} have expired, and the target may lack their changes. If it \
             holds them, say --target-has-data",
            self.root.root()
        )))
    }

    fn is_accepted(&self, day: &str) -> bool {
        self.accepted_day.as_deref().is_some_and(|accepted| day <= accepted)
    }
}

fn position_name(group: &str) -> String {
    format!("{}/consumers/{group}", names::OWN_FOLDER)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_position_is_stored_as_in_the_first_release() {
        let position = records::encode(&Position { applied_ts: Ts(7) });
        assert_eq!(position, r#"{"version":1,"applied-ts":7}"#);
    }
}
