//! Refuses a command that would leave a gap in a feed's target.

use std::time::Duration;

use spanfeed_cluster::{Feed, View};
use spanfeed_core::Error;
use spanfeed_core::identity::{Identity, Subject, Target};

use super::{Admin, Result, Sink};
use crate::identity::{self, SourceId};
use crate::launch::Source;
use crate::sinks::{self, Destination};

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
        Ok(refuse_gap(&past, &asked)?)
    }

    /// Whether `feed` leads to the target that `past` has written to, as far as can be told now.
    pub(super) async fn is_own_target(&self, feed: &Feed, past: &Target) -> Result<bool> {
        let mut asked = sinks::target_of(&crate::definition::sink_uri(&feed.definition)?.parse()?);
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
        let selection = crate::definition::selection(&feed.definition, &feed.span())?;
        let source = Source::open(self.pd().clone(), &selection).await?;
        let mut next = self.describe(id, feed, SourceId::of(&source.client)).await?;

        // A word that was given for other settings says nothing of the target.
        let past_target = past.filter(|past| {
            let is_same_place =
                past.target.name == next.target.name && past.target.address == next.target.address;
            is_same_place && past.differences(&next).iter().any(|it| it.subject != Subject::Sink)
        });
        let past_id = past_target.map(|past| past.target.id);
        next.target.id = self.ask_target(feed).await.or(past_id.clone()).flatten();
        if next.messages.is_some() && past_id.as_ref() != Some(&next.target.id) {
            spanfeed_sink_kafka::accept_new_topics(&*pins).await?;
        }
        Ok(identity::store(&*pins, &next).await?)
    }

    /// The target's id, which it may lack. `None` if it does not answer this process.
    async fn ask_target(&self, feed: &Feed) -> Option<Option<String>> {
        let ask = async {
            let Sink { uri, selection, .. } = Sink::of(&self.secrets.reveal(feed).ok()?).ok()?;
            let connect = Destination::connect(uri, selection.mode, selection.file.kafka());
            connect.await.ok()?.id().await.ok()
        };
        tokio::time::timeout(ASK_TIMEOUT, ask).await.ok().flatten()
    }

    async fn describe(&self, id: &str, feed: &Feed, source: SourceId) -> Result<Identity> {
        let definition = &feed.definition;
        let range = super::keys(definition)?;
        let zone = self.metadata.pins(id, feed).get(identity::ZONE_PIN).await?;
        let selection = crate::definition::selection_in(definition, &range, zone.as_deref())?;
        Ok(identity::describe(
            source,
            &selection,
            range,
            &crate::definition::sink_uri(definition)?.parse()?,
        )?)
    }
}

/// A log holds one history, so what is written to it cannot change.
pub fn refuse_mixed_log(past: &Identity, next: &Identity) -> spanfeed_core::Result<()> {
    match past.differences(next).iter().find(|it| it.subject.is_content()) {
        None => Ok(()),
        Some(difference) => Err(Error::invalid(format!(
            "a redo log holds one history, and {difference}; give the feed other storage too"
        ))),
    }
}

/// An update says itself that a feed is to deliver less, so only a wider or another feed is refused.
pub fn refuse_gap(past: &Identity, asked: &Identity) -> spanfeed_core::Result<()> {
    match past.differences(asked).iter().find(|difference| !difference.is_narrower) {
        None => Ok(()),
        Some(difference) => Err(Error::invalid(format!(
            "the target would lack what the feed has delivered so far: {difference}. If it holds that \
             data, say --target-has-data to `changefeed update` or `resume`. To fill an empty target, \
             pause the feed and say --copy to `update`"
        ))),
    }
}
