//! Creating and updating a feed: plan, probe, store. Only the last step leaves anything in etcd or PD.

use spanfeed_api::shapes::FeedRequest;
use spanfeed_api::{Failure, is_valid_id};
use spanfeed_cluster::{Definition, Feed, View, new_uuid, tidb};
use spanfeed_core::identity::Identity;
use spanfeed_core::{Mode, Ts};
use spanfeed_engine::State;

use super::{Admin, Result, Sink, continuity, request};
use crate::secrets::redact;
use crate::sinks::Scheme;
use crate::{definition, gaps, launch};

pub const UNCHANGED: &str = "changefeed config is the same with the old one, do nothing";

/// A request that has passed every check that needs no sink.
pub struct Plan {
    pub id: String,
    /// As it will be.
    pub feed: Feed,
    /// For an update, the feed as it was read.
    pub before: Option<Feed>,
    pub(super) sink: Sink,
    pub(super) copy: Option<CopyMode>,
    /// For an update that must leave no gap, the feed's identity so far and from now on.
    pub(super) identities: Option<[Identity; 2]>,
    pub(super) target_has_data: bool,
    /// No node was there to run it.
    pub(super) unattended: bool,
}

/// What a copy does with the keys or rows that its target has.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum CopyMode {
    Refuse,
    Keep,
    Replace,
}

impl CopyMode {
    pub(super) fn asked_by(request: &FeedRequest, definition: &Definition) -> Result<Option<Self>> {
        let is_tikv = Scheme::of(&definition.sink_uri.parse()?) == Scheme::Tikv;
        match request::given(&request.existing).as_deref() {
            None => Ok(request.copy.then_some(Self::Refuse)),
            Some(_) if !request.copy => Err(Failure::parameter("existing needs copy")),
            Some("keep") => Ok(Some(Self::Keep)),
            Some("replace") if is_tikv => Ok(Some(Self::Replace)),
            Some("replace") => Err(Failure::parameter("existing replace needs a tikv:// sink")),
            Some(_) => Err(Failure::parameter("existing must be keep or replace")),
        }
    }
}

impl Admin {
    pub async fn plan_create(&self, request: &FeedRequest) -> Result<Plan> {
        let id = request.changefeed_id.clone();
        if !is_valid_id(&id) {
            let why = r#"bad changefeed id, please match the pattern "^[a-zA-Z0-9]+(\-[a-zA-Z0-9]+)*$, the length should no more than 128", eg, "simple-changefeed-task""#;
            return Err(Failure::refused("ErrInvalidChangefeedID", why));
        }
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
        let mut definition = request::define(request, start_ts)?;
        request::refuse_no_keys(&definition)?;
        let span = request::keys(&definition)?;
        let target_ts = definition.target_ts.unwrap_or(Ts::MAX);
        let state = if request.copy {
            State::copying(mode, span, now, target_ts)
        } else if request.start_ts == 0 {
            State::starting(span, start_ts)
        } else {
            State::starting_after(mode, span, start_ts)
        };
        let copy = CopyMode::asked_by(request, &definition)?;
        let view = self.metadata.view().await?;
        if mode == Mode::Table && !definition::names_zone(&definition) {
            definition.config.extend(zone_of(&view).map(|zone| ("time-zone".into(), zone.into())));
        }
        let feed = Feed::new(new_uuid(), definition, state, copy == Some(CopyMode::Replace));
        let sink = Sink::of(&feed)?;
        if view.feed(&id).is_some() {
            return Err(taken(&id));
        }
        tidb::refuse_import(self.pd(), mode).await?;
        launch::warn_of_value_filter(&sink.selection);
        Ok(Plan {
            id,
            feed,
            before: None,
            sink,
            copy,
            identities: None,
            target_has_data: false,
            unattended: false,
        })
    }

    pub async fn probe(&self, plan: &Plan) -> Result<()> {
        let feed = self.secrets.reveal(&plan.feed)?;
        let probe = async {
            let mut sink = Sink::of(&feed)?;
            if plan.copy.is_some() && plan.before.is_some() {
                sink.from = self.pd().now().await?;
            }
            if plan.identities.is_some() {
                sink.context.pins = self.metadata.pins(&plan.id, &feed);
            }
            sink.probe(self.pd(), plan.needs_empty_target(), plan.identities.as_ref()).await
        };
        let position = probe.await.map_err(|failure| failure.reword(redact))?;
        let old_target = plan.before.as_ref().and_then(|before| before.definition.target_ts);
        gaps::refuse_later_target(old_target, plan.feed.target_ts(), position.as_ref())?;
        Ok(gaps::refuse_later_start(plan.feed.definition.start_ts, position.as_ref())?)
    }

    /// An update holds only if nobody has changed the settings since they were read.
    pub async fn store(&self, plan: &Plan) -> Result<()> {
        let Some(before) = &plan.before else {
            let created = self.metadata.create(&plan.id, &plan.feed).await?;
            return created.then_some(()).ok_or_else(|| taken(&plan.id));
        };
        plan.refuse_gap()?;
        let keys = request::keys(&plan.feed.definition)?;
        let now = self.pd().now().await?;
        let update = |feed: &mut Feed| plan.update(feed, before, &keys, now);
        self.persist(&plan.id, "its spans are still stopping", update).await?;
        if plan.copy.is_some() || plan.target_has_data {
            self.adopt_target(&plan.id, &plan.feed).await?;
        }
        Ok(())
    }
}

impl Plan {
    /// Whether the sink has to be reached even if the user would rather not, since data is at stake.
    pub fn needs_probe(&self) -> bool {
        let promises = self.sink.promises;
        let goes_further =
            self.before.as_ref().is_some_and(|it| it.target_ts() < self.feed.target_ts());
        self.needs_empty_target()
            || (promises.exactly_once && goes_further)
            || (promises.inherits_position && self.wants_probe())
    }

    /// Refuses a gap that the settings alone show. A probe names a sink's own faults first.
    pub fn refuse_gap(&self) -> Result<()> {
        let Some([past, next]) = &self.identities else { return Ok(()) };
        continuity::refuse_gap(past, next).map_err(|error| Failure::from(error).of_update())
    }

    /// Whether anything is new that the sink could refuse.
    pub fn wants_probe(&self) -> bool {
        let new = &self.feed.definition;
        self.before.as_ref().map(|before| &before.definition).is_none_or(|old| {
            (&old.sink_uri, &old.opts, &old.config) != (&new.sink_uri, &new.opts, &new.config)
        })
    }

    /// It copies into TiKV or MySQL, and has not been told what to do with what is there.
    fn needs_empty_target(&self) -> bool {
        self.copy == Some(CopyMode::Refuse)
            && matches!(Scheme::of(&self.sink.uri), Scheme::Tikv | Scheme::Mysql)
    }
}

/// With no node, the first one to run the feed gives it its zone.
fn zone_of(view: &View) -> Option<String> {
    let owner = view.owner().and_then(|id| view.node(id));
    owner.into_iter().chain(view.nodes().map(|(_, node)| node)).find_map(|node| node.zone.clone())
}

fn taken(id: &str) -> Failure {
    Failure::refused(
        "ErrChangeFeedAlreadyExists",
        format_args!("changefeed already exists, key: {id}"),
    )
}
