//! What a sink's settings ask of table rows, checked before anything is reached.

use foldhash::HashMap;
use spanfeed_codec::rows::{DateMode, DecimalMode, Format, RowProtocol, UnsignedMode};
use spanfeed_core::{Error, Result, Uri};
use spanfeed_schema::{TableSchema, Zone};
use spanfeed_sink::Options;
use spanfeed_tidb::{Route, Router};

use super::registry::{Registry, shared_subject, subject_stem};
use crate::config::{KafkaConfig, given, word};

const PROTOCOLS: &str = "canal-json, open-protocol, debezium or avro";

const DECIMAL_MODES: [(&str, DecimalMode); 3] = [
    ("precise", DecimalMode::Precise),
    ("string", DecimalMode::String),
    ("double", DecimalMode::Double),
];
const UNSIGNED_MODES: [(&str, UnsignedMode); 3] = [
    ("precise", UnsignedMode::Precise),
    ("string", UnsignedMode::String),
    ("long", UnsignedMode::Long),
];
const DATE_MODES: [(&str, DateMode); 2] =
    [("string", DateMode::String), ("epoch", DateMode::Epoch)];
const AVRO_DECIMAL_MODES: [(&str, DecimalMode); 2] =
    [("precise", DecimalMode::Precise), ("string", DecimalMode::String)];
const AVRO_UNSIGNED_MODES: [(&str, UnsignedMode); 2] =
    [("long", UnsignedMode::Long), ("string", UnsignedMode::String)];

const DEBEZIUM_PARAMETERS: [&str; 4] = [
    "decimal.handling.mode",
    "bigint.unsigned.handling.mode",
    "date.handling.mode",
    "enable.time.adjuster",
];
/// TiCDC's parameters that add members to its records, which ours would lack.
const LACKING_PARAMETERS: [&str; 2] = ["avro-include-before-value", "debezium-include-start-ts"];

/// The keys of `[sink]` for tables. A URI's parameters win over them.
#[derive(Clone, Default)]
pub struct TableConfig {
    pub router: Router,
    pub zone: Zone,
    pub schema_registry: Option<String>,
    pub encoder_concurrency: Option<i64>,
    pub only_output_updated_columns: bool,
    pub content_compatible: bool,
    pub debezium_disable_schema: bool,
    pub delete_only_output_handle_key_columns: bool,
    /// `output-old-value` of `[sink.open]`, and of `[sink.debezium]`.
    pub old_values: [Option<bool>; 2],
    pub force_replicate: bool,
}

#[derive(Clone, Debug)]
pub struct RowSettings {
    pub format: Format,
    pub router: Router,
    pub registry: Option<Registry>,
    /// A row that is too large goes as its handle key.
    pub sends_keys_only: bool,
}

impl TableConfig {
    pub(crate) fn of(options: &Options) -> Result<Self> {
        let dispatchers: Vec<_> = options.setting("sink.dispatchers")?;
        let selectors: Vec<_> = options.setting("sink.column-selectors")?;
        let encoders: Option<i64> = options.setting("sink.encoder-concurrency")?;
        Ok(Self {
            router: Router::new(&dispatchers, &selectors, options.setting("case-sensitive")?)?,
            zone: options.zone.clone(),
            schema_registry: options.setting("sink.schema-registry")?,
            encoder_concurrency: encoders.filter(|&count| count != 0),
            only_output_updated_columns: options.setting("sink.only-output-updated-columns")?,
            content_compatible: options.setting("sink.content-compatible")?,
            debezium_disable_schema: options.setting("sink.debezium-disable-schema")?,
            delete_only_output_handle_key_columns: options
                .setting("sink.delete-only-output-handle-key-columns")?,
            old_values: [
                options.setting("sink.open.output-old-value")?,
                options.setting("sink.debezium.output-old-value")?,
            ],
            force_replicate: options.setting("force-replicate")?,
        })
    }
}

