//! The writer of one span.

use std::time::Duration;

use futures::future::BoxFuture;
use spanfeed_core::metrics::Sent;
use spanfeed_core::{Change, Result};
use spanfeed_sink::{Capabilities, Inbox, Input, Sink};

pub(crate) struct BlackholeSink {
    pub sent: Sent,
}

impl Sink for BlackholeSink {
    fn capabilities(&self) -> Capabilities {
        Capabilities::default()
    }

    fn run(self: Box<Self>, mut inbox: Inbox) -> BoxFuture<'static, Result<()>> {
        Box::pin(async move {
            while let Some(input) = inbox.recv().await {
                match input {
                    Input::Begin(_) => {}
                    Input::Changes(changes) => {
                        let bytes = changes.iter().map(Change::size).sum();
                        self.sent.add(changes.len(), bytes, Duration::ZERO);
                    }
                    Input::Table(event) => {
                        self.sent.add(event.count(), event.size(), Duration::ZERO)
                    }
                    Input::Barrier(barrier) => barrier.confirm(),
                }
            }
            Ok(())
        })
    }
}
