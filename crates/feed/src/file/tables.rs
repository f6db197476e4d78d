//! TiCDC's changefeed settings, from 6.5 to 8.5.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Map, Value};
use spanfeed_core::{Error, Result, suggest};
use spanfeed_schema::Zone;
use spanfeed_tidb::{ColumnSelector, Dispatcher, EventFilter, Integrity, Router, SelectionConfig};

use super::feed_file::{FeedFile, SyncedStatus, TableSettings};
use super::name_lists::{NameLists, TableName};
use super::table_choice;
use super::toml_file::meant_key;
use super::verify::VerifyConfig;
use crate::connectors::sink_table;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
struct File {
    case_sensitive: bool,
    force_replicate: bool,
    ignore_ineligible_table: bool,
    bdr_mode: bool,
    /// The check is always made: a feed that has lost changes must not go on.
    check_gc_safe_point: bool,
    time_zone: String,
    filter: Filter,
    sink: Sink,
    integrity: Integrity,
    synced_status: SyncedStatus,
    consistent: spanfeed_redo::Config,
    verify: VerifyConfig,
    cyclic_replication: CyclicReplication,

    // The sink reads these.
    enable_sync_point: bool,
    sync_point_interval: Value,
    sync_point_retention: Value,
    enable_old_value: Option<bool>,

    // These only tune TiCDC's own workings.
    memory_quota: IgnoredAny,
    enable_table_monitor: IgnoredAny,
    changefeed_error_stuck_duration: IgnoredAny,
    sql_mode: IgnoredAny,
    mounter: IgnoredAny,
    scheduler: IgnoredAny,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
struct Filter {
    rules: Option<Vec<String>>,
    event_filters: Vec<EventFilter>,
    ignore_txn_start_ts: Vec<u64>,
    do_dbs: Vec<String>,
    ignore_dbs: Vec<String>,
    do_tables: Vec<TableName>,
    ignore_tables: Vec<TableName>,
    /// It let in kinds of DDL that are all carried anyway.
    ddl_allow_list: IgnoredAny,
}

/// TiCDC dropped it in 6.2, and its sample file had it switched off until then.
#[derive(Default, Deserialize)]
#[serde(default)]
struct CyclicReplication {
    enable: bool,
}

sink_table! {
    /// It is only checked here. The sinks read their keys themselves.
    struct Sink {
        protocol: String,
        dispatchers: Vec<Dispatcher>,
        column_selectors: Vec<ColumnSelector>,
        schema_registry: Option<String>,
        encoder_concurrency: Option<i64>,
        only_output_updated_columns: bool,
        content_compatible: bool,
        debezium_disable_schema: bool,
        delete_only_output_handle_key_columns: bool,
        /// A change that comes again does no harm, so either value holds.
        safe_mode: bool,
        transaction_atomicity: String,
        open: OldValues,
        debezium: OldValues,
        send_bootstrap_interval_in_sec: i64,
        send_bootstrap_in_msg_count: i64,
        send_bootstrap_to_all_partition: bool,
        send_all_bootstrap_at_start: bool,

        // These are for files.
        terminator: String,
        date_separator: String,
        enable_partition_separator: bool,
        file_index_digit: i64,

        // These only tune TiCDC's own workings.
        advance_timeout_in_sec: IgnoredAny,
        advance_timeout: IgnoredAny,
        enable_kafka_sink_v2: IgnoredAny,
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
struct OldValues {
    output_old_value: Option<bool>,
}

/// `settings` are named in lower case.
pub fn read(settings: Map<String, Value>) -> Result<FeedFile> {
    let file: File = serde_path_to_error::deserialize(&settings).map_err(refusal)?;
    let File { case_sensitive, force_replicate, filter, sink, .. } = file;
    if file.cyclic_replication.enable {
        return Err(Error::invalid("cyclic-replication is gone from TiCDC too; use bdr-mode"));
    }
    let zone = Zone::named(&file.time_zone)?;
    let rules = filter.effective_rules()?;
    let json = Value::Object(settings.clone());
    let mut tables = TableSettings {
        router: Router::new(&sink.dispatchers, &sink.column_selectors, case_sensitive)?,
        is_forced: force_replicate,
        names_zone: !Zone::is_machines(&file.time_zone),
        synced_status: file.synced_status,
        choice: table_choice::tables(&json, &rules),
        dispatchers: table_choice::dispatchers(&json),
        selection: SelectionConfig {
            rules,
            event_filters: filter.event_filters,
            ignore_txn_start_ts: filter.ignore_txn_start_ts,
            skip_ddl_ts: Vec::new(),
            case_sensitive,
            ignores_ineligible: false,
            keeps_updates: false,
            keeps_events: false,
            dispatchers: sink.dispatchers,
            is_bidirectional: file.bdr_mode,
            integrity: file.integrity,
            zone,
        },
    };
    if file.ignore_ineligible_table {
        tables.ignore_ineligible();
    }
    Ok(FeedFile {
        filter: Default::default(),
        consistent: file.consistent,
        verify: file.verify,
        tables: Some(tables),
        settings: settings.into(),
    })
}

impl Filter {
    /// As in TiCDC, the lists of names count only beside an empty `rules`.
    fn effective_rules(&self) -> Result<Vec<String>> {
        let lists = NameLists {
            do_dbs: &self.do_dbs,
            ignore_dbs: &self.ignore_dbs,
            do_tables: &self.do_tables,
            ignore_tables: &self.ignore_tables,
        };
        match &self.rules {
            Some(rules) if rules.is_empty() => lists.to_rules(),
            rules => Ok(rules.clone().unwrap_or_default()),
        }
    }
}

/// The library's own message would repeat the value, which may be a secret.
fn refusal(error: serde_path_to_error::Error<serde_json::Error>) -> Error {
    let path = error.path().to_string();
    let text = error.inner().to_string();
    if text.starts_with("unknown field") {
        let question = suggest::question(meant_key(&path, &text));
        return Error::invalid(format!("{path} is no setting of a table feed{question}"));
    }
    Error::invalid(match text.rsplit_once(", expected ") {
        Some((_, expected)) => format!("{path} must be {expected}"),
        None => format!("{path}: {text}"),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use spanfeed_dockit::{assert_lists, keys_of};

    use super::*;

    fn rules_of(filter: Value) -> Vec<String> {
        let file = read(Map::from_iter([("filter".to_owned(), filter)])).unwrap();
        file.tables.unwrap().selection.rules
    }

    #[test]
    fn the_manual_lists_every_key() {
        assert_lists(&["Every feed's file", "A feed of tables"], keys_of::<File>());
    }

    #[test]
    fn lists_of_names_count_only_beside_empty_rules() {
        assert_eq!(rules_of(json!({"rules": [], "do-dbs": ["shop"]})), ["shop.*"]);
        assert_eq!(rules_of(json!({"rules": ["a.b"], "do-dbs": ["shop"]})), ["a.b"]);
        assert_eq!(rules_of(json!({"do-dbs": ["shop"]})), [""; 0]);
    }
}
