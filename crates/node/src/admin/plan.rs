//! Creating and updating a feed: plan, probe, store. Only the last step leaves anything in etcd or PD.

use spanfeed_api::Failure;
use spanfeed_cluster::{Definition, Feed};
use spanfeed_core::identity::{Identity, TableChoice};
use spanfeed_core::{Mode, Span, Ts};
use spanfeed_engine::RequestedTables;
use spanfeed_feed::{CopyMode, FeedSpec, identity};
use spanfeed_sink::{CopyTarget, TargetKind};

use super::handle::{Admin, Result};
use crate::definition;

pub const NOT_STOPPED: &str = "can only update changefeed config when it is stopped";

/// A request that has passed every check that needs no sink.
pub struct Plan {
    pub id: String,
    /// As it will be.
    pub feed: Feed,
    /// For an update, the feed as it was read.
    pub before: Option<Feed>,
    pub(super) spec: FeedSpec,
    pub(super) copy: Option<CopyMode>,
    pub(super) copy_target: CopyTarget,
    /// For an update that must leave no gap, the feed's identity so far and from now on.
    pub(super) identities: Option<[Identity; 2]>,
    /// For an update that may add tables, the feed's choice of them so far, and its checkpoint.
    pub(super) added_tables: Option<(TableChoice, Ts)>,
    pub(super) target_has_data: bool,
    /// No node was there to run it.
    pub(super) unattended: bool,
}

impl Admin {
    /// An update holds only if nobody has changed the settings since they were read.
    pub async fn store(&self, plan: &Plan) -> Result<()> {
        let Some(before) = &plan.before else {
            let created = self.metadata.create(&plan.id, &plan.feed).await?;
            return created.then_some(()).ok_or_else(|| taken(&plan.id));
        };
        plan.refuse_gap()?;
        let keys = definition::keys(&plan.feed.definition)?;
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
        let guarantees = self.spec.guarantees;
        let goes_further =
            self.before.as_ref().is_some_and(|it| it.target_ts() < self.feed.target_ts());
        self.needs_empty_target()
            || (guarantees.exactly_once && goes_further)
            || (guarantees.inherits_position && self.wants_probe())
    }

    /// Refuses a gap that the settings alone show. A probe names a sink's own faults first.
    pub fn refuse_gap(&self) -> Result<()> {
        let Some([past, next]) = &self.identities else { return Ok(()) };
        identity::refuse_gap(past, next).map_err(|error| Failure::from(error).of_update())
    }

    /// Whether anything is new that the sink could refuse.
    pub fn wants_probe(&self) -> bool {
        let new = &self.feed.definition;
        self.before.as_ref().map(|before| &before.definition).is_none_or(|old| {
            (&old.sink_uri, &old.opts, &old.config) != (&new.sink_uri, &new.opts, &new.config)
        })
    }

    /// It copies into a database, and has not been told what to do with what is there.
    pub(super) fn needs_empty_target(&self) -> bool {
        self.copy == Some(CopyMode::Refuse) && self.spec.properties.kind == TargetKind::Database
    }

    /// False while writers are in the way.
    fn update(&self, feed: &mut Feed, before: &Feed, keys: &Span, now: Ts) -> Result<bool> {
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
        // What was compared may have been another target, or other keys.
        if !self.is_only_rate_of(feed) {
            feed.forget_verification();
        }
        feed.definition = self.feed.definition.clone();
        if let Some((earlier, checkpoint)) = &self.added_tables {
            feed.copy_tables(RequestedTables::AddedTo(earlier.clone()), *checkpoint)?;
        }
        if let Some(copy) = self.copy {
            feed.copy_again(now, copy == CopyMode::Replace)?;
        }
        Ok(true)
    }

    /// A span that runs hears only of a new rate.
    pub(super) fn require_still(&self, feed: &Feed) -> Result<()> {
        if self.is_only_rate_of(feed)
            || !feed.state.runs()
            || (self.unattended && feed.slots == self.feed.slots)
        {
            return Ok(());
        }
        Err(Failure::refused("", NOT_STOPPED))
    }

    fn is_only_rate_of(&self, feed: &Feed) -> bool {
        self.copy.is_none()
            && !self.target_has_data
            && is_only_rate(&feed.definition, &self.feed.definition)
    }
}

pub(super) fn is_only_rate(old: &Definition, new: &Definition) -> bool {
    *new == Definition { rate: new.rate, ..old.clone() }
}

pub(super) fn taken(id: &str) -> Failure {
    Failure::refused(
        "ErrChangeFeedAlreadyExists",
        format_args!("changefeed already exists, key: {id}"),
    )
}
