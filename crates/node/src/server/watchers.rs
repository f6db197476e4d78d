//! The subscriptions behind `/api/v1/watch`. Each is its own, so that none can hold up a feed.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt};
use serde_json::{Map, json};
use spanfeed_api::model::WatchRequest;
use spanfeed_api::{Failure, WatchEvent, WatchStream};
use spanfeed_capture::{Tap, TapEvent};
use spanfeed_core::{Mode, Ts};
use spanfeed_engine::{PipelineConfig, State};
use spanfeed_feed::Selection;
use spanfeed_feed::file::{FeedFile, from_json};
use spanfeed_schema::Zone;
use spanfeed_sink::Delivery;
use spanfeed_tikv::Pd;

use super::shares::{Shares, WATCHERS_MAX};
use crate::admin::request::{keyspace, mode};
use crate::definition;

pub struct Watchers(pub(super) Arc<Shares>);

impl Watchers {
    pub async fn open(&self, pd: Pd, request: WatchRequest) -> Result<WatchStream, Failure> {
        let full =
            || Failure::too_many(format_args!("this node has {WATCHERS_MAX} watchers already"));
        let seat = self.0.seat().ok_or_else(full)?;
        let mode = mode(&request.mode)?.unwrap_or_default();
        let range = definition::range(&request.format, &request.start_key, &request.end_key)?;
        let file = feed_file(mode, &request)?;
        let selection = Selection::new(mode, keyspace(&request.keyspace), &range, file)?;
        let tables = selection.tables()?;
        let zone = tables.as_ref().map(|it| it.selection.zone.clone()).unwrap_or_default();

        let source = selection.open_source(pd).await?;
        let now = source.client.pd().now().await?;
        let start_ts = match request.start_ts {
            0 => State::start_at(mode, now),
            ts => Ts::from_user(ts)?,
        };
        start_ts.refuse_future_start(now)?;
        let config = PipelineConfig {
            tables,
            ..PipelineConfig::new(selection.filter, Delivery::Ordered, seat.spill.clone())
        };
        let state = State::starting(selection.span, start_ts);
        let tap = Tap::open(source, config, state, seat.memory_bytes, seat).await?;
        let events = tap.into_stream(start_ts).map_ok(move |event| watch_event(event, &zone));
        Ok(events.err_into().boxed())
    }
}

/// The settings that `spanfeed watch` would take from `--config`.
fn feed_file(mode: Mode, request: &WatchRequest) -> Result<FeedFile, Failure> {
    let mut file = FeedFile::default();
    if mode == Mode::Table {
        let settings = Map::from_iter([("filter".into(), json!({"rules": request.rule}))]);
        let zone = if request.timezone.trim().is_empty() { "UTC" } else { &request.timezone };
        if Zone::is_machines(zone) {
            return Err(Failure::parameter(
                "timezone must name a zone, since nodes may differ in theirs",
            ));
        }
        file = from_json(mode, settings, Some(zone))?;
    } else if !request.rule.is_empty() || !request.timezone.is_empty() {
        return Err(Failure::parameter("rule and timezone need mode=table"));
    }
    file.filter.key_prefix.clone_from(&request.prefix);
    Ok(file)
}

fn watch_event(event: TapEvent, zone: &Zone) -> WatchEvent {
    match event {
        TapEvent::Changes(changes) => WatchEvent::Changes(changes),
        TapEvent::Table(event) => WatchEvent::Table(event, zone.clone()),
        TapEvent::Resolved(ts) => WatchEvent::Resolved(ts),
    }
}
