//! What a cluster feed's stored definition means.

use serde::Deserialize;
use spanfeed_cluster::Definition;
use spanfeed_core::{Error, Result, Span, Uri};

use crate::args::Selection;
use crate::config::FeedFile;

/// The `opts` that TiKV-CDC acts on.
const SINK_OPTS: [&str; 2] = ["concurrency", "max-batch-size"];

/// Its keys within `range`, and its file.
pub fn selection(definition: &Definition, range: &Span) -> Result<Selection> {
    selection_in(definition, range, "")
}

/// The same on a node, whose `zone` holds for a table feed that names none.
pub fn selection_in(definition: &Definition, range: &Span, zone: &str) -> Result<Selection> {
    let file = if definition.mode == spanfeed_core::Mode::Table {
        let mut settings = definition.config.clone();
        settings.entry("time-zone").or_insert_with(|| zone.into());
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

/// Its sink's URI, with its secrets. `opts` stand in for parameters that it lacks.
pub fn sink_uri(definition: &Definition) -> Result<String> {
    let uri: Uri = definition.sink_uri.parse()?;
    let mut text = definition.sink_uri.trim().to_owned();
    for name in SINK_OPTS.into_iter().filter(|name| uri.get(name).is_none()) {
        let Some(value) = definition.opts.get(name) else { continue };
        let value: u64 = value
            .trim()
            .parse()
            .map_err(|_| Error::invalid(format!("the option {name} must be a whole number")))?;
        text = format!("{text}{}{name}={value}", if text.contains('?') { '&' } else { '?' });
    }
    Ok(text)
}
