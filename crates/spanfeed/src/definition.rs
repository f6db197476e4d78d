//! What a cluster feed's stored definition means. Secrets that it only names get stand-ins here, so
//! whoever is to reach its sink reveals them first.

use serde::Deserialize;
use spanfeed_cluster::Definition;
use spanfeed_core::{Error, Mode, Pins, Result, Span, Uri};
use spanfeed_schema::Zone;

use crate::args::Selection;
use crate::config::FeedFile;
use crate::identity;
use crate::secrets::with_stand_ins;
use crate::sinks::Scheme;

/// The `opts` that TiKV-CDC acts on, each with the sink that reads it.
const SINK_OPTS: [(&str, Scheme); 2] =
    [("concurrency", Scheme::Tikv), ("max-batch-size", Scheme::Kafka)];

/// Its keys within `range`, and its file.
pub fn selection(definition: &Definition, range: &Span) -> Result<Selection> {
    selection_in(definition, range, None)
}

/// The same, with the `zone` that holds for a table feed that names none.
pub fn selection_in(
    definition: &Definition,
    range: &Span,
    zone: Option<&str>,
) -> Result<Selection> {
    let definition = &with_stand_ins(definition)?;
    let file = if definition.mode == Mode::Table {
        let mut settings = definition.config.clone();
        if let Some(zone) = zone.filter(|_| !names_zone(definition)) {
            settings.insert("time-zone".into(), zone.into());
        }
        crate::tables::file::read(settings)
    } else {
        FeedFile::deserialize(&definition.config).map_err(|error| Error::invalid(error.to_string()))
    };
    let file = file.map_err(|error| error.context("the feed's config"))?;
    // Spans are cut to the prefix already, unless it rules out all of the feed's range.
    let selection =
        Selection::new(definition.mode, definition.keyspace.clone(), &Span::all(), file)?;
    Ok(Selection { span: range.clone(), ..selection })
}

/// Whether its `time-zone` means the same on every node.
pub fn names_zone(definition: &Definition) -> bool {
    let name = definition.config.get("time-zone");
    name.is_some_and(|name| !name.as_str().is_some_and(Zone::is_machines))
}

/// The zone of a feed that names none. Where messages show it, it is that of the first node to ask.
pub async fn default_zone(definition: &Definition, own: &str, pins: &dyn Pins) -> Result<String> {
    // A stored `system` has always meant the machine's zone, whatever the node's own.
    let own = if definition.config.contains_key("time-zone") { "" } else { own };
    let is_shown = definition.mode == Mode::Table
        && Scheme::of(&sink_uri(definition)?.parse()?) == Scheme::Kafka;
    if names_zone(definition) || !is_shown {
        return Ok(own.into());
    }
    identity::pin_zone(pins, &Zone::named(own)?).await
}

/// Its sink's URI, with its secrets. `opts` stand in for parameters that it lacks.
pub fn sink_uri(definition: &Definition) -> Result<String> {
    let definition = &with_stand_ins(definition)?;
    let uri: Uri = definition.sink_uri.parse()?;
    let mut text = definition.sink_uri.trim().to_owned();
    for (name, scheme) in SINK_OPTS.into_iter().filter(|(name, _)| uri.get(name).is_none()) {
        let Some(value) = definition.opts.get(name) else { continue };
        let value: u64 = value
            .trim()
            .parse()
            .map_err(|_| Error::invalid(format!("the option {name} must be a whole number")))?;
        if Scheme::of(&uri) == scheme {
            text = format!("{text}{}{name}={value}", if text.contains('?') { '&' } else { '?' });
        }
    }
    Ok(text)
}
