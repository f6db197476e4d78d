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
    let file = FeedFile::deserialize(&definition.config)
        .map_err(|error| Error::invalid(format!("the feed's config: {error}")))?;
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
