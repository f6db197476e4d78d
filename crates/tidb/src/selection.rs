//! Which tables, rows and DDL a feed carries.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::Deserialize;
use spanfeed_core::identity::TableChoice;
use spanfeed_core::{Error, Result, Ts, excerpt};
use spanfeed_schema::{Action, Ddl, TableSchema, Zone};

use crate::rules::{Pattern, RuleBudget, Rules};
use crate::value_filter::{Test, ValueFilter, ValueRule};
use crate::{CatalogTable, Dispatcher, Integrity, Renames};

/// Why each of [`crate::Catalog::ineligible`] is left out.
pub const INELIGIBLE_REASON: &str = "no primary key and no NOT NULL unique key of stored columns, \
    and ignore-ineligible-table is true";

const SYSTEM_DATABASES: [&str; 10] = [
    "mysql",
    "sys",
    "information_schema",
    "performance_schema",
    "metrics_schema",
    "inspection_schema",
    "dm_heartbeat",
    "tidb_cdc",
    "lightning_task_info",
    "workload_schema",
];

/// Each action that messages carry, whether `alter table` covers it, and its names in `ignore-event`.
const ACTIONS: [(u8, bool, &[&str]); 37] = [
    (1, false, &["create schema", "create database"]),
    (2, false, &["drop schema", "drop database"]),
    (3, false, &["create table"]),
    (4, false, &["drop table"]),
    (5, true, &["add column"]),
    (6, true, &["drop column"]),
    (7, true, &["create index"]),
    (8, true, &["drop index"]),
    (9, true, &["add foreign key"]),
    (10, true, &["drop foreign key"]),
    (11, false, &["truncate table"]),
    (12, true, &["modify column"]),
    (13, true, &["rebase auto id"]),
    (14, true, &["rename table"]),
    (15, true, &["set default value"]),
    (17, true, &["modify table comment"]),
    (18, true, &["rename index"]),
    (19, true, &["add table partition"]),
    (20, true, &["drop table partition"]),
    (21, false, &["create view"]),
    (22, true, &["modify table charset and collate"]),
    (23, true, &["truncate table partition"]),
    (24, false, &["drop view"]),
    (25, false, &["recover table"]),
    (26, false, &["modify schema charset and collate"]),
    (32, true, &["add primary key"]),
    (33, true, &["drop primary key"]),
    (37, true, &["add column"]),
    (38, true, &["drop column"]),
    (41, true, &["alter index visibility"]),
    (42, true, &["exchange table partition"]),
    (61, true, &["multi schema change"]),
    (64, true, &["reorganize table partition"]),
    (65, true, &["alter ttl info"]),
    (67, true, &["alter ttl remove"]),
    (71, true, &["alter table partitioning"]),
    (72, true, &["remove table partitioning"]),
];
/// The actions that only quiet DDL has, and whether `alter table` covers each: shard bits, repair,
/// sequences, the cache and the base of ids, checks, a database's return, and vector indexes.
const QUIET_ACTIONS: [(u8, bool); 12] = [
    (16, true),
    (29, false),
    (34, false),
    (35, false),
    (36, false),
    (39, true),
    (40, true),
    (43, true),
    (44, true),
    (45, true),
    (63, false),
    (73, true),
];
const DROP_DATABASE: u8 = 2;
const RENAME_TABLE: u8 = 14;
const EXCHANGE_PARTITION: u8 = 42;
/// The actions that take all rows from a table: dropping its database, dropping it, and truncating it.
const TABLE_REMOVALS: [u8; 3] = [DROP_DATABASE, 4, 11];
/// Those that take the rows of a partition: dropping, truncating and exchanging it.
const PARTITION_REMOVALS: [u8; 3] = [20, 23, EXCHANGE_PARTITION];
const ROW_EVENTS: [&str; 3] = ["insert", "update", "delete"];

