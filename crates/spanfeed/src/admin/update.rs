//! What an update may change, and when.

use spanfeed_api::Failure;
use spanfeed_api::shapes::FeedRequest;
use spanfeed_cluster::{Definition, Feed, View};
use spanfeed_core::{Error, Mode, Span, Ts};

use super::plan::CopyMode;
use super::{Admin, Plan, Result, Sink, continuity, request};
use crate::sinks::{self, Scheme};

pub const NOT_STOPPED: &str = "can only update changefeed config when it is stopped";
const OWN_TARGET: &str = "a second copy into the feed's own target would keep all that the source has deleted \
    since the checkpoint. Empty the target, or for TiKV say --existing replace. To add tables, give them a feed \
    of their own, or load them as of the checkpoint and say --target-has-data";

impl Admin {
    /// `None` if the request changes nothing.
    pub async fn plan_update(&self, id: &str, request: &FeedRequest) -> Result<Option<Plan>> {
        let view = self.metadata.view().await?;
        let before = view.feed(id).ok_or_else(|| Failure::no_feed(id))?.clone();
        if !request.start_key.is_empty() || !request.end_key.is_empty() {
            let why = "update start-key and end-key is not supported";
            return Err(Failure::refused("ErrChangefeedUpdateRefused", why));
        }
        self.plan_change(&view, id, before, request).await.map_err(Failure::of_update)
    }

    async fn plan_change(
        &self,
        view: &View,
        id: &str,
        before: Feed,
        request: &FeedRequest,
    ) -> Result<Option<Plan>> {
        let mut feed = before.clone();
        refuse_fixed(&feed.definition, request)?;
        request::overlay(&mut feed.definition, request)?;
        let copy = CopyMode::asked_by(request, &feed.definition)?;
        if feed.definition.config.get("filter") != before.definition.config.get("filter") {
            request::refuse_no_keys(&feed.definition)?;
        }
        let target_has_data = request.target_has_data;
        if feed.definition == before.definition && copy.is_none() && !target_has_data {
            return Ok(None);
        }
        let checkpoint = view.checkpoint(&before);
        if feed.target_ts() != before.target_ts() && feed.target_ts() < checkpoint {
            let why =
                format!("the checkpoint {checkpoint} has passed target-ts {}", feed.target_ts());
            return Err(Error::invalid(why).into());
        }
        let sink = Sink::of(&feed)?;
        if sink.log.is_some() && request::keys(&feed.definition)? != before.span() {
            return Err(Error::invalid("the keys of a feed with a redo log cannot change").into());
        }
        if copy.is_some() {
            super::refuse_second_copy(&feed, self.pd().now().await?)?;
        }
        let mut plan = Plan {
            id: id.into(),
            feed,
            before: Some(before.clone()),
            sink,
            copy,
            identities: None,
            target_has_data,
            unattended: view.nodes().next().is_none(),
        };
        plan.require_still(&before)?;
        if copy.is_none() && is_only_rate(&before.definition, &plan.feed.definition) {
            return Ok(Some(plan));
        }
        let past = self.past_identity(view, id, &before).await?;
        if copy.is_some() {
            if let Some(past) = past.filter(|_| plan.leaves_deleted_data())
                && self.is_own_target(&plan.feed, &past.target).await?
            {
                return Err(Error::invalid(OWN_TARGET).into());
            }
            return Ok(Some(plan));
        }
        // Nobody has checked that another target is empty, and none can hold what is not yet copied.
        if checkpoint == Ts::ZERO && (past.is_none() || target_has_data) && plan.moves(&before) {
            let why = "the feed's copy has not ended, so another sink needs --copy too";
            return Err(Error::invalid(why).into());
        }
        let Some(past) = past else { return Ok(Some(plan)) };
        let next = self.next_identity(id, &plan.feed, &past).await?;
        if plan.keeps_log(&before) {
            continuity::refuse_mixed_log(&past, &next)?;
        }
        if !target_has_data {
            plan.identities = Some([past, next]);
        }
        Ok(Some(plan))
    }
}

impl Plan {
    /// Whether its copy would leave in a filled target what the source no longer has. A resync of keys
    /// into a topic is known to.
    fn leaves_deleted_data(&self) -> bool {
        match Scheme::of(&self.sink.uri) {
            Scheme::Tikv | Scheme::Mysql => self.copy == Some(CopyMode::Keep),
            Scheme::Kafka => self.feed.definition.mode == Mode::Table,
            _ => false,
        }
    }

    /// Whether its sink's URI names another place than `before`.
    fn moves(&self, before: &Feed) -> bool {
        Sink::of(before)
            .is_ok_and(|old| sinks::target_of(&old.uri) != sinks::target_of(&self.sink.uri))
    }

    /// Whether it goes on writing the redo log that it has written `before`.
    fn keeps_log(&self, before: &Feed) -> bool {
        let root = |sink: &Sink| sink.log.as_ref().map(|log| log.storage.root().to_string());
        self.sink.log.is_some() && Sink::of(before).is_ok_and(|old| root(&old) == root(&self.sink))
    }

    /// False while writers are in the way.
    pub(super) fn update(
        &self,
        feed: &mut Feed,
        before: &Feed,
        keys: &Span,
        now: Ts,
    ) -> Result<bool> {
        if (&feed.uid, &feed.definition) != (&before.uid, &before.definition) {
            let why = "someone else has changed the feed meanwhile; look at it, and try again";
            return Err(Failure::refused("", why).of_update());
        }
        self.require_still(feed).map_err(Failure::of_update)?;
        // A copy of tables begins as one span, which creates them.
        let copies_tables = self.copy.is_some() && feed.definition.mode == Mode::Table;
        let needs_one_span = copies_tables || !self.feed.definition.spreads;
        let reshapes = *keys != feed.span() || (needs_one_span && feed.slots.len() > 1);
        if reshapes && !feed.reshape(keys) {
            return Ok(false);
        }
        feed.definition = self.feed.definition.clone();
        if let Some(copy) = self.copy {
            feed.copy_again(now, copy == CopyMode::Replace)?;
        }
        Ok(true)
    }

    /// A span that runs hears only of a new rate.
    fn require_still(&self, feed: &Feed) -> Result<()> {
        let only_rate = self.copy.is_none()
            && !self.target_has_data
            && is_only_rate(&feed.definition, &self.feed.definition);
        if only_rate || !feed.state.runs() || (self.unattended && feed.slots == self.feed.slots) {
            return Ok(());
        }
        Err(Failure::refused("", NOT_STOPPED))
    }
}

fn is_only_rate(old: &Definition, new: &Definition) -> bool {
    *new == Definition { rate: new.rate, ..old.clone() }
}

/// What a feed reads, and where it began, are for life.
fn refuse_fixed(definition: &Definition, request: &FeedRequest) -> Result<()> {
    let other_mode = request::mode(&request.mode)?.is_some_and(|mode| mode != definition.mode);
    let other_keyspace =
        !request.keyspace.is_empty() && request::keyspace(&request.keyspace) != definition.keyspace;
    if other_mode || other_keyspace {
        return Err(Failure::refused("", "a feed's mode and keyspace cannot change"));
    }
    if ![0, definition.start_ts.0].contains(&request.start_ts) {
        return Err(Failure::refused("", "a feed's start-ts cannot change; create a new feed"));
    }
    Ok(())
}
