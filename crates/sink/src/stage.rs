//! A step in front of a sink, which may hold back or leave out what the sink is sent.

use futures::future::BoxFuture;
use spanfeed_core::Result;

use crate::writer::{Capabilities, Inbox, Outbox, Sink, channel};

struct Staged<Stage> {
    sink: Box<dyn Sink>,
    stage: Stage,
}

/// `sink` behind `stage`, which reads the feed's inputs and sends on those that `sink` is to get. An
/// error of either ends both.
pub fn with_stage<Stage, Work>(sink: Box<dyn Sink>, stage: Stage) -> Box<dyn Sink>
where
    Stage: FnOnce(Inbox, Outbox) -> Work + Send + 'static,
    Work: Future<Output = Result<()>> + Send + 'static,
{
    Box::new(Staged { sink, stage })
}

impl<Stage, Work> Sink for Staged<Stage>
where
    Stage: FnOnce(Inbox, Outbox) -> Work + Send + 'static,
    Work: Future<Output = Result<()>> + Send + 'static,
{
    fn capabilities(&self) -> Capabilities {
        self.sink.capabilities()
    }

    fn run(self: Box<Self>, inbox: Inbox) -> BoxFuture<'static, Result<()>> {
        let Self { sink, stage } = *self;
        let (outbox, inner) = channel(None);
        Box::pin(async move {
            tokio::try_join!(sink.run(inner), stage(inbox, outbox))?;
            Ok(())
        })
    }
}
