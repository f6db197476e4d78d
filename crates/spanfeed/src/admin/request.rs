//! From the fields of a request to a feed's definition.

use serde::de::DeserializeOwned;
use serde_json::Map;
use spanfeed_api::Failure;
use spanfeed_api::shapes::FeedRequest;
use spanfeed_cluster::Definition;
use spanfeed_core::key::Format;
use spanfeed_core::{Error, Mode, Span, Ts};
use spanfeed_sink::Delivery;

use super::{Result, sink};
use crate::config::DEPTH_MAX;
use crate::config::stored::{is_within, lower_names, merge};
use crate::sinks::Scheme;
use crate::{definition, version};

/// The definition of a new feed that starts at `start_ts`.
pub fn define(request: &FeedRequest, start_ts: Ts) -> Result<Definition> {
    let mode = mode(&request.mode)?.unwrap_or_default();
    let mut definition = Definition {
        sink_uri: request.sink_uri.trim().into(),
        created: jiff::Zoned::now().strftime("%FT%T%.f%:z").to_string().replace("+00:00", "Z"),
        creator_version: version::RELEASE.into(),
        mode,
        keyspace: keyspace(&request.keyspace),
        format: given(&request.format).unwrap_or_else(|| "hex".into()),
        start_key: request.start_key.clone(),
        end_key: request.end_key.clone(),
        start_ts,
        target_ts: None,
        delivery: Scheme::of(&sink::parse(&request.sink_uri)?).default_delivery(mode),
        rate: None,
        spreads: true,
        sort_engine: "unified".into(),
        opts: Default::default(),
        config: Map::new(),
    };
    overlay(&mut definition, request)?;
    Ok(definition)
}

/// Changes the settings that `request` gives, and no others.
pub fn overlay(definition: &mut Definition, request: &FeedRequest) -> Result<()> {
    spanfeed_schema::Zone::named(&request.timezone).map_err(Failure::parameter)?;
    if !request.sink_uri.trim().is_empty() {
        let (old, new) = (sink::parse(&definition.sink_uri)?, sink::parse(&request.sink_uri)?);
        if definition.delivery == Scheme::of(&old).default_delivery(definition.mode) {
            definition.delivery = Scheme::of(&new).default_delivery(definition.mode);
        }
        definition.spreads = sink::spreads(&new, definition.mode)?;
        definition.sink_uri = request.sink_uri.trim().into();
    }
    if let Some(delivery) = choice("delivery", &request.delivery, "eager or ordered")? {
        definition.delivery = delivery;
    }
    match Ts::from_user(request.target_ts)
        .map_err(|why| Failure::parameter(why.context("target_ts")))?
    {
        Ts::ZERO => {}
        Ts::MAX => definition.target_ts = None,
        ts if ts > definition.start_ts => definition.target_ts = Some(ts),
        ts => {
            let start_ts = definition.start_ts;
            let why = format!(
                "fail to create changefeed because target-ts {ts} is earlier than start-ts {start_ts}"
            );
            return Err(Failure::refused("ErrTargetTsBeforeStartTs", why));
        }
    }
    if let Some(rate) = given(&request.rate_limit) {
        let rate = (rate != "none").then(|| rate.parse()).transpose();
        definition.rate = rate.map_err(Failure::parameter)?;
    }
    match given(&request.sort_engine).as_deref() {
        None => {}
        Some("unified" | "file") => definition.sort_engine = "unified".into(),
        Some("memory") => definition.sort_engine = "memory".into(),
        Some(other) => {
            let why = format!("invalid sort engine ({other}): use unified or memory");
            return Err(Failure::refused("ErrIllegalSorterParameter", why));
        }
    }
    definition.opts.extend(request.opts.clone());

    let filter = &request.filter;
    let filter = serde_json::json!({
        "key-prefix": filter.key_prefix,
        "key-pattern": filter.key_pattern,
        "value-pattern": filter.value_pattern,
        "on-mismatch": filter.on_mismatch.as_deref().and_then(given),
    });
    let tables = [("sink".into(), request.sink_config.clone().into()), ("filter".into(), filter)];
    let zone = definition.config.get("time-zone").cloned();
    for layer in [request.config.clone().unwrap_or_default(), Map::from_iter(tables)] {
        merge(&mut definition.config, lower_names(layer));
    }
    if definition.mode == Mode::Table {
        if !spanfeed_schema::Zone::is_machines(&request.timezone) {
            definition.config.insert("time-zone".into(), request.timezone.trim().into());
        }
        if !definition::names_zone(definition) {
            definition.config.remove("time-zone");
            definition.config.extend(zone.map(|zone| ("time-zone".into(), zone)));
        }
    }
    if !definition.config.values().all(|value| is_within(value, DEPTH_MAX)) {
        return Err(Failure::parameter(format!("config is nested more than {DEPTH_MAX} deep")));
    }
    let file = definition::selection(definition, &Span::all())?.file;
    let has_log =
        file.consistent.settings(&sink::parse(&definition.sink_uri)?, definition.mode)?.is_some();
    if has_log && given(&request.delivery).is_none() {
        definition.delivery = Delivery::Ordered;
    }
    Ok(())
}

