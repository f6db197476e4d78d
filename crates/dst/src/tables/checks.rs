//! Holds each write to the target, and the target itself, against the source's history.

use spanfeed_core::{Progress, Span, Ts};
use spanfeed_schema::Action;
use spanfeed_schema::definition::Occasion;
use spanfeed_sim::tidb::record_key;

use super::history::{History, VisibleTable};
use crate::plan::LASTING_TABLE;
use crate::scenario::Verdict;
use crate::table_target::{Database, DdlWrite, RowWrite, Table};

/// Where a feed's progress counts its DDL.
const DDL_KEY: &[u8] = b"t\0";
/// Enough for the serial that a value begins with.
const SHOWN_CHARS: usize = 8;

pub struct Checks<'a> {
    pub history: &'a History,
    /// Primary keys lie below this.
    pub ids_end: i64,
    /// Zero without a copy.
    pub copy_ts: u64,
    /// Where the last resync that has been asked for begins. Until then its table gets no rows.
    pub resync_ts: u64,
}

impl Checks<'_> {
    /// Applies the row, if it is in its turn, under its own schema and as the source wrote it.
    pub fn write_row(&self, database: &mut Database, row: RowWrite) -> Verdict {
        let what = format!("row {} of {} at {}", row.id, row.table, row.ts);
        let written = self
            .check_row(database, &row)
            .and_then(|()| self.check_origin(database, &row))
            .and_then(|()| database.write_row(row));
        written.map_err(|why| format!("{what}: {why}"))
    }

    /// Runs the DDL, if it is the next. The target must then be the source at its ts.
    pub fn run_ddl(&self, database: &mut Database, write: &DdlWrite) -> Verdict {
        let occasion = write.ddl.change.as_ref().map(|change| change.occasion);
        // The end of a job changes nothing, and is sent only by a pass that began in the middle of it.
        if occasion == Some(Occasion::JobEnd) || database.has_run(write) {
            return Ok(());
        }
        let failed = |why| format!("the DDL {:?} at {}: {why}", write.ddl.query, write.ts);
        if occasion == Some(Occasion::Copy) {
            database.schema_ts = write.ts;
            return database.run_ddl(write).map_err(failed);
        }
        let next = self.next_ddl(database);
        let is_of_copy = match occasion {
            Some(Occasion::Recopy) => write.ddl.action == Action::TRUNCATE_TABLE,
            other => other == Some(Occasion::CopyEnd),
        };
        let is_in_turn = if is_of_copy {
            next.is_none_or(|next| next >= write.ts)
        } else {
            next == Some(write.ts)
        };
        if !is_in_turn {
            return Err(failed(format!("the source's next DDL is at {next:?}")));
        }
        if occasion == Some(Occasion::CopyEnd) {
            return self.end_copy(database, write).map_err(failed);
        }
        database.run_ddl(write).map_err(failed)?;
        if is_of_copy {
            return Ok(());
        }
        database.schema_ts = write.ts;
        self.check_equal(database, write.ts, true).map_err(failed)
    }

    /// Users are told that the target has every change up to `checkpoint`.
    pub fn check_whole(&self, database: &Database, checkpoint: u64) -> Verdict {
        match database.tables.iter().find(|(_, table)| table.copy.is_under_way(checkpoint)) {
            Some((name, _)) => {
                Err(format!("the checkpoint {checkpoint} lies in the copy of {name}"))
            }
            None => Ok(()),
        }
    }

    /// Nothing under the checkpoint may be missing: no DDL, and no change of a row.
    pub fn check_checkpoint(&self, database: &Database, checkpoint: &Progress) -> Verdict {
        let at = |key: &[u8]| checkpoint.at(key).unwrap_or(Ts::ZERO).0;
        if at(DDL_KEY) == 0 {
            return Ok(());
        }
        let (last_ddl, _) = database.last_ddl;
        let next_ddl = self.next_ddl(database).unwrap_or(u64::MAX);
        if next_ddl <= at(DDL_KEY) {
            return Err(format!(
                "the checkpoint is {}, and the target lacks the DDL at {next_ddl}",
                at(DDL_KEY)
            ));
        }
        for (name, source) in self.history.schema_at(database.schema_ts) {
            let table = find_table(database, name, source)?;
            for id in 0..self.ids_end {
                let checkpoint = at(&record_key(source.id, id));
                let ts = checkpoint.max(last_ddl).min(next_ddl - 1);
                // A later write was judged when it came.
                let is_ahead = table.rows.get(&id).is_some_and(|row| row.ts > ts);
                // A copy's own DDL can come just before one of the source.
                let may_lack_rows = self.may_lack_rows(name, table, ts.max(last_ddl));
                if checkpoint > 0 && !is_ahead && !may_lack_rows {
                    let compared = self.compare_row(name, table, source, id, ts);
                    compared.map_err(|why| format!("under the checkpoint {checkpoint}, {why}"))?;
                }
            }
        }
        Ok(())
    }

    /// With `spares_copies`, the rows of a table that is being copied do not count.
    pub fn check_equal(&self, database: &Database, ts: u64, spares_copies: bool) -> Verdict {
        let schema = self.history.schema_at(ts);
        if let Some(stray) = database.tables.keys().find(|name| !schema.contains_key(*name)) {
            return Err(format!("the target has the table {stray}, and the source has not"));
        }
        for (name, source) in schema {
            let table = find_table(database, name, source)?;
            if !(spares_copies && self.may_lack_rows(name, table, ts)) {
                self.compare_rows(name, table, source, ts)?;
            }
        }
        Ok(())
    }

    /// The table must now be the source's.
    fn end_copy(&self, database: &mut Database, write: &DdlWrite) -> Verdict {
        let name = &write.ddl.table;
        let table = database.tables.get_mut(name).ok_or("the target has no such table")?;
        if table.copy.end_ts == write.ts {
            return Ok(());
        }
        if table.copy.end_ts != u64::MAX {
            return Err(format!("its copy has ended at {}", table.copy.end_ts));
        }
        table.copy.end_ts = write.ts;
        database.newest_copy.end_ts = write.ts;
        if self.awaits_resync(name, table) {
            return Ok(());
        }
        self.compare_rows(name, table, &self.history.schema_at(write.ts)[name], write.ts)
    }

    fn may_lack_rows(&self, name: &str, table: &Table, ts: u64) -> bool {
        table.copy.is_under_way(ts) || self.awaits_resync(name, table)
    }

    fn awaits_resync(&self, name: &str, table: &Table) -> bool {
        name == LASTING_TABLE && table.copy.start_ts < self.resync_ts
    }

    /// A row is a write of the source, or is read by a copy, and then always at the same ts. A table
    /// without a key would otherwise get it twice.
    fn check_origin(&self, database: &mut Database, row: &RowWrite) -> Verdict {
        let table = database.tables.get_mut(&row.table).ok_or("the target has no such table")?;
        let is_in_copy = table.copy.is_under_way(row.ts - 1);
        let is_known = table.rows.contains_key(&row.id) || self.awaits_resync(&row.table, table);
        if is_in_copy && row.old.is_some() && !is_known {
            return Err("it changes a row that the copy has yet to bring".into());
        }
        if row.ts == self.copy_ts || self.history.has_write(row.table_id, row.id, row.ts) {
            return Ok(());
        }
        if !is_in_copy || row.old.is_some() {
            return Err("the source did not write it then".into());
        }
        database.newest_copy.rows_ts = row.ts;
        match table.copy.read_ts.insert(row.id, row.ts) {
            Some(earlier) if earlier != row.ts => Err(format!("it has been copied at {earlier}")),
            _ => Ok(()),
        }
    }

    fn compare_rows(&self, name: &str, table: &Table, source: &VisibleTable, ts: u64) -> Verdict {
        (0..self.ids_end).try_for_each(|id| self.compare_row(name, table, source, id, ts))
    }

    fn check_row(&self, database: &Database, row: &RowWrite) -> Verdict {
        let (last_ddl, _) = database.last_ddl;
        if row.ts <= last_ddl {
            return Err(format!("it comes after the DDL at {last_ddl}"));
        }
        if let Some(next_ddl) = self.next_ddl(database)
            && next_ddl < row.ts
        {
            return Err(format!("it overtakes the DDL at {next_ddl}"));
        }
        let source = self.history.schema_at(row.ts).get(&row.table);
        let Some(source) =
            source.filter(|it| it.id == row.table_id && it.has_columns(&row.columns))
        else {
            return Err(format!(
                "it has the table id {} and the columns {:?}, where the source has {source:?}",
                row.table_id, row.columns
            ));
        };
        if source.has_unique_key && !self.covers_table(&row.writer_span, source.id) {
            return Err(format!(
                "its table has a unique key, and is not all in {}",
                row.writer_span
            ));
        }
        // An update that changes a unique value comes as a delete and an insert.
        for (image, ts) in [(&row.old, row.ts - 1), (&row.new, row.ts)] {
            let expected = self.history.row_at(source, row.id, ts);
            if image.is_some() && *image != expected {
                return Err(format!(
                    "it has {}, where the source has {} at {ts}",
                    show(image.as_ref()),
                    show(expected.as_ref())
                ));
            }
        }
        Ok(())
    }

    fn compare_row(
        &self,
        name: &str,
        table: &Table,
        source: &VisibleTable,
        id: i64,
        ts: u64,
    ) -> Verdict {
        let expected = self.history.row_at(source, id, ts);
        if table.values(id) == expected.as_ref() {
            return Ok(());
        }
        Err(format!(
            "row {id} of {name} is {} in the target, and {} in the source at {ts}",
            show(table.values(id)),
            show(expected.as_ref())
        ))
    }

    /// The ts of the source's first DDL that the target lacks.
    fn next_ddl(&self, database: &Database) -> Option<u64> {
        self.history.ddl_after(database.schema_ts)
    }

    fn covers_table(&self, span: &Span, table_id: i64) -> bool {
        span.contains(&record_key(table_id, 0))
            && span.contains(&record_key(table_id, self.ids_end - 1))
    }
}

fn find_table<'a>(database: &'a Database, name: &str, source: &VisibleTable) -> Verdict<&'a Table> {
    let table =
        database.tables.get(name).ok_or_else(|| format!("the target lacks the table {name}"))?;
    if !source.has_columns(&table.columns) || source.has_unique_key != table.has_unique_key {
        return Err(format!(
            "{name} has the columns {:?} in the target, and the source has {source:?}",
            table.columns
        ));
    }
    Ok(table)
}

fn show(values: Option<&Vec<String>>) -> String {
    let Some(values) = values else { return "nothing".into() };
    let starts = Vec::from_iter(values.iter().map(|value| format!("{value:.SHOWN_CHARS$}")));
    format!("({})", starts.join(", "))
}
