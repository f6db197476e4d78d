//! Which DDL a restore of tables cannot go without.

use spanfeed_core::{Error, Mode, Result, Ts};
use spanfeed_schema::definition::{Definition, Method};
use spanfeed_schema::{Action, Ddl};

use crate::format::FileEntry;
use crate::format::table_record::TableRecord;
use crate::log::Log;
use crate::merge::Merge;

impl Log {
    /// A base lacks the rows that its DDL removes, so skipping that DDL would not save them.
    pub async fn refuse_skipped_removals(
        &self,
        base: &[FileEntry],
        skipped_ts: &[u64],
        memory_bytes: usize,
    ) -> Result<()> {
        let has_skipped = |file: &&FileEntry| {
            skipped_ts.iter().any(|&ts| (file.min_ts.0..=file.max_ts.0).contains(&ts))
        };
        let files = base.iter().filter(has_skipped).cloned().collect();
        let mut merge =
            Merge::new(self, files, Ts::ZERO, Ts::MAX, memory_bytes).in_mode(Mode::Table);
        while merge.advance().await? {
            let record = merge.change();
            if skipped_ts.contains(&record.ts.0)
                && matches!(TableRecord::of(record.key), TableRecord::Ddl { .. })
                && removes_rows(&Ddl::decode(record.value)?)
            {
                return Err(Error::invalid(format!(
                    "the DDL at ts {} cannot be skipped: it has left the retention, and the log no \
                     longer has the rows that it removed",
                    record.ts
                )));
            }
        }
        Ok(())
    }
}

fn removes_rows(ddl: &Ddl) -> bool {
    let Some(change) = &ddl.change else { return false };
    match (&change.before, &change.after, ddl.action) {
        (Some(Definition::Database(_) | Definition::Table(_)), None, _) => true,
        (Some(_), _, Action::TRUNCATE_TABLE | Action::DROP_PARTITION) => true,
        // A target may have to be loaded by hand there, so a base keeps the rows of a KEY partition.
        (Some(Definition::Table(table)), _, Action::TRUNCATE_PARTITION) => {
            table.partitioning.as_ref().is_some_and(|it| it.method != Method::Key)
        }
        _ => false,
    }
}
