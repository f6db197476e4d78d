//! Creating and updating a feed: plan, probe, store. Only the last step leaves anything in etcd or PD.

use spanfeed_api::shapes::FeedRequest;
use spanfeed_api::{Failure, is_valid_id};
use spanfeed_cluster::{Definition, Feed, new_uuid, tidb};
use spanfeed_core::{Error, Span, Ts};
use spanfeed_engine::State;

use super::{Admin, Result, Sink, request};
use crate::sinks::Scheme;
use crate::{gaps, launch};

pub const NOT_STOPPED: &str = "can only update changefeed config when it is stopped";
pub const UNCHANGED: &str = "changefeed config is the same with the old one, do nothing";

/// A request that has passed every check that needs no sink.
pub struct Plan {
    pub id: String,
    /// As it will be.
    pub feed: Feed,
    /// For an update, the feed as it was read.
    pub before: Option<Feed>,
    sink: Sink,
    /// It copies into TiKV or MySQL, and has not been told what to do with what is there.
    needs_empty_target: bool,
    /// No node was there to run it.
    unattended: bool,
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
        let start_ts = match (request.copy, Ts(request.start_ts)) {
            (true, Ts::ZERO) => Ts::ZERO,
            (true, _) => return Err(Failure::parameter("a copy has no start_ts")),
            (false, Ts::ZERO) => State::start_at(mode, now),
            (false, ts) => ts,
        };
        let definition = request::define(request, start_ts)?;
        let span = request::keys(&definition)?;
        let target_ts = definition.target_ts.unwrap_or(Ts::MAX);
        let state = if request.copy {
            State::copying(mode, span, now, target_ts)
        } else {
            State::starting(span, start_ts)
        };
        let existing = request::given(&request.existing);
        let replaces = existing.as_deref() == Some("replace");
        let feed = Feed::new(new_uuid(), definition, state, replaces);
        let sink = Sink::of(&feed)?;
        let scheme = Scheme::of(&sink.uri);
        match existing.as_deref() {
            None => {}
            Some(_) if !request.copy => return Err(Failure::parameter("existing needs copy")),
            Some("replace") if scheme != Scheme::Tikv => {
                return Err(Failure::parameter("existing replace needs a tikv:// sink"));
            }
            Some("keep" | "replace") => {}
            Some(_) => return Err(Failure::parameter("existing must be keep or replace")),
        }
        if self.metadata.view().await?.feed(&id).is_some() {
            return Err(taken(&id));
        }
        tidb::refuse_import(self.pd(), mode).await?;
        launch::warn_of_value_filter(&sink.selection);
        let needs_empty_target =
            request.copy && matches!(scheme, Scheme::Tikv | Scheme::Mysql) && existing.is_none();
        Ok(Plan { id, feed, before: None, sink, needs_empty_target, unattended: false })
    }

    /// `None` if the request changes nothing.
    pub async fn plan_update(&self, id: &str, request: &FeedRequest) -> Result<Option<Plan>> {
        let view = self.metadata.view().await?;
        let before = view.feed(id).ok_or_else(|| Failure::no_feed(id))?.clone();
        if !request.start_key.is_empty() || !request.end_key.is_empty() {
            let why = "update start-key and end-key is not supported";
            return Err(Failure::refused("ErrChangefeedUpdateRefused", why));
        }
        let plan = || {
            let mut feed = before.clone();
            refuse_fixed(&feed.definition, request)?;
            request::overlay(&mut feed.definition, request)?;
            if feed.definition == before.definition {
                return Ok(None);
            }
            let checkpoint = view.checkpoint(&before);
            if feed.target_ts() != before.target_ts() && feed.target_ts() < checkpoint {
                let why = format!(
                    "the checkpoint {checkpoint} has passed target-ts {}",
                    feed.target_ts()
                );
                return Err(Error::invalid(why).into());
            }
            let (sink, unattended) = (Sink::of(&feed)?, view.nodes().next().is_none());
            if sink.log.is_some() && request::keys(&feed.definition)? != before.span() {
                return Err(
                    Error::invalid("the keys of a feed with a redo log cannot change").into()
                );
            }
            let before = Some(before.clone());
            let plan =
                Plan { id: id.into(), feed, before, sink, needs_empty_target: false, unattended };
            plan.before.iter().try_for_each(|before| plan.require_still(before))?;
            Ok(Some(plan))
        };
        plan().map_err(Failure::of_update)
    }

    pub async fn probe(&self, plan: &Plan) -> Result<()> {
        let position = plan.sink.probe(self.pd(), plan.needs_empty_target).await?;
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
        let keys = request::keys(&plan.feed.definition)?;
        self.persist(&plan.id, "its spans are still stopping", |feed| {
            plan.update(feed, before, &keys)
        })
        .await
    }
}

impl Plan {
    /// Whether the sink has to be reached even if the user would rather not, since data is at stake.
    pub fn needs_probe(&self) -> bool {
        let promises = self.sink.promises;
        let goes_further =
            self.before.as_ref().is_some_and(|it| it.target_ts() < self.feed.target_ts());
        self.needs_empty_target
            || (promises.exactly_once && goes_further)
            || (promises.inherits_position && self.wants_probe())
    }

    /// Whether anything is new that the sink could refuse.
    pub fn wants_probe(&self) -> bool {
        let new = &self.feed.definition;
        self.before.as_ref().map(|before| &before.definition).is_none_or(|old| {
            (&old.sink_uri, &old.opts, &old.config) != (&new.sink_uri, &new.opts, &new.config)
        })
    }

    /// False while writers are in the way.
    fn update(&self, feed: &mut Feed, before: &Feed, keys: &Span) -> Result<bool> {
        if (&feed.uid, &feed.definition) != (&before.uid, &before.definition) {
            let why = "someone else has changed the feed meanwhile; look at it, and try again";
            return Err(Failure::refused("", why).of_update());
        }
        self.require_still(feed).map_err(Failure::of_update)?;
        let reshapes =
            *keys != feed.span() || (!self.feed.definition.spreads && feed.slots.len() > 1);
        if reshapes && !feed.reshape(keys) {
            return Ok(false);
        }
        feed.definition = self.feed.definition.clone();
        Ok(true)
    }

    /// A span that runs hears only of a new rate.
    fn require_still(&self, feed: &Feed) -> Result<()> {
        let new = &self.feed.definition;
        let only_rate = *new == Definition { rate: new.rate, ..feed.definition.clone() };
        if only_rate || !feed.state.runs() || (self.unattended && feed.slots == self.feed.slots) {
            return Ok(());
        }
        Err(Failure::refused("", NOT_STOPPED))
    }
}

/// What a feed reads, and where it began, are for life.
fn refuse_fixed(definition: &Definition, request: &FeedRequest) -> Result<()> {
    let other_keyspace =
        !request.keyspace.is_empty() && request::keyspace(&request.keyspace) != definition.keyspace;
    let why = if request::mode(&request.mode)?.is_some_and(|mode| mode != definition.mode)
        || other_keyspace
    {
        "a feed's mode and keyspace cannot change"
    } else if request.copy && definition.start_ts != Ts::ZERO {
        "only a new feed begins with a copy; resync copies again"
    } else {
        return Ok(());
    };
    Err(Failure::refused("", why))
}

fn taken(id: &str) -> Failure {
    Failure::refused(
        "ErrChangeFeedAlreadyExists",
        format_args!("changefeed already exists, key: {id}"),
    )
}
