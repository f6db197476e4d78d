//! Schema registries, for Avro.

mod confluent;
mod glue;
mod http;

use std::fmt::Display;
use std::time::Duration;

use spanfeed_codec::Options;
use spanfeed_core::{Backoff, Error, Result, retry};

use self::confluent::Confluent;
use self::glue::Glue;

const BACKOFF: Backoff = Backoff::from_millis(100, 30_000);

pub enum Registry {
    Confluent(Confluent),
    Glue(Box<Glue>),
}

impl Registry {
    /// For a `protocol` that needs one. Reaches nothing.
    pub fn read(options: &Options<'_>, protocol: &str) -> Result<Self> {
        let allows_cleartext = options.is_on("allow-cleartext-secrets")?;
        match (options.text("schema-registry"), Glue::read(options, allows_cleartext)?) {
            (Some(url), None) => Confluent::new(url, allows_cleartext).map(Self::Confluent),
            (None, Some(glue)) => Ok(Self::Glue(Box::new(glue))),
            _ => Err(Error::invalid(format!(
                "protocol {protocol} needs schema-registry or glue-schema-registry-config, and not both"
            ))),
        }
    }

    pub async fn reach(&self) -> Result<()> {
        match self {
            Self::Confluent(registry) => registry.reach().await,
            Self::Glue(registry) => registry.reach().await,
        }
    }

    /// The headers that name a table's key schema and value schema. It waits for a registry that is away.
    pub async fn register_table(
        &self,
        stem: &str,
        [key, value]: &[String; 2],
    ) -> Result<[Vec<u8>; 2]> {
        let key_header = self.register(&format!("{stem}-key"), key).await?;
        let value_header = self.register(&format!("{stem}-value"), value).await?;
        Ok([key_header, value_header])
    }

    async fn register(&self, subject: &str, schema: &str) -> Result<Vec<u8>> {
        let attempt = || async {
            match self {
                Self::Confluent(registry) => registry.register(subject, schema).await,
                Self::Glue(registry) => registry.register(subject, schema).await,
            }
        };
        let warn = |error: &Error| tracing::warn!(%error, "trying again");
        retry(BACKOFF, Duration::MAX, attempt, warn).await
    }
}

/// What the subjects of a topic's keys and values begin with.
pub fn subject_stem(topic: &str) -> String {
    topic.replace('.', "_")
}

/// A registry takes each schema of a subject for the next version of one table.
pub fn shared_subject(stem: &str, first: impl Display, second: impl Display) -> Error {
    Error::invalid(format!(
        "tables {first} and {second} would share the Avro subject {stem}-value; give each a topic of \
         its own in sink.dispatchers, as with topic = \"{{schema}}_{{table}}\""
    ))
}
