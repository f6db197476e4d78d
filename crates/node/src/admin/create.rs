//! What a new feed must pass before its sink is asked.

use spanfeed_api::model::FeedRequest;
use spanfeed_api::{Failure, is_valid_id, qualified_id};
use spanfeed_cluster::{Feed, View, new_uuid, tidb};
use spanfeed_core::{Mode, Ts};
use spanfeed_engine::State;
use spanfeed_feed::CopyMode;
use spanfeed_sink::CopyTarget;

use super::handle::{Admin, Result};
use super::plan::{Plan, taken};
use super::request;
use crate::definition;

impl Admin {
    pub async fn plan_create(&self, request: &FeedRequest) -> Result<Plan> {
        if !request.namespace.is_empty() && !is_valid_id(&request.namespace) {
            let why = "bad namespace: use letters and digits, with single hyphens between them";
            return Err(Failure::refused("ErrInvalidNamespace", why));
        }
        if !is_valid_id(&request.changefeed_id) {
            let why = r#"bad changefeed id, please match the pattern "^[a-zA-Z0-9]+(\-[a-zA-Z0-9]+)*$, the length should no more than 128", eg, "simple-changefeed-task""#;
            return Err(Failure::refused("ErrInvalidChangefeedID", why));
        }
        let id = qualified_id(&request.namespace, &request.changefeed_id);
        let now = self.pd().now().await?;
        let mode = request::mode(&request.mode)?.unwrap_or_default();
        let asked_ts = Ts::from_user(request.start_ts)
            .map_err(|why| Failure::parameter(why.context("start_ts")))?;
        asked_ts.refuse_future_start(now).map_err(Failure::parameter)?;
        let start_ts = match (request.copy, asked_ts) {
            (true, Ts::ZERO) => Ts::ZERO,
            (true, _) => return Err(Failure::parameter("a copy has no start_ts")),
            (false, Ts::ZERO) => State::start_at(mode, now),
            (false, ts) => ts,
        };
        let mut definition = request::define(&self.connectors, request, start_ts)?;
        definition::refuse_no_keys(&definition)?;
        let span = definition::keys(&definition)?;
        let target_ts = definition.target_ts.unwrap_or(Ts::MAX);
        let state = if request.copy {
            State::copying(mode, span, now, target_ts)
        } else if request.start_ts == 0 {
            State::starting(span, start_ts)
        } else {
            State::starting_after(mode, span, start_ts)
        };
        let copy = request::copy_mode(&self.connectors, request, &definition)?;
        let view = self.metadata.view().await?;
        if mode == Mode::Table && !definition::names_zone(&definition) {
            definition.config.extend(zone_of(&view).map(|zone| ("time-zone".into(), zone.into())));
        }
        let feed = Feed::new(new_uuid(), definition, state, copy == Some(CopyMode::Replace));
        let spec = request::validate(&self.connectors, &feed)?;
        if view.feed(&id).is_some() {
            return Err(taken(&id));
        }
        tidb::refuse_import(self.pd(), mode).await?;
        spec.selection.warn_of_value_filter();
        Ok(Plan {
            id,
            feed,
            before: None,
            spec,
            copy,
            copy_target: CopyTarget::Other,
            identities: None,
            added_tables: None,
            target_has_data: false,
            unattended: false,
        })
    }
}

/// With no node, the first one to run the feed gives it its zone.
pub fn zone_of(view: &View) -> Option<String> {
    let owner = view.owner().and_then(|id| view.node(id));
    owner.into_iter().chain(view.nodes().map(|(_, node)| node)).find_map(|node| node.zone.clone())
}
