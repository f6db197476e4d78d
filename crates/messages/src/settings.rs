//! What a sink's options ask of the driver, checked before anything is reached.

use std::sync::Arc;

use spanfeed_codec::claim::Layout;
use spanfeed_codec::rows::Compression;
use spanfeed_codec::{self as codec, keys};
use spanfeed_core::{Error, Mode, Result};
use spanfeed_sink::{Delivery, Options, Schemas};

use crate::claim::{ClaimCheck, ClaimStore};
use crate::options::{Dialect, within};
use crate::rows::RowSettings;

pub struct Settings {
    pub(crate) dialect: Dialect,
    pub(crate) payload: Payload,
    /// The most changes that share a message, and the largest message that they share.
    pub(crate) batch_changes_max: usize,
    pub(crate) batch_bytes_max: usize,
    /// How many tasks may encode one batch.
    pub(crate) encoder_concurrency: usize,
    /// The storage's URI, which may hold secrets.
    claim_check: Option<(String, Layout)>,
}

pub(crate) enum Payload {
    Keys(KeySettings),
    Rows(Arc<RowSettings>),
}

pub(crate) struct KeySettings {
    pub protocol: &'static keys::Protocol,
    pub format: Arc<dyn keys::Format>,
    pub resolved_messages: bool,
}

impl Settings {
    pub fn read(dialect: Dialect, sink_options: &Options) -> Result<Self> {
        let options = dialect.options(sink_options);
        let payload = if sink_options.mode == Mode::Table {
            Payload::Rows(RowSettings::read(dialect, sink_options)?.into())
        } else {
            let protocol = keys::protocol(&dialect.protocol(&options, &keys::choices())?)?;
            Payload::Keys(KeySettings {
                protocol,
                format: (protocol.configure)(&options)?,
                resolved_messages: options.is_on("resolved-messages")?,
            })
        };
        let positive = |name| within(name, options.integer(name)?, 1..=i64::from(i32::MAX));
        Ok(Self {
            dialect,
            batch_bytes_max: positive("max-message-bytes")?.unwrap_or(10 << 20),
            batch_changes_max: positive("max-batch-size")?.unwrap_or(16),
            encoder_concurrency: encoder_concurrency(dialect, sink_options)?,
            claim_check: claim_check(&options, &payload)?,
            payload,
        })
    }

    pub fn check_delivery(&self, delivery: Delivery) -> Result<()> {
        if self.resolved_messages() && delivery != Delivery::Ordered {
            return Err(Error::invalid("resolved-messages needs ordered delivery, not eager"));
        }
        Ok(())
    }

    /// Refuses messages without a key, for a topic that is compacted.
    pub fn check_compacted(&self, topic: &str) -> Result<()> {
        match &self.payload {
            Payload::Keys(KeySettings { protocol, resolved_messages: true, .. })
                if !protocol.resolved_has_key =>
            {
                Err(Error::invalid(format!(
                    "topic {topic} is compacted, so it takes no resolved-messages in {protocol}: they have no key"
                )))
            }
            _ => Ok(()),
        }
    }

    /// Whether a sink whose own topic is `topic` can carry all of `tables` together.
    pub fn check_tables(&self, topic: &str, tables: &mut Schemas<'_>) -> Result<()> {
        self.rows().map_or(Ok(()), |rows| rows.check_tables(topic, tables))
    }

    /// Whether a feed of keys tells consumers its resolved ts.
    pub fn resolved_messages(&self) -> bool {
        matches!(&self.payload, Payload::Keys(keys) if keys.resolved_messages)
    }

    /// Whether tables have topics of their own.
    pub fn routes_to_topics(&self) -> bool {
        self.rows().is_some_and(|rows| rows.router.topics().next().is_some())
    }

    /// Whether the schema of every table is sent when the feed starts.
    pub(crate) fn bootstraps_all_at_start(&self) -> bool {
        self.rows().and_then(|rows| rows.bootstraps).is_some_and(|it| it.for_all_at_start)
    }