impl RowSettings {
    pub fn read(uri: &Uri, config: &KafkaConfig, tables: &TableConfig) -> Result<Self> {
        let missing =
            || Error::invalid(format!("a Kafka sink needs a protocol: add protocol={PROTOCOLS}"));
        let name = word(&config.protocol).ok_or_else(missing)?;
        let protocol = RowProtocol::named(&name).ok_or_else(|| {
            Error::invalid(format!(
                "protocol {name:?} is not supported for tables: use {PROTOCOLS}"
            ))
        })?;
        let codec = &config.codec_config;
        let format = read_format(protocol, uri, config, tables)?;
        for name in LACKING_PARAMETERS {
            if uri.flag(name)? == Some(true) {
                return Err(Error::invalid(format!(
                    "TiCDC's {name} is not supported; leave it out"
                )));
            }
        }
        for name in DEBEZIUM_PARAMETERS {
            if uri.get(name).is_some() && protocol != RowProtocol::Debezium {
                return Err(Error::invalid(format!("{name} needs protocol debezium")));
            }
        }
        let large = word(&config.large_message_handle.option).filter(|option| option != "none");
        let (is_avro, registry) = (
            protocol == RowProtocol::Avro,
            uri.get("schema-registry").or(given(&tables.schema_registry)),
        );
        let marks_large =
            protocol == RowProtocol::Open || (protocol == RowProtocol::Canal && format.extension);
        let is_partial = |topic: &str| topic.contains("{schema}") != topic.contains("{table}");
        let refusals = [
            (is_avro && registry.is_none(), "protocol avro needs schema-registry"),
            (
                is_avro && tables.router.topics().any(is_partial),
                "with avro, a topic expression needs both {schema} and {table}",
            ),
            (
                format.avro_watermarks && !format.extension,
                "avro-enable-watermark needs enable-tidb-extension",
            ),
            (
                format.includes_ddl.is_some()
                    && !matches!(protocol, RowProtocol::Canal | RowProtocol::Debezium),
                "include.schema.changes needs protocol canal-json or debezium",
            ),
            (
                protocol == RowProtocol::Canal
                    && format.extension
                    && format.includes_ddl == Some(false),
                "canal-json with enable-tidb-extension must have its DDL, which `consume` relies on; \
                 leave out include.schema.changes=false",
            ),
            (
                large.is_some() && !marks_large,
                "large-message-handle-option needs open-protocol, or canal-json with enable-tidb-extension",
            ),
            (
                tables.force_replicate && (is_avro || large.is_some() || format.deletes_only_keys),
                "force-replicate cannot go with avro, large-message-handle-option or delete-only-output-handle-key-columns",
            ),
            (
                word(&codec.encoding_format).is_some_and(|it| it != "json"),
                "encoding-format is not supported: it is for protocol simple",
            ),
            (
                config.resolved_messages.is_some(),
                "resolved-messages is for keys; a table format has its own watermarks",
            ),
            (
                uri.get("transaction-atomicity").is_some_and(|it| !it.eq_ignore_ascii_case("none")),
                "transaction-atomicity must be none for Kafka",
            ),
        ];
        if let Some((_, why)) = refusals.iter().find(|(applies, _)| *applies) {
            return Err(Error::invalid(*why));
        }
        let allows_cleartext = config.allow_cleartext_secrets == Some(true);
        let registry = match registry {
            Some(url) if is_avro => Some(Registry::new(url, allows_cleartext)?),
            _ => None,
        };
        Ok(Self {
            format,
            router: tables.router.clone(),
            registry,
            sends_keys_only: large.as_deref() == Some("handle-key-only"),
        })
    }

    pub async fn reach_registry(&self) -> Result<()> {
        match &self.registry {
            Some(registry) => registry.reach().await,
            None => Ok(()),
        }
    }

    /// A table's columns and partitions, if its messages can say which row they are of.
    pub fn route(&self, table: &TableSchema) -> Result<Route> {
        let route = self.router.route(table)?;
        let needs_key = matches!(self.format.protocol, RowProtocol::Debezium | RowProtocol::Avro)
            || self.format.deletes_only_keys
            || self.sends_keys_only;
        if needs_key && table.key_among(&route.columns).is_none() {
            return Err(Error::invalid(format!(
                "table {table}: different rows would have the same key in their records, so \
                 sink.column-selectors must keep the whole of the primary key or of a NOT NULL unique key"
            )));
        }
        Ok(route)
    }
}

