//! The driver as a sink.

use std::sync::Arc;

use futures::future::BoxFuture;
use spanfeed_core::Result;
use spanfeed_sink::{Capabilities, Context, Inbox, Sink};
use tokio::sync::mpsc;

use crate::buffers::BufferPool;
use crate::claim::{ClaimCheck, ClaimWriter};
use crate::intake::{Dispatcher, Intake};
use crate::keys::{self, KeyDispatcher, KeyEncoder};
use crate::metrics::{ClaimMetrics, PipelineMetrics};
use crate::pipeline::Pipeline;
use crate::rows::{RowDispatcher, RowEncoder, Topics};
use crate::sender;
use crate::settings::{Payload, Settings};
use crate::transport::{Topic, Transport};

/// Writes one span through a transport.
pub struct MessageSink<T> {
    settings: Arc<Settings>,
    claim_check: Option<ClaimCheck>,
    transport: T,
    topic: Topic,
    context: Context,
}

impl<T: Transport> MessageSink<T> {
    /// `claim_check` is what [`Settings::reach`] gave, and `topic` is the sink's own.
    pub fn new(
        settings: Arc<Settings>,
        claim_check: Option<ClaimCheck>,
        transport: T,
        topic: Topic,
        context: &Context,
    ) -> Self {
        Self { settings, claim_check, transport, topic, context: context.clone() }
    }

    async fn write(self, inbox: Inbox) -> Result<()> {
        let Self { settings, claim_check, transport, topic, context } = self;
        let Settings { batch_changes_max, batch_bytes_max, encoder_concurrency, .. } = *settings;
        let size_setting = settings.dialect.size_setting;
        let metrics = ClaimMetrics::new(&context.metrics);
        let claims = claim_check.map(|check| ClaimWriter { check, metrics });
        match &settings.payload {
            Payload::Keys(settings) => {
                let encoder = spanfeed_codec::keys::Encoder {
                    format: settings.format.clone(),
                    keyspace: context.keyspace,
                    limits: keys::limits(
                        &topic,
                        batch_changes_max,
                        batch_bytes_max,
                        claims.is_some(),
                    ),
                };
                let dispatcher =
                    KeyDispatcher::new(topic, encoder.clone(), settings.resolved_messages);
                let encoder = KeyEncoder { encoder, claims, size_setting };
                drive(dispatcher, encoder, encoder_concurrency, &transport, context, inbox).await
            }
            Payload::Rows(settings) => {
                let topics = Topics::new(&transport, topic);
                let dispatcher = RowDispatcher::new(settings, topics, size_setting);
                let shares_messages = settings.encoder.capabilities.shares_messages;
                let encoder = RowEncoder {
                    batch_rows_max: if shares_messages { batch_changes_max } else { 1 },
                    batch_bytes_max,
                    sends_keys_only: settings.sends_keys_only,
                    claims,
                    size_setting,
                };
                drive(dispatcher, encoder, encoder_concurrency, &transport, context, inbox).await
            }
        }
    }
}

impl<T: Transport> Sink for MessageSink<T> {
    fn capabilities(&self) -> Capabilities {
        let wants_first_schemas = self.settings.bootstraps_all_at_start();
        Capabilities {
            whole_span: self.settings.resolved_messages(),
            wants_added_tables: self.settings.routes_to_topics() || wants_first_schemas,
            wants_first_schemas,
            position: self.transport.transactions().and_then(|it| it.position().cloned()),
            ..Capabilities::default()
        }
    }

    fn run(self: Box<Self>, inbox: Inbox) -> BoxFuture<'static, Result<()>> {
        Box::pin(self.write(inbox))
    }
}

async fn drive<D: Dispatcher, T: Transport>(
    dispatcher: D,
    encoder: D::Encoder,
    concurrency: usize,
    transport: &T,
    context: Context,
    mut inbox: Inbox,
) -> Result<()> {
    let metrics = PipelineMetrics::new(&context.metrics);
    let buffers = Arc::new(BufferPool::new(context.budget));
    let (steps, to_send) = mpsc::unbounded_channel();
    let pipeline = Pipeline::new(encoder, concurrency, buffers.clone(), metrics.clone(), steps);
    let mut intake = Intake::new(dispatcher, pipeline, context.span, transport.transactions());
    let result = tokio::select! {
        result = intake.run(&mut inbox) => result,
        result = sender::run(to_send, transport, &buffers, &metrics) => result,
    };
    if let Some(transactions) = transport.transactions() {
        transactions.abort().await;
    }
    result
}
