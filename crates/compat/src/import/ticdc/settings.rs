//! A changefeed's settings, respelled so that its feed does what TiCDC did. Each change gets a note.

use serde_json::{Map, Value};
use spanfeed_core::{Mode, Uri};
use spanfeed_feed::file::expand_rule_files;
use spanfeed_feed::file::json::lower_names;
use spanfeed_node::admin::Result;
use spanfeed_sink::{Connectors, Delivery, Options, TargetKind};

/// Changes `config`, and returns the sink's URI.
pub fn respell(
    connectors: &Connectors,
    sink_uri: &str,
    config: &mut Map<String, Value>,
    notes: &mut Vec<String>,
) -> Result<String> {
    *config = lower_names(std::mem::take(config));
    expand_rule_files(config)?;
    // Its target has none of the rows of such tables, whatever this said there.
    config.insert("ignore-ineligible-table".into(), true.into());

    let uri: Uri = sink_uri.parse()?;
    let connector = connectors.find(&uri)?;
    let kind = connector.properties(&Options::new(uri.clone(), Mode::Table)).kind;
    if kind == TargetKind::Database
        && let Some(Value::Object(sink)) = config.get_mut("sink")
        && sink.remove("column-selectors").is_some_and(|list| list != Value::Array(Vec::new()))
    {
        notes.push("sink.column-selectors is left out: TiCDC wrote every column here".into());
    }

    let options = Options { file: config.clone().into(), ..Options::new(uri, Mode::Table) };
    connector.validate(&options, Delivery::Ordered)?;
    let ignored = options.uri.unknown();
    for name in &ignored {
        notes.push(format!("the sink's parameter {name} is left out: TiCDC ignored it"));
    }
    Ok(without_parameters(sink_uri, &ignored))
}

fn without_parameters(uri: &str, names: &[&str]) -> String {
    let Some((place, query)) = uri.split_once('?') else { return uri.into() };
    let is_kept = |pair: &&str| {
        let name = pair.split('=').next().unwrap_or_default().trim();
        !names.iter().any(|ignored| ignored.eq_ignore_ascii_case(name))
    };
    match Vec::from_iter(query.split('&').filter(is_kept)).join("&") {
        kept if kept.is_empty() => place.into(),
        kept => format!("{place}?{kept}"),
    }
}