/// The keys that a feed reads: its range, less what its prefix rules out.
pub fn keys(definition: &Definition) -> Result<Span> {
    let range = range(&definition.format, &definition.start_key, &definition.end_key)?;
    if definition.mode == Mode::Table {
        let file = definition::selection(definition, &range)?.file;
        return Ok(crate::args::Selection::new(Mode::Table, None, &range, file)?.span);
    }
    // TiKV-CDC runs a feed whose prefix rules out all of its range, so one may have been imported.
    Ok(definition::selection(definition, &range)?.filter.narrow(&range).unwrap_or(range))
}

/// Refuses a prefix that rules out all of the range. The feed would look healthy, and deliver nothing.
pub fn refuse_no_keys(definition: &Definition) -> Result<()> {
    let range = range(&definition.format, &definition.start_key, &definition.end_key)?;
    definition::selection(definition, &range)?.filter.narrow(&range)?;
    Ok(())
}

/// The refusals begin as TiKV-CDC's do.
pub fn range(format: &str, start: &str, end: &str) -> Result<Span> {
    let name = given(format).unwrap_or_else(|| "hex".into());
    let decode = |key: &str| match &*name {
        "hex" => Format::Hex.decode(key.as_bytes()),
        "raw" => Format::Raw.decode(key.as_bytes()),
        "escaped" => Format::Escaped.decode(key.as_bytes()),
        _ => Err(Error::invalid("the format must be hex, raw or escaped")),
    };
    let span =
        decode(start).and_then(|start| Ok(Span::new(start, decode(end)?))).map_err(|why| {
            Error::invalid(format!(
                "Invalid key format, start:{start}, end:{end}, format:{name}. Err: {why}"
            ))
        })?;
    if span.is_empty() {
        return Err(Error::invalid(format!("start {start} is larger or equal to end {end}")).into());
    }
    Ok(span)
}

pub fn mode(name: &str) -> Result<Option<Mode>> {
    choice("mode", name, "raw, txn or table")
}

/// `None` for the default one.
pub fn keyspace(name: &str) -> Option<String> {
    Some(name.trim()).filter(|name| !["", "DEFAULT"].contains(name)).map(str::to_owned)
}

/// A word in lower case.
pub fn given(text: &str) -> Option<String> {
    Some(text.trim().to_ascii_lowercase()).filter(|word| !word.is_empty())
}

fn choice<T: DeserializeOwned>(name: &str, text: &str, choices: &str) -> Result<Option<T>> {
    let chosen = given(text).map(|word| serde_json::from_value(word.into())).transpose();
    chosen.map_err(|_| Failure::parameter(format!("{name} must be {choices}")))
}