impl KafkaConfig {
    /// Whether the Kafka sink at `uri` can carry all of `tables` together. This reaches nothing.
    pub fn check_tables(
        &self,
        uri: &Uri,
        tables: impl Iterator<Item = Result<TableSchema>>,
    ) -> Result<()> {
        let Some(table_config) = &self.tables else { return Ok(()) };
        let settings = RowSettings::read(uri, &self.merged(uri)?, table_config)?;
        let mut subjects = HashMap::<String, String>::default();
        for table in tables {
            let table = table?;
            settings.route(&table)?;
            if settings.registry.is_none() {
                continue;
            }
            let topic = settings.router.topic(&table.db, &table.name);
            let stem = subject_stem(topic.as_deref().unwrap_or(uri.path()));
            if let Some(other) = subjects.insert(stem.clone(), table.to_string()) {
                return Err(shared_subject(&stem, other, &table));
            }
        }
        Ok(())
    }
}

fn read_format(
    protocol: RowProtocol,
    uri: &Uri,
    config: &KafkaConfig,
    tables: &TableConfig,
) -> Result<Format> {
    let codec = &config.codec_config;
    let flag = |name, otherwise| uri.flag(name).map(|given| given.unwrap_or(otherwise));
    let full_types =
        flag("content-compatible", tables.content_compatible)? && protocol == RowProtocol::Canal;
    let only_updated_columns =
        flag("only-output-updated-columns", tables.only_output_updated_columns)?;
    let old_values = tables.old_values[usize::from(protocol == RowProtocol::Debezium)];

    let mut decimal_mode = mode_in(uri, "decimal.handling.mode", &DECIMAL_MODES)?;
    let mut unsigned_mode = mode_in(uri, "bigint.unsigned.handling.mode", &UNSIGNED_MODES)?;
    if protocol == RowProtocol::Avro {
        decimal_mode = mode_named(
            "avro-decimal-handling-mode",
            given(&codec.avro_decimal_handling_mode),
            &AVRO_DECIMAL_MODES,
        )?;
        unsigned_mode = mode_named(
            "avro-bigint-unsigned-handling-mode",
            given(&codec.avro_bigint_unsigned_handling_mode),
            &AVRO_UNSIGNED_MODES,
        )?;
    }
    Ok(Format {
        protocol,
        zone: tables.zone.clone(),
        extension: codec.enable_tidb_extension == Some(true),
        only_updated_columns: only_updated_columns || full_types,
        full_types,
        deletes_only_keys: tables.delete_only_output_handle_key_columns,
        without_old_values: old_values == Some(false),
        without_schema: flag("debezium-disable-schema", tables.debezium_disable_schema)?,
        includes_ddl: uri.flag("include.schema.changes")?,
        decimal_mode,
        unsigned_mode,
        date_mode: mode_in(uri, "date.handling.mode", &DATE_MODES)?,
        adjusts_years: flag("enable.time.adjuster", false)?,
        allows_ambiguous_timestamps: flag("allow-ambiguous-timestamps", false)?,
        states_nullable_defaults: !flag("ignore.default.for.nullables", true)?,
        avro_watermarks: codec.avro_enable_watermark == Some(true),
    })
}

fn mode_in<T: Copy>(uri: &Uri, name: &str, modes: &[(&str, T)]) -> Result<Option<T>> {
    mode_named(name, uri.get(name), modes)
}

/// The one of `modes` that the setting `name` has `chosen`, if any.
fn mode_named<T: Copy>(name: &str, chosen: Option<&str>, modes: &[(&str, T)]) -> Result<Option<T>> {
    let Some(chosen) = chosen else { return Ok(None) };
    match modes.iter().find(|(word, _)| word.eq_ignore_ascii_case(chosen.trim())) {
        Some((_, mode)) => Ok(Some(*mode)),
        None => {
            let words = Vec::from_iter(modes.iter().map(|(word, _)| *word));
            Err(Error::invalid(format!("{name} must be {}", words.join(" or "))))
        }
    }
}

/// Whether the dispatchers and the column selectors fit a table.
pub fn check_table(config: &KafkaConfig, table: &TableSchema) -> Result<()> {
    config.tables.iter().try_for_each(|tables| tables.router.route(table).map(drop))
}

/// The registry's URL may hold a password.
impl std::fmt::Debug for TableConfig {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("TableConfig").finish_non_exhaustive()
    }
}
