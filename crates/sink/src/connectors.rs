//! The sinks that a program has, and what is asked of the options of all of them.

use std::sync::Arc;

use spanfeed_core::{Result, Uri};

use crate::connector::{Connector, Guarantees};
use crate::options::Options;
use crate::topic::TopicReader;
use crate::writer::Delivery;

#[derive(Clone)]
pub struct Connectors(Arc<[Arc<dyn Connector>]>);

impl Connectors {
    pub fn new(connectors: Vec<Arc<dyn Connector>>) -> Self {
        Self(connectors.into())
    }

    #[must_use]
    pub fn with(&self, connector: Arc<dyn Connector>) -> Self {
        Self(self.iter().cloned().chain([connector]).collect())
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<dyn Connector>> {
        self.0.iter()
    }

    pub fn find(&self, uri: &Uri) -> Result<Arc<dyn Connector>> {
        let scheme = uri.scheme();
        if let Some(connector) = self.iter().find(|it| it.schemes().contains(&scheme)) {
            return Ok(connector.clone());
        }
        let usual = Vec::from_iter(self.iter().filter_map(|it| it.schemes().first().copied()));
        let choices = match usual.split_last() {
            Some((last, others @ [_, ..])) => format!("{} or {last}", others.join(", ")),
            _ => usual.concat(),
        };
        Err(uri.error(format_args!("the sink scheme ({scheme}) is not supported; use {choices}")))
    }

    pub fn find_topic_reader(&self, uri: &Uri) -> Result<&dyn TopicReader> {
        let mut choices = Vec::new();
        for connector in self.iter() {
            let Some(reader) = connector.topic_reader() else { continue };
            if connector.schemes().contains(&uri.scheme()) {
                return Ok(reader);
            }
            choices.extend(connector.schemes().first().map(|scheme| format!("{scheme}://")));
        }
        Err(uri.error(format_args!("it must start with {}", choices.join(" or "))))
    }
}

/// A parameter that the sink does not read is refused: a misspelt `keyspace` would write into another.
pub fn validate(
    connector: &dyn Connector,
    options: &Options,
    delivery: Delivery,
) -> Result<Guarantees> {
    let uri = &options.uri;
    let (_, password) = uri.login();
    if password.starts_with("{secret:") {
        return Err(uri.error("only a cluster's feed can name a secret; keep this URI in an @FILE"));
    }
    let guarantees = connector.validate(options, delivery)?;
    uri.refuse_unknown()?;
    Ok(guarantees)
}
