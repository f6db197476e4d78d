//! Key-value changes as a pipeline's cargo.

use std::sync::Arc;

use spanfeed_codec::claim::Layout;
use spanfeed_codec::{Encoder, Messages, TooLarge};
use spanfeed_core::Ts;
use spanfeed_core::key::Readable;
use spanfeed_core::{Change, Error, Result};
use spanfeed_sink::Barrier;

use crate::claim::Store;
use crate::intake::{Data, Intake, Loader};
use crate::metrics::ClaimMetrics;
use crate::pipeline::{Cargo, Destination, Pipeline};

/// Changes bound for one topic.
pub struct Changes {
    pub topic: Arc<str>,
    pub partitions: u32,
    pub encoder: Encoder,
    /// The largest message that the topic takes. With a claim check, the encoder's may be lower.
    pub message_bytes_max: usize,
    pub claim_check: Option<(Store, Layout)>,
    pub metrics: ClaimMetrics,
}

impl Changes {
    fn destinations(&self) -> impl Iterator<Item = Destination> + use<> {
        (0..self.partitions).map(|partition| Destination { topic: 0, partition })
    }

    async fn claim(&self, large: &TooLarge<'_>, out: &mut Messages) -> Result<()> {
        let (change, whole) = (large.change, large.whole.get(0));
        let refuse = |size: usize, advice: &str| {
            Error::invalid(format!(
                "the change to key \"{}\" at {} is too large: it takes {size} bytes{advice}, and topic {} \
                 takes {}. Raise the topic's max.message.bytes{}",
                Readable(change.key),
                change.ts,
                self.topic,
                self.message_bytes_max,
                if self.claim_check.is_none() {
                    ", or set large-message-handle-option=claim-check"
                } else {
                    ""
                },
            ))
        };
        let Some((store, layout)) = &self.claim_check else { return Err(refuse(whole.size(), "")) };
        let layout = layout.holding(change);
        let name = format!("{}-{:032x}{}", change.ts, fastrand::u128(..), layout.ending());
        let size = self.encoder.encode_claim(change, &store.0.location(&name), out);
        if size > self.message_bytes_max {
            return Err(refuse(size, " even as a claim check"));
        }
        let _timer = self.metrics.duration.start_timer();
        store.0.put(&name, vec![layout.encode(&whole).into()]).await?;
        self.metrics.count.inc();
        Ok(())
    }
}

impl Cargo for Changes {
    type Item = Change;

    #[inline]
    fn size_bound(&self, change: &Change) -> usize {
        self.encoder.size_bound(change.view())
    }

    #[inline]
    fn destination(&self, change: &Change) -> Destination {
        Destination { topic: 0, partition: self.encoder.partition(change.key(), self.partitions) }
    }

    fn topic(&self, _: u32) -> Arc<str> {
        self.topic.clone()
    }

    async fn encode(&self, changes: &[Change], out: &mut Messages) -> Result<()> {
        let mut rest = changes.iter();
        loop {
            let result = self.encoder.encode(&mut rest.by_ref().map(Change::view), out);
            let Err(large) = result else { return Ok(()) };
            self.claim(&large, out).await?;
        }
    }
}

pub struct ChangeLoader {
    /// The last resolved ts sent, if they are sent at all.
    pub announced: Option<Ts>,
}

impl Loader for ChangeLoader {
    type Cargo = Changes;

    async fn load(intake: &mut Intake<Self>, data: Data) -> Result<()> {
        let Data::Changes(changes) = data else { unreachable!("a feed of keys has no tables") };
        for change in changes {
            if intake.admit(change.key(), change.ts(), change.size()).await
                && intake.pipeline.push(change)
            {
                intake.pipeline.submit().await;
            }
        }
        Ok(())
    }

    async fn announce(
        &mut self,
        barrier: &Barrier,
        pipeline: &mut Pipeline<Changes>,
    ) -> Result<()> {
        if let Some(announced) = self.announced.as_mut().filter(|last| **last < barrier.resolved) {
            *announced = barrier.resolved;
            let (changes, mut messages) = (pipeline.cargo(), Messages::default());
            changes.encoder.encode_resolved(barrier.resolved, &mut messages);
            let destinations = changes.destinations();
            pipeline.append(messages, destinations).await;
        }
        Ok(())
    }
}