/// The settings, as written.
#[derive(Clone, Debug, Default)]
pub struct SelectionConfig {
    pub rules: Vec<String>,
    pub event_filters: Vec<EventFilter>,
    pub ignore_txn_start_ts: Vec<u64>,
    /// The timestamps of the DDL that the user has told the feed to go on without.
    pub skip_ddl_ts: Vec<u64>,
    pub case_sensitive: bool,
    /// Leave out the tables without a key.
    pub ignores_ineligible: bool,
    /// Leave an update whole although it changes a unique key.
    pub keeps_updates: bool,
    /// The sink's consumers get events, and no table that must hold just the rows that pass the filters.
    pub keeps_events: bool,
    pub dispatchers: Vec<Dispatcher>,
    /// `bdr-mode`: another feed leads from the target back to the source.
    pub is_bidirectional: bool,
    pub integrity: Integrity,
    pub zone: Zone,
}

/// One `[[filter.event-filters]]`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct EventFilter {
    matcher: Vec<String>,
    ignore_event: Vec<String>,
    ignore_sql: Vec<String>,
    ignore_insert_value_expr: String,
    ignore_delete_value_expr: String,
    ignore_update_old_value_expr: String,
    ignore_update_new_value_expr: String,
}

#[derive(Clone, Debug)]
pub struct Selection {
    /// A table must pass all of them. There is one, unless an edit has yet to take effect.
    rules: Vec<Arc<Rules>>,
    pub(crate) is_case_sensitive: bool,
    filters: Arc<[Ignored]>,
    ignored_start_ts: BTreeSet<u64>,
    skipped_ddl_ts: BTreeSet<u64>,
    ignores_ineligible: bool,
    /// An edit that has yet to take effect ends `ignores_ineligible`.
    pub(crate) awaits_keyless: bool,
    pub(crate) keeps_updates: bool,
    keeps_events: bool,
    pub renames: Renames,
    pub is_bidirectional: bool,
    pub integrity: Integrity,
    pub zone: Zone,
}

/// How a target's rows can come to differ from the source's because events are filtered out.
#[derive(Clone, Copy, Debug, Default)]
pub struct FilteredRows {
    pub may_be_missing: bool,
    pub may_be_extra: bool,
    pub may_differ: bool,
    /// Extra rows may be there on purpose, so none may be deleted. Unlike the others this excuses no
    /// difference, since it also holds where only the table's history could tell.
    pub may_keep_rows: bool,
}

impl FilteredRows {
    /// Whether an empty target would pass, and one with any rows at all.
    pub fn explains_all(self) -> bool {
        self.may_be_missing && self.may_be_extra
    }
}

#[derive(Debug)]
struct Ignored {
    tables: Rules,
    /// Inserts, updates and deletes.
    rows: [bool; 3],
    actions: Vec<u8>,
    texts: Vec<Pattern>,
    values: Vec<ValueRule>,
}

impl SelectionConfig {
    pub fn filters_by_value(&self) -> bool {
        let mut texts = self.event_filters.iter().flat_map(EventFilter::conditions);
        texts.any(|text| !text.trim().is_empty())
    }
}

impl EventFilter {
    fn conditions(&self) -> [&str; 4] {
        [
            &self.ignore_insert_value_expr,
            &self.ignore_delete_value_expr,
            &self.ignore_update_old_value_expr,
            &self.ignore_update_new_value_expr,
        ]
    }
}

impl Selection {
    pub fn new(config: &SelectionConfig) -> Result<Self> {
        let rules = compile(&config.rules, config.case_sensitive)?;
        let mut budget = RuleBudget::default();
        rules.count_against(&mut budget, "filter.rules")?;
        let filter = |filter| Ignored::new(filter, config.case_sensitive, &mut budget);
        Ok(Self {
            rules: vec![rules.into()],
            filters: config.event_filters.iter().map(filter).collect::<Result<_>>()?,
            ignored_start_ts: config.ignore_txn_start_ts.iter().copied().collect(),
            skipped_ddl_ts: config.skip_ddl_ts.iter().copied().collect(),
            ignores_ineligible: config.ignores_ineligible,
            awaits_keyless: false,
            keeps_updates: config.keeps_updates,
            keeps_events: config.keeps_events,
            renames: Renames::new(&config.dispatchers, config.case_sensitive)?,
            is_case_sensitive: config.case_sensitive,
            is_bidirectional: config.is_bidirectional,
            integrity: config.integrity.clone(),
            zone: config.zone.clone(),
        })
    }

