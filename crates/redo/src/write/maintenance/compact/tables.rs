//! The base of a log of tables: its history up to the floor, without the row images that are spent.
//!
//! A log does not hold what a DDL made of each row, so no row can be carried across one. Instead every
//! DDL stays, and so does every row, at its own ts and under its own schema. Two things are left out:
//!
//! - a new image, together with the old image of the row's next change;
//! - a new image that is still there when a DDL empties its table or partition.
//!
//! Neither happens across a DDL that may bring rows of its own, or look for those that it carries.
//!
//! So a restore has only rows of the source at each DDL, and all of them at the floor. Each delete
//! that stays finds its row, which is what a table without a key needs.
//!
//! The history is read twice. In between only the keys of its rows are sorted, to find the spent images.

use std::collections::{HashMap, HashSet};

use spanfeed_core::{ChangeRef, Error, Mode, Op, Result, Ts};
use spanfeed_schema::{Ddl, TableSchema};
use spanfeed_tidb::keys;

use super::run::{Compaction, Run, RunWriter, record_bytes};
use super::sorter::{SortedRuns, Sorter};
use super::table_lives::{Life, TableLives};
use crate::Merge;
use crate::format::Manifest;
use crate::format::table_record::TableRecord;
use crate::schema_expiry::SchemaExpiry;

/// What the sort knows of a row's change. It sorts by row, and then by place.
struct RowChange<'a> {
    life: Life,
    key: &'a [u8],
    /// Its number among the records of the history.
    place: u64,
    has_old: bool,
    has_new: bool,
}

/// A row's new image, until its next change is known.
struct LastImage {
    life: Life,
    key: Vec<u8>,
    place: u64,
    /// A DDL removes the rows of its life, in the same era.
    is_doomed: bool,
}

#[derive(Clone, Copy)]
enum Side {
    Old,
    New,
}

/// Gives each file the schemas of its own rows, and no others.
struct BaseWriter<'a> {
    writer: RunWriter<'a>,
    /// By physical id, as JSON.
    schemas: HashMap<i64, Vec<u8>>,
    expiry: SchemaExpiry,
    /// The ids whose present schema the open file has.
    described: HashSet<i64>,
}

pub(super) async fn fold(compaction: &Compaction<'_>, manifest: &Manifest) -> Result<Run> {
    let Compaction { floor, memory_bytes, .. } = *compaction;
    let log = compaction.log();
    let mut files = log.base(manifest).await?;
    files.extend(log.catalog(manifest, manifest.floor, floor).await?.files);
    let read_history = || {
        Merge::new(log, files.clone(), manifest.floor, floor, memory_bytes / 4).in_mode(Mode::Table)
    };

    let by_row = sort_by_row(compaction, read_history()).await?;
    let spent = find_spent_images(compaction, &by_row).await?;
    compaction.delete(&by_row).await?;
    let base = write_unspent(compaction, read_history(), &spent).await?;
    compaction.delete(&spent).await?;
    Ok(base)
}

/// Each [`RowChange`]. A life whose rows a DDL removes begins with its [`removal_key`].
async fn sort_by_row(compaction: &Compaction<'_>, mut history: Merge) -> Result<Vec<Run>> {
    let mut sorter = Sorter::new(compaction);
    let mut lives = TableLives::default();
    let mut sort_key = Vec::new();
    let mut place = 0;
    while history.advance().await? {
        let record = history.change();
        match TableRecord::of(record.key) {
            TableRecord::Schema { table_id } => {
                let schema = TableSchema::decode(record.value)?;
                lives.describe(table_id, (schema.db, schema.name));
            }
            TableRecord::Ddl { .. } => {
                for life in lives.apply(&Ddl::decode(record.value)?) {
                    sorter.push(bare_key(&removal_key(life))).await?;
                }
            }
            TableRecord::Row { table_id } => {
                if let Some(life) = lives.get(table_id) {
                    let has_old = !record.old_value.is_empty();
                    let has_new = !record.value.is_empty();
                    let change = RowChange { life, key: record.key, place, has_old, has_new };
                    change.encode(&mut sort_key);
                    sorter.push(bare_key(&sort_key)).await?;
                }
            }
        }
        place += 1;
    }
    sorter.finish().await
}

/// The [`image_key`] of each.
async fn find_spent_images(compaction: &Compaction<'_>, by_row: &[Run]) -> Result<Vec<Run>> {
    let mut changes = SortedRuns::open(compaction, by_row, compaction.memory_bytes / 4).await?;
    let mut spent = Sorter::new(compaction);
    let mut doomed_life = None;
    let mut last: Option<LastImage> = None;
    while let Some(record) = changes.peek() {
        let change = RowChange::decode(record.key).expect("we wrote it");
        if change.key.is_empty() {
            doomed_life = Some(change.life);
        } else {
            if let Some(last) = last.take() {
                for key in last.spent_with(Some(&change)) {
                    spent.push(bare_key(&key)).await?;
                }
            }
            last = change.has_new.then(|| LastImage {
                life: change.life,
                key: change.key.to_vec(),
                place: change.place,
                is_doomed: doomed_life == Some(change.life),
            });
        }
        changes.advance().await?;
    }
    if let Some(last) = last {
        for key in last.spent_with(None) {
            spent.push(bare_key(&key)).await?;
        }
    }
    spent.finish().await
}

