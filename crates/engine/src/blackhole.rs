//! `blackhole://`.

use std::time::Duration;

use futures::future::BoxFuture;
use spanfeed_core::metrics::Sent;
use spanfeed_core::{Change, Result};
use spanfeed_sink::{Capabilities, Inbox, Input, Sink};

/// The sink that counts changes and keeps none.
pub struct Blackhole(pub Sent);

impl Sink for Blackhole {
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
                        self.0.add(changes.len(), bytes, Duration::ZERO);
                    }
                    Input::Table(event) => self.0.add(event.count(), event.size(), Duration::ZERO),
                    Input::Barrier(barrier) => barrier.confirm(),
                }
            }
            Ok(())
        })
    }
}
