//! What a cluster feed's stored definition means.

use spanfeed_cluster::{Definition, Feed};
use spanfeed_core::key::Format;
use spanfeed_core::{Error, Mode, Result, Span, Uri};
use spanfeed_feed::{FeedSpec, Selection, SpecError, file};
use spanfeed_schema::Zone;
use spanfeed_sink::{Connectors, Options, Properties};

use crate::secrets::with_stand_ins;

/// The feed, validated. Secrets that it only names get stand-ins, so whoever is to reach its sink
/// reveals them first.
pub(crate) fn spec(connectors: &Connectors, feed: &Feed) -> Result<FeedSpec, SpecError> {
    let definition = with_stand_ins(&feed.definition, connectors)?;
    let mut selection = selection(&definition, None)?;
    selection.span = feed.span();
    selection.skip_ddl(&feed.skip_ddl_ts);
    let uri = sink_uri(connectors, &definition)?;
    FeedSpec::new(connectors, selection, uri, Some(definition.delivery))
}

/// What a definition says without being validated, since an update may be about to correct it.
/// `zone` holds for a feed of tables that names none. It fails if the target cannot be named.
pub(crate) fn outline(
    connectors: &Connectors,
    definition: &Definition,
    zone: Option<&str>,
) -> Result<(Selection, Properties)> {
    let definition = with_stand_ins(definition, connectors)?;
    let selection = selection(&definition, zone)?;
    let options = selection.sink_options(definition.sink_uri.parse()?);
    let properties = connectors.find(&options.uri)?.properties(&options);
    properties.target.as_ref().map_err(Error::clone)?;
    Ok((selection, properties))
}

/// What a sink's URI alone says.
pub(crate) fn properties(connectors: &Connectors, uri: &Uri, mode: Mode) -> Result<Properties> {
    Ok(connectors.find(uri)?.properties(&Options::new(uri.clone(), mode)))
}

/// The keys that a feed reads: its range, less what its prefix rules out.
pub fn keys(definition: &Definition) -> Result<Span> {
    let range = range(&definition.format, &definition.start_key, &definition.end_key)?;
    let selection = selection(definition, None)?;
    if definition.mode == Mode::Table {
        return Ok(Selection::new(Mode::Table, None, &range, selection.file)?.span);
    }
    // TiKV-CDC runs a feed whose prefix rules out all of its range, so one may have been imported.
    Ok(selection.filter.narrow(&range).unwrap_or(range))
}

/// Refuses a prefix that rules out all of the range. The feed would look healthy, and deliver nothing.
pub(crate) fn refuse_no_keys(definition: &Definition) -> Result<()> {
    let range = range(&definition.format, &definition.start_key, &definition.end_key)?;
    selection(definition, None)?.filter.narrow(&range)?;
    Ok(())
}

/// The refusals begin as TiKV-CDC's do.
pub fn range(format: &str, start: &str, end: &str) -> Result<Span> {
    let name = match format.trim() {
        "" => "hex".into(),
        name => name.to_ascii_lowercase(),
    };
    let decode = |key: &str| match &*name {
        "hex" => Format::Hex.decode(key.as_bytes()),
        "raw" => Format::Raw.decode(key.as_bytes()),
        "escaped" => Format::Escaped.decode(key.as_bytes()),
        _ => Err(Error::invalid("the format must be hex, raw or escaped")),
    };
    let refuse = |why| {
        Error::invalid(format!(
            "Invalid key format, start:{start}, end:{end}, format:{name}. Err: {why}"
        ))
    };
    let span = Span::new(decode(start).map_err(refuse)?, decode(end).map_err(refuse)?);
    if span.is_empty() {
        return Err(Error::invalid(format!("start {start} is larger or equal to end {end}")));
    }
    Ok(span)
}

/// Whether its `time-zone` means the same on every node.
pub(crate) fn names_zone(definition: &Definition) -> bool {
    let name = definition.config.get("time-zone");
    name.is_some_and(|name| !name.as_str().is_some_and(Zone::is_machines))
}

/// Its file, and its keys whatever its range.
fn selection(definition: &Definition, zone: Option<&str>) -> Result<Selection> {
    let zone = if names_zone(definition) { None } else { zone };
    let file = file::from_json(definition.mode, definition.config.clone(), zone);
    let file = file.map_err(|error| error.context("the feed's config"))?;
    Selection::new(definition.mode, definition.keyspace.clone(), &Span::all(), file)
}

/// Its sink's URI, in which `opts` stand in for parameters that it lacks.
fn sink_uri(connectors: &Connectors, definition: &Definition) -> Result<Uri> {
    let uri: Uri = definition.sink_uri.parse()?;
    let mut text = definition.sink_uri.trim().to_owned();
    for &name in properties(connectors, &uri, definition.mode)?.opts {
        if let Some(value) = definition.opts.get(name)
            && uri.get(name).is_none()
        {
            let refuse = |_| Error::invalid(format!("the option {name} must be a whole number"));
            let value: u64 = value.trim().parse().map_err(refuse)?;
            let separator = if text.contains('?') { '&' } else { '?' };
            text = format!("{text}{separator}{name}={value}");
        }
    }
    text.parse()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_is_hex_unless_it_says_otherwise_and_is_never_empty() {
        assert_eq!(range(" ", "61", ""), Ok(Span::new("a", "")));
        assert_eq!(range("RAW", "a", "b"), Ok(Span::new("a", "b")));
        assert!(range("raw", "b", "b").is_err());
        assert!(range("octal", "", "").is_err());
    }
}
