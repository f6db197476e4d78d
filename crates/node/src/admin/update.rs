//! What an update may change, and when.

use spanfeed_api::Failure;
use spanfeed_api::model::FeedRequest;
use spanfeed_cluster::{Definition, Feed, View};
use spanfeed_core::{Error, Mode, Ts};
use spanfeed_engine::State;
use spanfeed_feed::{CopyMode, FeedSpec};
use spanfeed_sink::{CopyTarget, TargetKind};

use super::handle::{Admin, Result};
use super::plan::{Plan, is_only_rate};
use super::{continuity, request};
use crate::definition;

const OWN_TARGET: &str = "a second copy into the feed's own target would keep all that the source has deleted \
    since the checkpoint. Empty the target, or for TiKV say --existing replace. Tables that an update adds \
    are copied without --copy, and `changefeed resync --table` copies any other";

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
        request::overlay(&self.connectors, &mut feed.definition, request)?;
        let copy = request::copy_mode(&self.connectors, request, &feed.definition)?;
        if feed.definition.config.get("filter") != before.definition.config.get("filter") {
            definition::refuse_no_keys(&feed.definition)?;
        }
        let target_has_data = request.target_has_data;
        if feed.definition == before.definition && copy.is_none() && !target_has_data {
            return Ok(None);
        }
        let resume_ts = view.resume_ts(&before);
        let first_state = view.state(&before, &before.slots[0]);
        if feed.target_ts() != before.target_ts() {
            first_state.refuse_unfinished_copy(feed.target_ts())?;
            if feed.target_ts() < resume_ts {
                let checkpoint = view.checkpoint(&before);
                let why = format!(
                    "the checkpoint {checkpoint} has passed target-ts {}",
                    feed.target_ts()
                );
                return Err(Error::invalid(why).into());
            }
        }
        if target_has_data {
            first_state.refuse_loaded_target()?;
        }
        let spec = request::validate(&self.connectors, &feed)?;
        if spec.redo_log.is_some() && definition::keys(&feed.definition)? != before.span() {
            return Err(Error::invalid("the keys of a feed with a redo log cannot change").into());
        }
        if copy.is_some() {
            continuity::refuse_second_copy(&spec, feed.target_ts(), self.pd().now().await?)?;
        }
        let mut plan = Plan {
            id: id.into(),
            feed,
            before: Some(before.clone()),
            spec,
            copy,
            copy_target: CopyTarget::Other,
            identities: None,
            added_tables: None,
            target_has_data,
            unattended: view.nodes().next().is_none(),
        };
        plan.require_still(&before)?;
        if copy.is_none() && is_only_rate(&before.definition, &plan.feed.definition) {
            return Ok(Some(plan));
        }
        let past = self.past_identity(view, id, &before).await?;
        if copy.is_some() {
            if let Some(past) = past
                && (plan.leaves_deleted_data() || plan.needs_empty_target())
                && self.is_own_target(&plan.feed, &plan.spec, &past.target).await?
            {
                if plan.leaves_deleted_data() {
                    return Err(Error::invalid(OWN_TARGET).into());
                }
                plan.copy_target = CopyTarget::Own;
            }
            return Ok(Some(plan));
        }
        // An update may be correcting settings that are no longer valid.
        let old = request::validate(&self.connectors, &before).ok();
        // Its copy has yet to begin, in whichever storage, and it can be given no second one.
        let is_archive = |spec: &FeedSpec| spec.properties.kind == TargetKind::RedoLog;
        let is_unstarted_archive =
            past.is_none() && is_archive(&plan.spec) && old.as_ref().is_some_and(is_archive);
        // Nobody has checked that another target is empty, and none can hold what is not yet copied.
        if resume_ts == Ts::ZERO
            && (past.is_none() || target_has_data)
            && old.as_ref().is_some_and(|old| plan.moves(old))
            && !is_unstarted_archive
        {
            let why = "the feed's copy has not ended, so another sink needs --copy too";
            return Err(Error::invalid(why).into());
        }
        let Some(mut past) = past else { return Ok(Some(plan)) };
        let next = self.next_identity(id, &plan.feed, &past).await?;
        if target_has_data && past.choice_widened_by(&next).is_some() {
            self.refuse_skipped_changes(&plan.feed, view.checkpoint(&before)).await?;
        }
        if let Some(earlier) = past.choice_widened_by(&next)
            && !target_has_data
            && resume_ts > Ts::ZERO
        {
            State::check_request(self.pd().now().await?, plan.feed.target_ts())?;
            plan.added_tables = Some((earlier.clone(), view.checkpoint(&before)));
            // A log would go on holding a table that the same edit leaves out.
            let keeps_log = old.as_ref().is_some_and(|old| plan.keeps_log(old));
            if !keeps_log || next.choice_widened_by(&past).is_none() {
                past = past.with_tables_of(&next);
            }
        }
        if old.is_some_and(|old| plan.keeps_log(&old)) {
            spanfeed_redo::Identity::refuse_other_content(&past, &next)
                .map_err(|error| error.context("the redo log"))?;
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
        match self.spec.properties.kind {
            TargetKind::Database => self.copy == Some(CopyMode::Keep),
            TargetKind::Messages { .. } => self.feed.definition.mode == Mode::Table,
            TargetKind::RedoLog | TargetKind::Nothing => false,
        }
    }

    /// Whether its sink's URI names another place than that of `old`.
    fn moves(&self, old: &FeedSpec) -> bool {
        old.target != self.spec.target
    }

    /// Whether it goes on writing the redo log of `old`.
    fn keeps_log(&self, old: &FeedSpec) -> bool {
        match (&old.redo_log, &self.spec.redo_log) {
            (Some(old), Some(new)) => old.storage.root() == new.storage.root(),
            _ => false,
        }
    }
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
