//! The steps of jobs that alter, rename or exchange a table that is there.

use spanfeed_core::{Error, Result};
use spanfeed_schema::definition::{Change, Exchange};
use spanfeed_schema::{Action, Ddl, TableSchema, sql};

use super::apply::JobApplier;
use super::recopy::AlteredTable;
use super::{CatalogTable, Rewrite};
use crate::info::TableInfo;
use crate::selection::is_announced;

/// The partitions that these make are empty, and the others stay as they are.
const PARTITION_UPKEEP: [Action; 3] =
    [Action::ADD_PARTITION, Action::DROP_PARTITION, Action::TRUNCATE_PARTITION];
const REORGANIZATIONS: [Action; 3] =
    [Action::REORGANIZE_PARTITION, Action::PARTITION_BY, Action::REMOVE_PARTITIONING];

impl JobApplier<'_> {
    /// The table's id changes if it is truncated, or partitioned anew.
    pub(super) fn alter(&mut self, info: TableInfo) -> Result<()> {
        let before = self.catalog_table(self.job.table_id)?;
        let after = self.catalog.in_database(before.db.id, info)?;
        if !self.catalog.selection.chooses(&after) {
            self.replace(&before, after, false);
            return Ok(());
        }
        let change = self.change(Some(&before), Some(&after))?;
        let moves_rows = before.info.physical_ids() != after.info.physical_ids();
        let shows = moves_rows || change.before != change.after;
        let for_rows = |schema| TableSchema { details: None, ..schema };
        let concerns_rows = shows || for_rows(before.describe()?) != for_rows(after.describe()?);
        let after = self.replace(&before, after, concerns_rows);

        if shows && self.catalog.selection.carries(&after) {
            let keeps_rows_in_place = PARTITION_UPKEEP.contains(&self.job.action);
            self.schema_change.altered.push(AlteredTable {
                before: before.clone(),
                after: after.clone(),
                has_moved_rows: moves_rows && !keeps_rows_in_place,
                partner_ids: Vec::new(),
            });
        }

        let announces = self.announces(shows, moves_rows);
        if !shows && !announces {
            return Ok(());
        }
        let ddl = after.ddl(self.job.action, self.statement().portable())?;
        let selection = self.catalog.selection.clone();
        match (selection.mirrors(&before), selection.mirrors(&after)) {
            (false, false) => return Ok(()),
            // It comes back with the other tables without a key.
            (true, false) if selection.awaits_keyless => return Ok(()),
            (true, false) => {
                let why = format!(
                    "it leaves table {after} without a key, and ignore-ineligible-table is true"
                );
                return self.refuse(&ddl, why);
            }
            (false, true) => return self.join(&after, &ddl),
            (true, true) if after.has_rows() && !self.ignores(&ddl) => {
                let session = self.job.zone();
                let feed = &selection.zone;
                let zones = [session.as_ref().unwrap_or(feed), feed];
                self.rewrite = Rewrite::of(&before, &after, &change, self.schema_change.ts, zones)?;
                if moves_rows && REORGANIZATIONS.contains(&self.job.action) {
                    self.recopy_if_keyless(&before, &after)?;
                }
                let is_truncation = moves_rows && self.job.action == Action::TRUNCATE_PARTITION;
                if is_truncation && self.has_opaque_partitions(&before)? {
                    self.recopy_table(&before, &after)?;
                }
            }
            (true, true) => {}
        }
        self.push(Ddl { is_quiet: !announces || !selection.carries(&after), ..ddl }, change);
        Ok(())
    }

    /// Whether this is the step at which the user's statement takes effect. It is the same step
    /// for a feed that starts in the middle of the job.
    fn announces(&self, shows: bool, moves_rows: bool) -> bool {
        let is_main_step = match self.job.action {
            Action::SEVERAL_CHANGES => self.job.passes_point_of_no_return(),
            action if REORGANIZATIONS.contains(&action) => moves_rows,
            _ => shows,
        };
        is_announced(self.job.action)
            && !self.job.is_rolling_back()
            && match self.catalog.jobs.get(&self.job.id) {
                Some(was_announced) => !was_announced && (is_main_step || self.job.is_done()),
                None => is_main_step,
            }
    }

    pub(super) fn rename_each(&mut self) -> Result<()> {
        let renames = self.job.renames();
        for rename in renames.ok_or_else(|| Error::invalid("its job's arguments cannot be read"))? {
            let info = self.catalog_table(rename.table_id)?.info.clone();
            self.rename(rename.new_schema_id, TableInfo { name: rename.new_table_name, ..info })?;
        }
        Ok(())
    }

    pub(super) fn rename(&mut self, db: i64, info: TableInfo) -> Result<()> {
        let before = self.catalog_table(info.id)?;
        let after = self.catalog.in_database(db, info)?;
        if before.names() == after.names() {
            return Ok(());
        }
        let after = self.replace(&before, after, true);
        let selection = &self.catalog.selection;
        let was_mirrored = selection.mirrors(&before);
        let is_mirrored = selection.mirrors(&after);
        if !was_mirrored && !is_mirrored {
            return Ok(());
        }
        let ddl = Ddl {
            other: names(&before),
            is_quiet: !selection.carries(&before),
            ..after.ddl(Action::RENAME_TABLE, format!("RENAME TABLE {before} TO {after}"))?
        };
        if !was_mirrored && after.has_rows() {
            return self.join(&after, &ddl);
        }
        let change = self.change(was_mirrored.then_some(&*before), Some(&after))?;
        self.push(ddl, change);
        Ok(())
    }

    /// The job's own table is the plain one, and `info` is the partitioned one.
    pub(super) fn exchange(&mut self, info: TableInfo) -> Result<()> {
        let plain = self.catalog_table(self.job.table_id)?;
        let before = self.catalog_table(info.id)?;
        let kept = info.physical_ids();
        let mut partitions = before.info.partitioning().into_iter().flat_map(|it| &it.definitions);
        let left = partitions.find(|partition| !kept.contains(&partition.id));
        let left = left.ok_or_else(|| Error::invalid("its job shows no partition leaving"))?;
        for id in [plain.info.id, before.info.id] {
            self.catalog.take(id, self.schema_change);
        }
        let plain_after = self.put(plain.db.id, TableInfo { id: left.id, ..plain.info.clone() })?;
        let after = self.put(before.db.id, info)?;

        let carried =
            [&plain, &after].map(|catalog_table| self.catalog.selection.carries(catalog_table));
        if carried == [false; 2] {
            return Ok(());
        }
        let unchecked =
            if self.statement().skips_validation() { " WITHOUT VALIDATION" } else { "" };
        let partition = sql::name(&left.name.0);
        let query = format!(
            "ALTER TABLE {after} EXCHANGE PARTITION {partition} WITH TABLE {plain}{unchecked}"
        );
        let ddl = Ddl { other: names(&plain), ..after.ddl(self.job.action, query)? };
        match carried {
            [true, true] => {}
            _ if self.ignores(&ddl) => return Ok(()),
            [true, false] => {
                let (db, name) = plain.names();
                return self.catalog.recopy(db, name, self.schema_change);
            }
            _ => return self.recopy_partitions(&before, &after),
        }
        for (before, after, partner) in [(&before, &after, &plain), (&plain, &plain_after, &before)]
        {
            self.schema_change.altered.push(AlteredTable {
                before: before.clone(),
                after: after.clone(),
                has_moved_rows: true,
                partner_ids: partner.info.physical_ids(),
            });
        }
        let definition = plain.info.define_table(plain.names().0, &self.catalog.selection.zone);
        let exchange = Some(Exchange {
            partition: left.name.0.clone(),
            plain: definition.map_err(|why| plain.unusable(&why))?,
        });
        let change = Change { exchange, ..self.change(Some(&before), Some(&after))? };
        self.push(ddl, change);
        Ok(())
    }
}

fn names(catalog_table: &CatalogTable) -> Option<(String, String)> {
    Some((catalog_table.names().0.into(), catalog_table.names().1.into()))
}