    /// Leaves out what `earlier` did not choose.
    pub fn limit_to(&mut self, earlier: &TableChoice) -> Result<()> {
        self.rules.push(compile(&earlier.rules, earlier.case_sensitive)?.into());
        if !earlier.carries_keyless && !self.ignores_ineligible {
            self.ignores_ineligible = true;
            self.awaits_keyless = true;
        }
        Ok(())
    }

    /// Whether the sink is to go without the DDL at `ts`.
    pub fn skips_ddl(&self, ts: Ts) -> bool {
        self.skipped_ddl_ts.contains(&ts.0)
    }

    pub fn drops_all_rows(&self, table: &CatalogTable) -> bool {
        let (db, name) = table.names();
        self.ignores_rows(db, name) == [true; 3]
    }

    pub fn filtered_rows(&self, table: &CatalogTable) -> FilteredRows {
        let (db, name) = table.names();
        let [inserts, mut updates, mut deletes] = self.ignores_rows(db, name);
        // A comparison leaves out the rows that the filter of inserts does. A filter with the same
        // condition keeps back no change to any other row.
        let rules = self.value_rules(db, name);
        let is_for_inserts = |rule: &ValueRule| {
            rules
                .iter()
                .any(|it| it.test == Test::Insert && it.condition.text == rule.condition.text)
        };
        for rule in rules.iter().filter(|rule| !is_for_inserts(rule)) {
            deletes |= rule.test == Test::Delete;
            updates |= rule.test != Test::Delete;
        }
        // Such an update can be the one that takes a row across the filter.
        let has_crossings = !rules.is_empty() && self.ignores_rows(db, name)[1];
        // TiDB changes a clustered key by a delete and an insert, and any other by an update.
        let key_changes = has_crossings
            || (updates && (table.info.clustered_key().is_empty() || !table.is_divisible()));
        let is_partitioned = table.info.partitioning().is_some();
        let mut filters = self.filters.iter().filter(|filter| filter.tables.matches(&[db, name]));
        let removals = filters.any(|filter| {
            filter.has_any(&TABLE_REMOVALS)
                || (is_partitioned && filter.has_any(&PARTITION_REMOVALS))
        });
        let may_be_extra = deletes || removals || key_changes;
        FilteredRows {
            may_be_missing: inserts || key_changes,
            may_be_extra,
            may_differ: updates || (inserts && (deletes || removals)),
            may_keep_rows: may_be_extra || self.may_have_ignored_removal(db, name, is_partitioned),
        }
    }

    /// The table as the sink gets it. Refuses a filter by value that does not fit it.
    pub fn describe(&self, table: &CatalogTable) -> Result<TableSchema> {
        let mut schema = table.describe()?;
        self.value_filter(&schema)?;
        self.renames.rename_schema(&mut schema);
        Ok(schema)
    }

    /// `None` if the table has none.
    pub(crate) fn value_filter(&self, table: &TableSchema) -> Result<Option<ValueFilter>> {
        let (db, name) = table.source_names();
        ValueFilter::bind(self.value_rules(db, name), table, &self.zone, self.keeps_events)
    }

    fn value_rules(&self, db: &str, table: &str) -> Vec<ValueRule> {
        let has_rules =
            |filter: &&Ignored| !filter.values.is_empty() && filter.tables.matches(&[db, table]);
        self.filters.iter().filter(has_rules).flat_map(|it| it.values.iter().cloned()).collect()
    }

    /// Whether the feed may have gone without anything that took rows from the table.
    fn may_have_ignored_removal(&self, db: &str, table: &str, is_partitioned: bool) -> bool {
        let may_ignore = |filter: &Ignored| {
            // A pattern can match a statement of any kind.
            let has_any = |actions: &[u8]| !filter.texts.is_empty() || filter.has_any(actions);
            let has_removal = has_any(&TABLE_REMOVALS)
                || has_any(&PARTITION_REMOVALS)
                || has_any(&[RENAME_TABLE]);
            let by_table = has_removal && filter.tables.matches(&[db, table]);
            let by_database = has_any(&[DROP_DATABASE]) && filter.tables.matches_database(db);
            // An exchange goes by the name of the partitioned table, and empties the plain one too.
            let by_exchange = has_any(&[EXCHANGE_PARTITION]) && !is_partitioned;
            by_table || by_database || by_exchange
        };
        !self.ignored_start_ts.is_empty()
            || !self.skipped_ddl_ts.is_empty()
            || self.filters.iter().any(may_ignore)
    }