    /// A change that is too large goes by a claim check, or as its key alone.
    pub fn takes_any_size(&self) -> bool {
        self.claim_check.is_some() || self.rows().is_some_and(|rows| rows.sends_keys_only)
    }

    /// Reaches nothing, but reads the files that the storage's URI names.
    pub fn claim_check(&self) -> Result<Option<ClaimCheck>> {
        let Some((uri, layout)) = &self.claim_check else { return Ok(None) };
        Ok(Some(ClaimCheck { store: ClaimStore::open(uri)?, layout: *layout }))
    }

    /// Reaches the claim check's storage and the schema registry, where there are any. A dry run
    /// stores no object, and so leaves the storage untried.
    pub async fn reach(&self, is_dry_run: bool) -> Result<Option<ClaimCheck>> {
        let claim_check = self.claim_check()?;
        if let Some(check) = &claim_check
            && !is_dry_run
        {
            let probed = check.store.storage().probe().await;
            probed.map_err(|error| error.context("the claim-check storage"))?;
        }
        if let Some(registry) = self.rows().and_then(|rows| rows.registry.as_ref()) {
            registry.reach().await?;
        }
        Ok(claim_check)
    }

    fn rows(&self) -> Option<&RowSettings> {
        match &self.payload {
            Payload::Keys(_) => None,
            Payload::Rows(rows) => Some(rows),
        }
    }
}

fn encoder_concurrency(dialect: Dialect, options: &Options) -> Result<usize> {
    const NAME: &str = "encoder-concurrency";
    const COUNT_MAX: i64 = 1024;
    let own = dialect.own_options(options).integer(NAME)?;
    // In `[sink]`, TiCDC takes any number, and its default for one below 1.
    let shared = options.setting::<Option<i64>>("sink.encoder-concurrency")?;
    let shared = shared.filter(|&count| count > 0).map(|count| count.min(COUNT_MAX));
    let given = within(NAME, own.or(shared), 1..=COUNT_MAX)?;
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    Ok(given.unwrap_or(cores.min(32)))
}

fn claim_check(
    options: &codec::Options<'_>,
    payload: &Payload,
) -> Result<Option<(String, Layout)>> {
    if matches!(payload, Payload::Keys(_)) && Compression::read(options)?.is_some() {
        return Err(Error::invalid(
            "large-message-handle-compression concerns only table rows: use compression",
        ));
    }
    let option = options.word("large-message-handle-option");
    let storage = options.text("claim-check-storage-uri");
    let is_value_only = options.is_on("claim-check-raw-value")?;
    let (protocol, claim_keeps_key) = match payload {
        Payload::Keys(keys) => (keys.protocol.name(), keys.protocol.claim_keeps_key),
        Payload::Rows(rows) => (rows.encoder.name(), rows.encoder.capabilities.claim_keeps_key),
    };
    let why = match (option.as_deref(), storage) {
        // A change that is too large then stops the feed, with an error that names the option.
        (None | Some("none"), _) => return Ok(None),
        (Some("claim-check"), None) => "a claim check needs claim-check-storage-uri",
        (Some("claim-check"), Some(_)) if is_value_only && !claim_keeps_key => {
            &format!("claim-check-raw-value does not work with {protocol}")
        }
        (Some("claim-check"), Some(storage)) => {
            let layout = if is_value_only { Layout::ValueOnly } else { Layout::Wrapped };
            return Ok(Some((storage.into(), layout)));
        }
        (Some("handle-key-only"), _) if matches!(payload, Payload::Rows(_)) => return Ok(None),
        (Some("handle-key-only"), _) => {
            "large-message-handle-option=handle-key-only concerns only table rows: use claim-check"
        }
        (Some(_), _) => "large-message-handle-option must be none or claim-check",
    };
    Err(Error::invalid(why))
}
