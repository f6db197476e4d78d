//! Key-value changes, which all go to one topic.

use std::sync::Arc;

use spanfeed_codec::keys::{self, Limits, Route};
use spanfeed_codec::{Message, Messages};
use spanfeed_core::key::Readable;
use spanfeed_core::{Change, ChangeRef, Error, Result, Ts};
use spanfeed_sink::Barrier;

use crate::claim::ClaimWriter;
use crate::intake::{Batch, Dispatcher};
use crate::pipeline::{Encoder, Pipeline};
use crate::sender::Partition;
use crate::transport::Topic;

pub struct KeyDispatcher {
    topic: Arc<Topic>,
    encoder: keys::Encoder,
    /// Of the batch at hand. Only its memory is kept.
    routes: Vec<Route>,
    /// The last resolved ts sent, if they are sent at all.
    announced: Option<Ts>,
}

pub struct KeyEncoder {
    pub encoder: keys::Encoder,
    pub claims: Option<ClaimWriter>,
    /// What the brokers call a topic's size limit.
    pub size_setting: &'static str,
}

/// With a claim check, no message is larger than those that changes share.
pub fn limits(
    topic: &Topic,
    batch_changes_max: usize,
    batch_bytes_max: usize,
    has_claim_check: bool,
) -> Limits {
    let batch_bytes_max = batch_bytes_max.min(topic.message_bytes_max);
    let message_bytes_max = if has_claim_check { batch_bytes_max } else { topic.message_bytes_max };
    Limits { batch_changes_max, batch_bytes_max, message_bytes_max }
}

impl KeyDispatcher {
    pub fn new(topic: Topic, encoder: keys::Encoder, resolved_messages: bool) -> Self {
        let announced = resolved_messages.then_some(Ts::ZERO);
        Self { topic: Arc::new(topic), encoder, routes: Vec::new(), announced }
    }
}

impl Dispatcher for KeyDispatcher {
    type Encoder = KeyEncoder;

    async fn dispatch(&mut self, batch: Batch, pipeline: &mut Pipeline<KeyEncoder>) -> Result<()> {
        let Batch::Changes(changes) = batch else {
            return Err(Error::invalid("this sink was opened for keys, and cannot take rows"));
        };
        self.encoder.route(&changes, self.topic.partitions, &mut self.routes);
        for (change, route) in changes.into_iter().zip(self.routes.drain(..)) {
            if pipeline.push(&self.topic, route.partition, change, route.size_bound) {
                pipeline.submit().await;
            }
        }
        Ok(())
    }

    async fn announce(
        &mut self,
        barrier: &Barrier,
        pipeline: &mut Pipeline<KeyEncoder>,
    ) -> Result<()> {
        if self.announced.is_some_and(|announced| announced < barrier.resolved) {
            self.announced = Some(barrier.resolved);
            let mut messages = Messages::default();
            self.encoder.encode_resolved(barrier.resolved, &mut messages);
            let partitions = Partition::all_of(&self.topic).collect();
            pipeline.broadcast(messages, partitions).await;
        }
        Ok(())
    }
}

impl Encoder for KeyEncoder {
    type Item = Change;

    async fn encode(&self, topic: &Topic, changes: &[Change], out: &mut Messages) -> Result<()> {
        let mut rest = changes;
        while let Err(large) = self.encoder.encode(rest, out) {
            self.claim(topic, rest[large.index].view(), &large.whole.get(0), out).await?;
            rest = &rest[large.index + 1..];
        }
        Ok(())
    }
}

impl KeyEncoder {
    /// Stores `whole`, which is too large, and appends the short message that stands for it.
    async fn claim(
        &self,
        topic: &Topic,
        change: ChangeRef<'_>,
        whole: &Message<'_>,
        out: &mut Messages,
    ) -> Result<()> {
        let refuse = |size: usize, despite: &str, advice: &str| {
            Error::invalid(format!(
                "the change to key \"{}\" at {} is too large: it takes {size} bytes{despite}, and topic {} \
                 takes {}. Raise the topic's {}{advice}",
                Readable(change.key),
                change.ts,
                topic.name,
                topic.message_bytes_max,
                self.size_setting,
            ))
        };
        let Some(claims) = &self.claims else {
            return Err(refuse(
                whole.size(),
                "",
                ", or set large-message-handle-option=claim-check",
            ));
        };
        let claim = claims.reserve(change.ts, claims.layout().holding(change));
        let size = self.encoder.encode_claim(change, &claim.location, out);
        if size > topic.message_bytes_max {
            return Err(refuse(size, " even as a claim check", ""));
        }
        claims.store(claim, whole).await
    }
}
