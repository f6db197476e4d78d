//! Refuses a command that would leave a gap in a feed's target.

use std::time::Duration;

use spanfeed_capture::Source;
use spanfeed_cluster::{Definition, Feed, View};
use spanfeed_core::identity::{Identity, Subject, Target};
use spanfeed_core::{Error, Ts};
use spanfeed_feed::FeedSpec;
use spanfeed_feed::identity::{self, SourceId};

use super::handle::{Admin, Result};
use super::request;
use crate::definition;

/// A command goes ahead without the target's answer, since each span asks again when it starts.
const ASK_TIMEOUT: Duration = Duration::from_secs(2);

impl Admin {
    /// What the feed's progress was made under. `None` if it has delivered nothing.
    pub(super) async fn past_identity(
        &self,
        view: &View,
        id: &str,
        feed: &Feed,
    ) -> Result<Option<Identity>> {
        if let Some(pinned) = identity::load(&*self.metadata.pins(id, feed)).await? {
            return Ok(Some(pinned));
        }
        let states = feed.slots.iter().map(|slot| view.state(feed, slot));
        let has_delivered = states.into_iter().any(|state| {
            state.progress.ranges().iter().any(|(_, ts)| *ts > feed.definition.start_ts)
        });
        if !has_delivered {
            return Ok(None);
        }
        Ok(Some(self.describe(id, feed, SourceId::default()).await?))
    }

    /// The identity that `feed` would have, if its sink's address leads to the same target as before.
    /// Whether it does is left to a probe, and to each span.
    pub(super) async fn next_identity(
        &self,
        id: &str,
        feed: &Feed,
        past: &Identity,
    ) -> Result<Identity> {
        let source = SourceId { cluster_id: past.cluster_id, keyspace_id: past.keyspace_id };
        let mut next = self.describe(id, feed, source).await?;
        if next.target.name == past.target.name {
            next.target.id.clone_from(&past.target.id);
        }
        Ok(next)
    }

    /// Refuses a target that answers, and is not the one that the feed has written to.
    pub(super) async fn refuse_replaced_target(&self, id: &str, feed: &Feed) -> Result<()> {
        let Some(past) = identity::load(&*self.metadata.pins(id, feed)).await? else {
            return Ok(());
        };
        let Some(target_id) = self.ask_target(feed).await else { return Ok(()) };
        let mut asked = self.next_identity(id, feed, &past).await?;
        asked.target.id = target_id;
        // An update has seen to the tables that it added.
        let past = past.with_tables_of(&asked);
        Ok(identity::refuse_gap(&past, &asked)?)
    }

    /// For tables that an update adds with `--target-has-data`. The target must answer.
    pub(super) async fn refuse_skipped_changes(&self, feed: &Feed, checkpoint: Ts) -> Result<()> {
        let revealed = self.secrets.reveal(feed, &self.connectors)?;
        let destination = request::validate(&self.connectors, &revealed)?.connect(None).await?;
        Ok(spanfeed_feed::refuse_skipped_changes(&*destination, &feed.uid, checkpoint).await?)
    }

    /// Whether `feed` leads to the target that `past` has written to, as far as can be told now.
    pub(super) async fn is_own_target(
        &self,
        feed: &Feed,
        spec: &FeedSpec,
        past: &Target,
    ) -> Result<bool> {
        let mut asked = spec.target.clone();
        match self.ask_target(feed).await {
            Some(id) => asked.id = id,
            None if asked.address == past.address => asked.id.clone_from(&past.id),
            None => {}
        }
        Ok(past.difference(&asked).is_none())
    }

    /// Gives the feed the identity that it has now. The user's word, or a new copy, holds for the
    /// target that answers at this moment, and for none that takes its place later.
    pub(super) async fn adopt_target(&self, id: &str, feed: &Feed) -> Result<()> {
        let pins = self.metadata.pins(id, feed);
        let past = identity::load(&*pins).await?;
        let Definition { mode, keyspace, .. } = &feed.definition;
        let source = Source::open_unchecked(self.pd().clone(), *mode, keyspace.as_deref()).await?;
        let mut next = self.describe(id, feed, SourceId::of(&source.client)).await?;

        // A word that was given for other settings says nothing of the target.
        let past_target = past.filter(|past| {
            let is_same_place =
                past.target.name == next.target.name && past.target.address == next.target.address;
            is_same_place && past.differences(&next).iter().any(|it| it.subject != Subject::Sink)
        });
        let past_id = past_target.map(|past| past.target.id);
        next.target.id = self.ask_target(feed).await.or(past_id.clone()).flatten();
        if past_id.as_ref() != Some(&next.target.id) {
            let connector = self.connectors.find(&feed.definition.sink_uri.parse()?)?;
            connector.accept_new_target(&*pins).await?;
        }
        Ok(identity::store(&*pins, &next).await?)
    }

    /// The target's id, which it may lack. `None` if it does not answer this process.
    async fn ask_target(&self, feed: &Feed) -> Option<Option<String>> {
        let ask = async {
            let spec = request::validate(
                &self.connectors,
                &self.secrets.reveal(feed, &self.connectors).ok()?,
            )
            .ok()?;
            spec.connect(None).await.ok()?.id().await.ok()
        };
        tokio::time::timeout(ASK_TIMEOUT, ask).await.ok().flatten()
    }

    async fn describe(&self, id: &str, feed: &Feed, source: SourceId) -> Result<Identity> {
        let zone = self.metadata.pins(id, feed).get(identity::ZONE_PIN).await?;
        let (mut selection, sink) =
            definition::outline(&self.connectors, &feed.definition, zone.as_deref())?;
        selection.span = definition::keys(&feed.definition)?;
        Ok(identity::describe(source, &selection, &sink)?)
    }
}

/// A second copy sends old changes again.
pub fn refuse_second_copy(spec: &FeedSpec, target_ts: Ts, now: Ts) -> Result<()> {
    let guarantees = spec.guarantees;
    let why = if guarantees.exactly_once {
        "an exactly-once sink skips every change that it has had; create a new feed with --copy"
    } else if guarantees.resolved_messages {
        "consumers drop what comes behind a resolved message; create a new feed with --copy, into a new topic"
    } else if spec.redo_log.is_some() {
        "its redo log holds one history of the keys; create a new feed with --copy"
    } else if target_ts <= now {
        "its target-ts has passed, and a copy is of the present; update the target-ts first"
    } else {
        return Ok(());
    };
    Err(Error::invalid(format!("this feed cannot be resynced: {why}")).into())
}
