//! What a sink's options ask of table rows, checked before anything is reached.

use std::sync::Arc;

use foldhash::HashMap;
use spanfeed_codec::rows::{self, Compression, TableEncoder};
use spanfeed_core::{Error, Result};
use spanfeed_schema::{PhysicalTable, TableSchema, Zone};
use spanfeed_sink::{Options, Schemas};
use spanfeed_tidb::{Route, Router};

use super::bootstraps::BootstrapSettings;
use crate::options::{Dialect, RoutingHash};
use crate::registry::{Registry, shared_subject, subject_stem};

/// A format, with the choice of each table's topic, partitions and columns.
pub struct RowSettings {
    pub(crate) encoder: rows::Encoder,
    pub(crate) router: Router,
    pub(crate) routing_hash: Option<RoutingHash>,
    pub(crate) zone: Zone,
    pub(crate) registry: Option<Registry>,
    /// `None` if none are sent.
    pub(crate) bootstraps: Option<BootstrapSettings>,
    /// A row that is too large goes as its handle key.
    pub(crate) sends_keys_only: bool,
}

impl RowSettings {
    pub fn read(dialect: Dialect, sink_options: &Options) -> Result<Self> {
        let options = dialect.options(sink_options);
        let zone = sink_options.zone.clone();
        let protocol = rows::protocol(&dialect.protocol(&options, &rows::choices())?)?;
        let mut encoder = rows::configure(protocol, &options, &zone)?;
        if let Some(compression) = Compression::read(&options)? {
            encoder.compress_with(compression);
        }
        let router = read_router(sink_options)?;
        let routing_hash = dialect.routing_hash;
        if routing_hash.is_none() {
            router.refuse_keyed_rules()?;
        }
        let selectors = sink_options.value("sink.column-selectors").and_then(|it| it.as_array());
        if rows::checks_integrity(&options) && selectors.is_some_and(|it| !it.is_empty()) {
            return Err(Error::invalid(
                "a row's checksum covers all its columns, so integrity-check-level = \"correctness\" \
                 does not work with sink.column-selectors",
            ));
        }

        let name = protocol.name();
        let uses_registry = encoder.capabilities.uses_registry;
        let is_partial = |topic: &str| topic.contains("{schema}") != topic.contains("{table}");
        if uses_registry && router.topics().any(is_partial) {
            return Err(Error::invalid(format!(
                "with {name}, a topic expression needs both {{schema}} and {{table}}"
            )));
        }
        let large = options.word("large-message-handle-option").filter(|option| option != "none");
        if large.is_some() && !encoder.capabilities.marks_large_rows {
            return Err(Error::invalid(
                "large-message-handle-option needs open-protocol, simple, or canal-json with enable-tidb-extension",
            ));
        }
        if options.is_given("resolved-messages") {
            return Err(Error::invalid(
                "resolved-messages is for keys; a table format has its own watermarks",
            ));
        }
        let in_file: String = sink_options.setting("sink.transaction-atomicity")?;
        let atomicity = options.uri.get("transaction-atomicity").unwrap_or(&in_file);
        if !atomicity.is_empty() && !atomicity.eq_ignore_ascii_case("none") {
            let sink = dialect.name;
            return Err(Error::invalid(format!("transaction-atomicity must be none for {sink}")));
        }

        // With another format, TiCDC takes these and does not read them.
        options.text("schema-registry");
        options.flag("allow-cleartext-secrets")?;
        let registry = uses_registry.then(|| Registry::read(&options, name)).transpose()?;
        let bootstraps = match encoder.capabilities.has_bootstraps {
            true => BootstrapSettings::read(sink_options)?,
            false => None,
        };
        let sends_keys_only = large.as_deref() == Some("handle-key-only");
        Ok(Self { encoder, router, routing_hash, zone, registry, bootstraps, sends_keys_only })
    }

    /// For a sink that only encodes. It registers no schema.
    pub fn table_encoder(&self, table: &Arc<PhysicalTable>) -> Result<Box<dyn TableEncoder>> {
        let route = self.route(&table.schema)?;
        Ok(self.encoder.for_table(table.clone(), route.columns))
    }

    /// A table's columns and partitions, if its messages can say which row they are of.
    pub(crate) fn route(&self, table: &TableSchema) -> Result<Route> {
        let route = self.router.route(table)?;
        let shows_only_keys =
            self.registry.is_some() || self.encoder.deletes_only_keys() || self.sends_keys_only;
        if shows_only_keys && !table.has_key() {
            return Err(Error::invalid(format!(
                "table {table} has no primary key and no NOT NULL unique key, which avro, \
                 handle-key-only and delete-only-output-handle-key-columns need; leave it out by \
                 filter.rules, or set ignore-ineligible-table = true"
            )));
        }
        let needs_key = self.encoder.capabilities.needs_key || shows_only_keys;
        if needs_key && table.key_among(&route.columns).is_none() {
            return Err(Error::invalid(format!(
                "table {table}: different rows would have the same key in their records, so \
                 sink.column-selectors must keep the whole of the primary key or of a NOT NULL unique key"
            )));
        }
        Ok(route)
    }

    pub(crate) fn check_tables(&self, own_topic: &str, tables: &mut Schemas<'_>) -> Result<()> {
        let mut subjects = HashMap::<String, String>::default();
        for table in tables {
            let table = table?;
            self.route(&table)?;
            if self.registry.is_none() {
                continue;
            }
            let (db, name) = table.source_names();
            let topic = self.router.topic(db, name);
            let stem = subject_stem(topic.as_deref().unwrap_or(own_topic));
            if let Some(other) = subjects.insert(stem.clone(), table.to_string()) {
                return Err(shared_subject(&stem, other, &table));
            }
        }
        Ok(())
    }
}

fn read_router(options: &Options) -> Result<Router> {
    let dispatchers: Vec<_> = options.setting("sink.dispatchers")?;
    let selectors: Vec<_> = options.setting("sink.column-selectors")?;
    Router::new(&dispatchers, &selectors, options.setting("case-sensitive")?)
}
