//! From the fields of a request to a feed's definition.

use serde::de::DeserializeOwned;
use serde_json::Map;
use spanfeed_api::Failure;
use spanfeed_api::model::FeedRequest;
use spanfeed_cluster::{Definition, Feed};
use spanfeed_core::{Mode, Ts, Uri};
use spanfeed_feed::file::DEPTH_MAX;
use spanfeed_feed::file::json::{is_within, lower_names, merge};
use spanfeed_feed::{CopyMode, FeedSpec, SpecError, database_schemes};
use spanfeed_schema::Zone;
use spanfeed_sink::{Connectors, Properties, TargetKind};

use super::handle::Result;
use crate::{definition, secrets, version};

/// The definition of a new feed that starts at `start_ts`.
pub fn define(connectors: &Connectors, request: &FeedRequest, start_ts: Ts) -> Result<Definition> {
    let mode = mode(&request.mode)?.unwrap_or_default();
    let sink = sink_properties(connectors, &request.sink_uri, mode)?;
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
        // Whether it has a redo log is known once the request is laid over this.
        delivery: sink.default_delivery(mode, false),
        rate: None,
        spreads: true,
        sort_engine: "unified".into(),
        opts: Default::default(),
        config: Map::new(),
    };
    overlay(connectors, &mut definition, request)?;
    Ok(definition)
}

/// Changes the settings that `request` gives, and no others.
pub fn overlay(
    connectors: &Connectors,
    definition: &mut Definition,
    request: &FeedRequest,
) -> Result<()> {
    Zone::named(&request.timezone).map_err(Failure::parameter)?;
    let sink_uri = request.sink_uri.trim();
    // A client may send back what it was shown.
    if !sink_uri.is_empty() && sink_uri != Uri::mask(&definition.sink_uri) {
        let old = sink_properties(connectors, &definition.sink_uri, definition.mode)?;
        let new = sink_properties(connectors, &request.sink_uri, definition.mode)?;
        if definition.delivery == old.default_delivery(definition.mode, false) {
            definition.delivery = new.default_delivery(definition.mode, false);
        }
        definition.sink_uri = sink_uri.into();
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

    overlay_file(definition, request)?;
    let (selection, sink) = definition::outline(connectors, definition, None)?;
    definition.spreads = !sink.needs_single_span;
    let has_log = sink.kind == TargetKind::RedoLog
        || selection.file.consistent.settings(&definition.sink_uri.parse()?)?.is_some();
    if has_log && given(&request.delivery).is_none() {
        definition.delivery = sink.default_delivery(definition.mode, has_log);
    }
    Ok(())
}

fn overlay_file(definition: &mut Definition, request: &FeedRequest) -> Result<()> {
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
        let mut layer = lower_names(layer);
        secrets::drop_masked(&mut layer, &definition.config);
        merge(&mut definition.config, layer);
    }
    if definition.mode == Mode::Table {
        if !Zone::is_machines(&request.timezone) {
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
    Ok(())
}

/// The feed as it would run, or why it is refused, under TiKV-CDC's code for that.
pub fn validate(connectors: &Connectors, feed: &Feed) -> Result<FeedSpec> {
    match definition::spec(connectors, feed) {
        Ok(spec) => Ok(spec),
        Err(SpecError::Settings(error)) => Err(error.into()),
        Err(SpecError::Sink { code, error }) => Err(Failure::refused(code, error)),
        Err(SpecError::Mode(error)) if feed.definition.mode == Mode::Table => {
            Err(invalid_sink_uri(error))
        }
        // To a feed of keys, a sink of tables is as unknown as it is to TiKV-CDC.
        Err(SpecError::Mode(_) | SpecError::Scheme(_)) => {
            Err(unsupported(&feed.definition.sink_uri.parse()?))
        }
    }
}

pub fn copy_mode(
    connectors: &Connectors,
    request: &FeedRequest,
    definition: &Definition,
) -> Result<Option<CopyMode>> {
    match given(&request.existing).as_deref() {
        None => Ok(request.copy.then_some(CopyMode::Refuse)),
        Some(_) if !request.copy => Err(Failure::parameter("existing needs copy")),
        Some("keep") => Ok(Some(CopyMode::Keep)),
        Some("replace") => {
            let sink = sink_properties(connectors, &definition.sink_uri, definition.mode)?;
            if sink.kind != TargetKind::Database || definition.mode == Mode::Table {
                let schemes = database_schemes(connectors, Mode::Raw);
                return Err(Failure::parameter(format!("existing replace needs a {schemes} sink")));
            }
            Ok(Some(CopyMode::Replace))
        }
        Some(_) => Err(Failure::parameter("existing must be keep or replace")),
    }
}

/// Refuses what is no URI of a sink that we have.
fn sink_properties(connectors: &Connectors, text: &str, mode: Mode) -> Result<Properties> {
    if text.trim().is_empty() {
        return Err(invalid_sink_uri("sink uri invalid: a changefeed needs a sink-uri"));
    }
    let uri: Uri =
        text.parse().map_err(|error| invalid_sink_uri(format!("sink uri invalid: {error}")))?;
    definition::properties(connectors, &uri, mode).map_err(|_| unsupported(&uri))
}

fn unsupported(uri: &Uri) -> Failure {
    invalid_sink_uri(format!("the sink scheme ({}) is not supported", uri.scheme()))
}

fn invalid_sink_uri(why: impl std::fmt::Display) -> Failure {
    Failure::refused("ErrSinkURIInvalid", why)
}

pub fn mode(name: &str) -> Result<Option<Mode>> {
    choice("mode", name, "raw, txn or table")
}

/// `None` for the default one.
pub fn keyspace(name: &str) -> Option<String> {
    Some(name.trim()).filter(|name| !["", "DEFAULT"].contains(name)).map(str::to_owned)
}

/// A word in lower case.
fn given(text: &str) -> Option<String> {
    Some(text.trim().to_ascii_lowercase()).filter(|word| !word.is_empty())
}

fn choice<T: DeserializeOwned>(name: &str, text: &str, choices: &str) -> Result<Option<T>> {
    let chosen = given(text).map(|word| serde_json::from_value(word.into())).transpose();
    chosen.map_err(|_| Failure::parameter(format!("{name} must be {choices}")))
}