    pub(crate) fn chooses_database(&self, db: &str) -> bool {
        !is_system(db) && self.rules.iter().all(|rules| rules.matches_database(db))
    }

    pub(crate) fn chooses(&self, catalog_table: &CatalogTable) -> bool {
        let (db, table) = catalog_table.names();
        self.chooses_name(db, table)
    }

    pub(crate) fn chooses_name(&self, db: &str, table: &str) -> bool {
        !is_system(db) && self.rules.iter().all(|rules| rules.matches(&[db, table]))
    }

    /// Whether the feed keeps its definition. A sequence and a temporary table have no rows to carry.
    pub(crate) fn mirrors(&self, catalog_table: &CatalogTable) -> bool {
        self.carries(catalog_table) || (self.chooses(catalog_table) && !catalog_table.has_rows())
    }

    /// Whether it is chosen, and not left out for want of a key.
    pub fn carries(&self, catalog_table: &CatalogTable) -> bool {
        let info = &catalog_table.info;
        info.sequence.is_none()
            && self.chooses(catalog_table)
            && (!self.ignores_ineligible || info.view.is_some() || !info.handle_key().is_empty())
    }

    /// Whether a table's inserts, updates and deletes are dropped.
    pub(crate) fn ignores_rows(&self, db: &str, table: &str) -> [bool; 3] {
        let filters = || self.filters.iter().filter(|filter| filter.tables.matches(&[db, table]));
        [0, 1, 2].map(|event| filters().any(|filter| filter.rows[event]))
    }

    #[inline]
    pub(crate) fn ignores_transaction(&self, start_ts: Ts) -> bool {
        self.ignored_start_ts.contains(&start_ts.0)
    }

    pub(crate) fn ignores_ddl(&self, ddl: &Ddl, start_ts: Ts) -> bool {
        let (db, table) = ddl.names_before();
        let applies = |tables: &Rules| {
            if table.is_empty() {
                tables.matches_database(db)
            } else {
                tables.matches(&[db, table])
            }
        };
        let hits = |filter: &Ignored| {
            filter.actions.contains(&ddl.action.0)
                || filter.texts.iter().any(|text| text.is_match(&ddl.query))
        };
        self.ignores_transaction(start_ts)
            || self.filters.iter().any(|filter| applies(&filter.tables) && hits(filter))
    }
}

impl Ignored {
    fn new(filter: &EventFilter, case_sensitive: bool, budget: &mut RuleBudget) -> Result<Self> {
        let values = ValueRule::parse_each(filter.conditions())?;
        let mut rows = [false; 3];
        let mut actions = Vec::new();
        for event in filter.ignore_event.iter().map(|event| event.trim().to_ascii_lowercase()) {
            let of_rows = ROW_EVENTS.map(|name| event == name || event == "all dml");
            let before = actions.len();
            actions.extend(ACTIONS.iter().filter_map(|(action, alters, names)| {
                let is_named = names.contains(&&*event)
                    || event == "all ddl"
                    || (*alters && event == "alter table");
                is_named.then_some(*action)
            }));
            actions.extend(QUIET_ACTIONS.iter().filter_map(|(action, alters)| {
                (event == "all ddl" || (*alters && event == "alter table")).then_some(*action)
            }));
            if actions.len() == before && of_rows == [false; 3] {
                return Err(Error::invalid(format!(
                    "filter.event-filters.ignore-event has the unknown event {:?}",
                    excerpt(&event)
                ))
                .with_code("ErrInvalidIgnoreEventType"));
            }
            rows = [0, 1, 2].map(|at| rows[at] || of_rows[at]);
            actions.sort_unstable();
            actions.dedup();
        }
        let setting = "filter.event-filters.matcher";
        let tables = Rules::for_tables(setting, &filter.matcher, case_sensitive)?;
        tables.count_against(budget, setting)?;
        let setting = "filter.event-filters.ignore-sql";
        let mut texts = Vec::with_capacity(filter.ignore_sql.len());
        for text in &filter.ignore_sql {
            let pattern = Pattern::new(text, false).map_err(|why| {
                Error::invalid(format!("invalid pattern {:?} in {setting}: {why}", excerpt(text)))
            })?;
            budget.count(setting, &pattern)?;
            texts.push(pattern);
        }
        Ok(Self { tables, rows, actions, texts, values })
    }

