//! Becoming the owner, and being it.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::Duration;

use spanfeed_core::{Error, Result};
use tokio::time::{Instant, sleep, timeout};

use crate::session::Session;
use crate::txn::Txn;
use crate::{Config, View, gc};

/// A node that has been made to resign lets the others go first.
const RESIGNED_PAUSE: Duration = Duration::from_secs(1);
/// Retries fall due with no change in the metadata.
const TICK: Duration = Duration::from_millis(500);
const HOLD_INTERVAL: Duration = Duration::from_secs(5);
/// Feeds that are created within this time of one another share a renewal.
const HOLD_INTERVAL_MIN: Duration = Duration::from_millis(200);

struct Term<'a> {
    session: &'a Session,
    config: &'a Config,
    revision: i64,
}

pub(crate) async fn campaign(session: &Session, config: &Config) -> Infallible {
    loop {
        session
            .view_where(|view| view.owner().is_none_or(|owner| owner == session.identity.node))
            .await;
        let Some(revision) = session.term() else {
            if let Err(error) = session.metadata.commit(&Txn::campaign(&session.identity)).await {
                tracing::warn!(%error, "cannot stand for owner");
            }
            let _ = timeout(TICK, session.view_where(|view| view.owner.is_some())).await;
            continue;
        };
        tracing::info!("this node is the owner");
        let term = Term { session, config, revision };
        tokio::select! {
            never = term.schedule() => match never {},
            never = term.hold_gc() => match never {},
            _ = session.view_where(|view| view.owner.as_ref().is_none_or(|it| it.revision != revision)) => {}
        }
        tracing::info!("this node is no longer the owner");
        if session.view().nodes.len() > 1 {
            sleep(RESIGNED_PAUSE).await;
        }
    }
}

impl Term<'_> {
    async fn schedule(&self) -> Infallible {
        let mut view = self.session.view();
        let hold_id = fastrand::u64(..);
        loop {
            let began = Instant::now();
            let txn = Txn::schedule(
                &view,
                self.revision,
                self.config.policy,
                self.session.clock.now(),
                hold_id,
            );
            self.config.schedule_seconds.observe(began.elapsed().as_secs_f64());
            if let Err(error) = self.commit(&txn).await {
                tracing::warn!(%error, "scheduling has to wait");
            }
            let _ =
                timeout(TICK, self.session.view_where(|next| next.revision > view.revision)).await;
            let old = std::mem::replace(&mut view, self.session.view());
            for (id, feed) in view
                .feeds()
                .filter(|(id, feed)| old.feed(id).is_none_or(|old| old.state != feed.state))
            {
                match &feed.error {
                    Some(error) => tracing::warn!(
                        feed = id,
                        error = error.message,
                        "the feed is {}",
                        feed.state.name()
                    ),
                    None => tracing::info!(feed = id, "the feed is {}", feed.state.name()),
                }
            }
        }
    }

    /// Renews at once when the set of feeds that hold it changes.
    async fn hold_gc(&self) -> Infallible {
        let Config { gc_ttl, address, .. } = self.config;
        let holders = |view: &View| -> BTreeSet<_> {
            let feeds =
                view.feeds().filter(|(_, feed)| feed.state.holds_gc() || feed.has_creation_hold);
            feeds
                .map(|(_, feed)| (feed.uid.clone(), feed.has_creation_hold, feed.resync.is_some()))
                .collect()
        };
        let interval = HOLD_INTERVAL.min(*gc_ttl / 3);
        let pd = self.session.metadata.etcd().pd();
        let mut markers = None;
        loop {
            let view = self.session.view_where(|view| view.meta.is_some()).await;
            let began = Instant::now();
            // Only a reset renames the hold, and that ends the term.
            let meta = &view.meta.as_ref().expect("it was waited for").value;
            let markers = markers.get_or_insert_with(|| gc::cluster_markers(pd, meta, *gc_ttl));
            let renew = async {
                let now = self.session.clock.now();
                let changes = gc::renew(pd, &view, markers, *gc_ttl, now, address).await?;
                self.commit(&Txn::in_term(self.revision).change(&view, &changes)).await?;
                Ok::<_, Error>(changes.is_empty())
            };
            let at_rest =
                renew.await.inspect_err(|error| tracing::warn!(%error, "cannot renew the GC hold"));
            sleep(HOLD_INTERVAL_MIN).await;
            if at_rest == Ok(true) {
                let known = holders(&view);
                let changed = self.session.view_where(|next| holders(next) != known);
                let _ = timeout(interval.saturating_sub(began.elapsed()), changed).await;
            }
        }
    }

    /// Returns once the view shows the write. If it was planned from a view that is out of date,
    /// nothing is written and a newer view is on its way.
    async fn commit(&self, txn: &Txn) -> Result<()> {
        if !txn.writes.is_empty()
            && let Some(revision) = self.session.metadata.commit(txn).await?
        {
            let _ = timeout(TICK, self.session.view_where(|view| view.revision >= revision)).await;
        }
        Ok(())
    }
}