async fn write_unspent(
    compaction: &Compaction<'_>,
    mut history: Merge,
    spent: &[Run],
) -> Result<Run> {
    let mut spent = SortedRuns::open(compaction, spent, compaction.memory_bytes / 4).await?;
    let mut base = BaseWriter::new(compaction);
    let mut place = 0;
    while history.advance().await? {
        let mut record = history.change();
        match TableRecord::of(record.key) {
            TableRecord::Schema { table_id } => base.learn(table_id, record, history.file_end()),
            TableRecord::Ddl { .. } => base.push_ddl(record).await?,
            TableRecord::Row { table_id } => {
                if take_if_next(&mut spent, &image_key(place, Side::Old)).await? {
                    record.old_value = &[];
                }
                if take_if_next(&mut spent, &image_key(place, Side::New)).await? {
                    record.op = Op::Delete;
                    record.value = &[];
                }
                if !record.old_value.is_empty() || !record.value.is_empty() {
                    base.push_row(table_id, record).await?;
                }
            }
        }
        place += 1;
    }
    base.writer.finish().await
}

async fn take_if_next(sorted: &mut SortedRuns, key: &[u8]) -> Result<bool> {
    let is_next = sorted.peek().is_some_and(|next| next.key == key);
    if is_next {
        sorted.advance().await?;
    }
    Ok(is_next)
}

/// A change without a record key, which sorts before all others of its life.
fn removal_key(life: Life) -> Vec<u8> {
    let mut key = Vec::new();
    RowChange { life, key: &[], place: 0, has_old: false, has_new: false }.encode(&mut key);
    key
}

/// It sorts in the order of the history.
fn image_key(place: u64, side: Side) -> [u8; 8] {
    (2 * place + side as u64).to_be_bytes()
}

fn bare_key(key: &[u8]) -> ChangeRef<'_> {
    ChangeRef::put(key, &[], Ts::ZERO)
}

impl<'a> RowChange<'a> {
    fn encode(&self, out: &mut Vec<u8>) {
        out.clear();
        out.extend_from_slice(&self.life.number.to_be_bytes());
        // Without its length, the changes of a key could mingle with those of a longer one.
        out.extend_from_slice(&(self.key.len() as u64).to_be_bytes());
        out.extend_from_slice(self.key);
        out.extend_from_slice(&self.place.to_be_bytes());
        out.extend_from_slice(&self.life.era.to_be_bytes());
        out.extend_from_slice(&[self.has_old.into(), self.has_new.into()]);
    }

    fn decode(mut rest: &'a [u8]) -> Option<Self> {
        let number = take_number(&mut rest)?;
        let key_bytes = take_number(&mut rest)? as usize;
        let key = rest.split_off(..key_bytes)?;
        let place = take_number(&mut rest)?;
        let era = take_number(&mut rest)?;
        let [has_old, has_new] = rest.as_array::<2>()?.map(|flag| flag != 0);
        Some(Self { life: Life { number, era }, key, place, has_old, has_new })
    }
}

fn take_number(rest: &mut &[u8]) -> Option<u64> {
    rest.split_off(..8)?.as_array().copied().map(u64::from_be_bytes)
}

impl LastImage {
    /// The keys of the images that are spent, if `next` follows this one in the sort.
    fn spent_with(&self, next: Option<&RowChange<'_>>) -> Vec<[u8; 8]> {
        let own = image_key(self.place, Side::New);
        let replaces_this = |next: &&RowChange<'_>| {
            next.has_old && next.life.number == self.life.number && next.key == self.key
        };
        match next.filter(replaces_this) {
            Some(next) if next.life.era == self.life.era => {
                vec![own, image_key(next.place, Side::Old)]
            }
            None if self.is_doomed => vec![own],
            _ => Vec::new(),
        }
    }
}

impl<'a> BaseWriter<'a> {
    fn new(compaction: &'a Compaction<'a>) -> Self {
        Self {
            writer: RunWriter::new(compaction),
            schemas: HashMap::new(),
            expiry: SchemaExpiry::default(),
            described: HashSet::new(),
        }
    }

    /// Takes a schema's record, from a file whose last change is at `file_end`.
    fn learn(&mut self, id: i64, record: ChangeRef<'_>, file_end: Ts) {
        self.expiry.add(id, record.value.len(), file_end);
        for expired in self.expiry.take_expired(record.ts) {
            self.schemas.remove(&expired);
        }
        if self.schemas.get(&id).is_none_or(|present| present != record.value) {
            self.schemas.insert(id, record.value.to_vec());
            self.described.remove(&id);
        }
    }

    async fn push_ddl(&mut self, record: ChangeRef<'_>) -> Result<()> {
        self.writer.make_room(record_bytes(record)).await?;
        if self.writer.is_between_files() {
            self.described.clear();
        }
        self.writer.append(record);
        Ok(())
    }

    async fn push_row(&mut self, id: i64, row: ChangeRef<'_>) -> Result<()> {
        let Some(json) = self.schemas.get(&id) else {
            return Err(Error::invalid(format!(
                "a row of table id {id} comes without its table's description"
            )));
        };
        let key = keys::table(id);
        let schema = ChangeRef { start_ts: row.start_ts, ..ChangeRef::put(&key, json, row.ts) };
        let schema_bytes = if self.described.contains(&id) { 0 } else { record_bytes(schema) };
        self.writer.make_room(schema_bytes + record_bytes(row)).await?;
        if self.writer.is_between_files() {
            self.described.clear();
        }
        if self.described.insert(id) {
            self.writer.append(schema);
        }
        self.writer.append(row);
        Ok(())
    }
}