    fn has_any(&self, actions: &[u8]) -> bool {
        actions.iter().any(|action| self.actions.contains(action))
    }
}

/// No rules choose every table.
fn compile(rules: &[String], case_sensitive: bool) -> Result<Rules> {
    let compiled = Rules::for_tables("filter.rules", rules, case_sensitive)?;
    if compiled.is_empty() {
        return Rules::for_tables("filter.rules", &["*.*".into()], case_sensitive);
    }
    Ok(compiled)
}

/// Whether messages carry DDL of this action.
pub(crate) fn is_announced(action: Action) -> bool {
    ACTIONS.iter().any(|(catalog_table, ..)| *catalog_table == action.0)
}

fn is_system(db: &str) -> bool {
    SYSTEM_DATABASES.iter().any(|system| system.eq_ignore_ascii_case(db))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    const CLUSTERED: &str =
        r#"{"name": "t", "pk_is_handle": true, "cols": [{"type": {"Flag": 2}}]}"#;
    const PARTITIONED: &str = r#"{"name": "t", "partition": {"enable": true}}"#;
    const UNCLUSTERED: &str = r#"{"name": "t"}"#;

    /// For the table `d.t`.
    fn allowed(config: &SelectionConfig, definition: &str) -> String {
        let table = CatalogTable {
            db: Arc::new(serde_json::from_str(r#"{"db_name": "d"}"#).unwrap()),
            info: serde_json::from_str(definition).unwrap(),
        };
        let rows = Selection::new(config).unwrap().filtered_rows(&table);
        let flags = [
            (rows.may_be_missing, "missing"),
            (rows.may_be_extra, "extra"),
            (rows.may_differ, "differ"),
            (rows.may_keep_rows, "kept"),
            (rows.explains_all(), "all"),
        ];
        Vec::from_iter(flags.iter().filter(|it| it.0).map(|it| it.1)).join(" ")
    }

    fn filter(matcher: &str, events: &[&str], texts: &[&str]) -> SelectionConfig {
        let filter = EventFilter {
            matcher: vec![matcher.into()],
            ignore_event: events.iter().map(ToString::to_string).collect(),
            ignore_sql: texts.iter().map(ToString::to_string).collect(),
            ..EventFilter::default()
        };
        SelectionConfig { event_filters: vec![filter], ..SelectionConfig::default() }
    }

    #[test]
    fn a_filter_excuses_only_what_it_can_do_to_the_table_and_protects_all_that_it_may_have_kept() {
        for (matcher, event, definition, expected) in [
            ("d.t", "add column", CLUSTERED, ""),
            ("d.t", "truncate table", CLUSTERED, "extra kept"),
            ("d.other", "truncate table", CLUSTERED, ""),
            ("d.other", "drop database", CLUSTERED, "kept"),
            ("other.*", "drop database", CLUSTERED, ""),
            ("d.t", "rename table", CLUSTERED, "kept"),
            ("d.t", "alter table", CLUSTERED, "kept"),
            ("d.t", "alter table", PARTITIONED, "extra kept"),
            ("d.t", "exchange table partition", PARTITIONED, "extra kept"),
            ("other.*", "exchange table partition", CLUSTERED, "kept"),
            ("d.t", "update", CLUSTERED, "differ"),
            ("d.t", "update", UNCLUSTERED, "missing extra differ kept all"),
        ] {
            let found = allowed(&filter(matcher, &[event], &[]), definition);
            assert_eq!(found, expected, "{matcher} {event} {definition}");
        }
    }

    #[test]
    fn a_pattern_or_a_ts_protects_rows_and_excuses_none() {
        for config in [
            filter("d.t", &[], &["^TRUNCATE"]),
            SelectionConfig { ignore_txn_start_ts: vec![1], ..SelectionConfig::default() },
            SelectionConfig { skip_ddl_ts: vec![1], ..SelectionConfig::default() },
        ] {
            assert_eq!(allowed(&config, PARTITIONED), "kept");
        }
    }
}
