//! What a sink's settings ask of table rows, checked before anything is reached.

use spanfeed_codec::rows::{Format, RowProtocol};
use spanfeed_core::{Error, Result, Uri};
use spanfeed_table::{Router, Table, Zone};

use super::registry::Registry;
use crate::config::{KafkaConfig, given, word};

const PROTOCOLS: &str = "canal-json, open-protocol, debezium or avro";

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

#[derive(Debug)]
pub struct RowSettings {
    pub format: Format,
    pub router: Router,
    pub registry: Option<Registry>,
    /// A row that is too large goes as its handle key.
    pub sends_keys_only: bool,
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
        let (codec, flag) = (&config.codec_config, |name, otherwise| {
            uri.flag(name).map(|it| it.unwrap_or(otherwise))
        });
        let as_strings =
            |name: &str, mode: &Option<String>, usual: &str| match word(mode).as_deref() {
                Some("string") => Ok(true),
                Some(other) if other != usual => {
                    Err(Error::invalid(format!("{name} must be {usual} or string")))
                }
                _ => Ok(false),
            };
        let full_types = flag("content-compatible", tables.content_compatible)?
            && protocol == RowProtocol::Canal;
        let format = Format {
            protocol,
            zone: tables.zone.clone(),
            extension: codec.enable_tidb_extension == Some(true),
            only_updated_columns: flag(
                "only-output-updated-columns",
                tables.only_output_updated_columns,
            )? || full_types,
            full_types,
            deletes_only_keys: tables.delete_only_output_handle_key_columns,
            without_old_values: tables.old_values[usize::from(protocol == RowProtocol::Debezium)]
                == Some(false),
            without_schema: flag("debezium-disable-schema", tables.debezium_disable_schema)?,
            decimals_as_strings: as_strings(
                "avro-decimal-handling-mode",
                &codec.avro_decimal_handling_mode,
                "precise",
            )?,
            big_unsigned_as_strings: as_strings(
                "avro-bigint-unsigned-handling-mode",
                &codec.avro_bigint_unsigned_handling_mode,
                "long",
            )?,
            avro_watermarks: codec.avro_enable_watermark == Some(true),
        };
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
        Ok(Self {
            format,
            router: tables.router.clone(),
            registry: registry.filter(|_| is_avro).map(Registry::new).transpose()?,
            sends_keys_only: large.as_deref() == Some("handle-key-only"),
        })
    }

    pub async fn reach_registry(&self) -> Result<()> {
        futures::future::OptionFuture::from(self.registry.as_ref().map(Registry::reach))
            .await
            .unwrap_or(Ok(()))
    }
}

/// Whether the dispatchers and the column selectors fit a table.
pub fn check_table(config: &KafkaConfig, table: &Table) -> Result<()> {
    config.tables.iter().try_for_each(|tables| tables.router.route(table).map(drop))
}

/// The registry's URL may hold a password.
impl std::fmt::Debug for TableConfig {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("TableConfig").finish_non_exhaustive()
    }
}
