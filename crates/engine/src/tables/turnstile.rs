//! Keeps rows and DDL in order across spans, and across restarts.
//!
//! For a DDL at F, the leader pauses at F − 1 until its own checkpoint is stored and every other span's
//! is at F. The others pause at F until the leader's is at F too. So no row overtakes a DDL, and none
//! from before F is sent again after it. This stands behind the redo log, which need not wait.

use std::sync::atomic::Ordering;
use std::time::Duration;

use futures::future::BoxFuture;
use spanfeed_core::{Progress, Result, Ts};
use spanfeed_sink::{self as sink, Capabilities, Inbox, Input, Outbox, Sink};

use super::{Tables, leads};
use crate::{PeerProgress, Spec, Status};

const POLL: Duration = Duration::from_millis(5);

struct Turnstile {
    sink: Box<dyn Sink>,
    turns: Turns,
}

struct Turns {
    tables: Tables,
    peers: Option<PeerProgress>,
    status: Status,
    leads: bool,
    /// The last pause, until its turn has come.
    paused_at: Option<Ts>,
}

impl Spec {
    /// The sink of a span that starts at `from`, as a feed of tables must have it.
    pub fn in_turn(&self, sink: Box<dyn Sink>, from: &Progress, status: &Status) -> Box<dyn Sink> {
        let Some(tables) = self.tables.clone() else { return sink };
        let (leads, mut from) = (leads(&from.span()), from.clone());
        sink.capabilities().position.iter().for_each(|position| from.merge(position, Ts::max));
        // The span may have ended in a pause, and its schema at that ts shows no sign of it.
        let paused_at = (!leads).then(|| from.min());
        let turns =
            Turns { tables, peers: self.peers.clone(), status: status.clone(), leads, paused_at };
        Box::new(Turnstile { sink, turns })
    }
}

impl Sink for Turnstile {
    fn capabilities(&self) -> Capabilities {
        self.sink.capabilities()
    }

    fn run(self: Box<Self>, inbox: Inbox) -> BoxFuture<'static, Result<()>> {
        let (Self { sink, turns }, (outbox, inner)) = (*self, sink::channel(None));
        Box::pin(async move {
            tokio::try_join!(sink.run(inner), turns.forward(inbox, outbox)).map(drop)
        })
    }
}

impl Turns {
    async fn forward(mut self, mut inbox: Inbox, outbox: Outbox) -> Result<()> {
        while let Some(input) = inbox.recv().await {
            let is_last = matches!(&input, Input::Barrier(barrier) if barrier.last);
            if let Some(ts) = self.paused_at.filter(|_| !is_last) {
                if !self.wait_for_turn(ts).await {
                    continue;
                }
                self.paused_at = None;
            }
            if let Input::Barrier(barrier) = &input
                && barrier.pause
            {
                self.paused_at = Some(barrier.through);
            }
            outbox.send(input);
        }
        Ok(())
    }

    /// False if it will never come. Then nothing more may pass.
    async fn wait_for_turn(&self, paused_at: Ts) -> bool {
        while !self.tables.ended.is_cancelled() {
            let own = self.status.snapshot().checkpoint;
            let stored = self
                .peers
                .as_ref()
                .map(|it| [&it.first_ts, &it.others_ts].map(|ts| Ts(ts.load(Ordering::SeqCst))));
            let [first, others] = stored.unwrap_or([own, Ts::MAX]);
            if first >= paused_at && (!self.leads || others > paused_at) {
                return true;
            }
            if own < paused_at {
                self.tables.hurry.notify_one();
            }
            tokio::time::sleep(POLL).await;
        }
        false
    }
}
