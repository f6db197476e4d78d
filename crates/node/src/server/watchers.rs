//! The subscriptions behind `/api/v1/watch`. Each is its own, so that none can hold up a feed.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt};
use spanfeed_api::model::WatchRequest;
use spanfeed_api::{Failure, WatchEvent, WatchStream};
use spanfeed_capture::{Tap, TapEvent};
use spanfeed_core::{Mode, Ts};
use spanfeed_engine::{PipelineConfig, State};
use spanfeed_feed::Selection;
use spanfeed_feed::file::FeedFile;
use spanfeed_sink::Delivery;
use spanfeed_tikv::Pd;

use super::shares::{Shares, WATCHERS_MAX};
use crate::admin::request::{keyspace, mode};
use crate::definition;

pub struct Watchers(pub(super) Arc<Shares>);

impl Watchers {
    pub async fn open(&self, pd: Pd, request: WatchRequest) -> Result<WatchStream, Failure> {
        let mode = mode(&request.mode)?.unwrap_or_default();
        if mode == Mode::Table {
            return Err(Failure::parameter(
                "mode must be raw or txn; `spanfeed watch` prints tables",
            ));
        }
        let range = definition::range(&request.format, &request.start_key, &request.end_key)?;
        let mut file = FeedFile::default();
        file.filter.key_prefix = request.prefix;
        let selection = Selection::new(mode, keyspace(&request.keyspace), &range, file)?;
        let full =
            || Failure::too_many(format_args!("this node has {WATCHERS_MAX} watchers already"));
        let seat = self.0.seat().ok_or_else(full)?;

        let source = selection.open_source(pd).await?;
        let now = source.client.pd().now().await?;
        let start_ts = match request.start_ts {
            0 => State::start_at(mode, now),
            ts => Ts::from_user(ts)?,
        };
        start_ts.refuse_future_start(now)?;
        let config = PipelineConfig::new(selection.filter, Delivery::Ordered, seat.spill.clone());
        let state = State::starting(selection.span, start_ts);
        let tap = Tap::open(source, config, state, seat.memory_bytes, seat).await?;
        Ok(tap.into_stream(start_ts).map_ok(watch_event).err_into().boxed())
    }
}

fn watch_event(event: TapEvent) -> WatchEvent {
    match event {
        TapEvent::Changes(changes) => WatchEvent::Changes(changes),
        TapEvent::Table(_) => unreachable!("the API watches only keys"),
        TapEvent::Resolved(ts) => WatchEvent::Resolved(ts),
    }
}
