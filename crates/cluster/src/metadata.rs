//! Reading a cluster's metadata, and the commands that change it. They need no owner, and what
//! they have answered is durable.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use spanfeed_core::{Error, Result, Ts};
use spanfeed_proto::etcdserverpb::KeyValue;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use crate::record::encode;
use crate::txn::Txn;
use crate::view::{FEED, NODE, OWNER};
use crate::{Etcd, Feed, FeedState, View, gc, tidb};

pub const DEFAULT_CLUSTER: &str = "default";

/// Leaves room for its spans within etcd's limit on a request.
const DEFINITION_BYTES_MAX: usize = 128 << 10;
/// How long the id of a removed feed is waited for.
const REMOVAL_TIMEOUT: Duration = Duration::from_secs(5);
const RETRY_PAUSE: Duration = Duration::from_millis(50);
const WATCH_PAUSE: Duration = Duration::from_millis(200);

#[derive(Clone)]
pub struct Metadata {
    etcd: Etcd,
    /// One etcd can serve several sources.
    prefix: Arc<str>,
}

impl Metadata {
    /// Each `cluster_id` names a cluster of its own on the same source.
    pub fn new(etcd: Etcd, cluster_id: &str) -> Self {
        let source = etcd.pd().cluster_id();
        let prefix = match cluster_id {
            DEFAULT_CLUSTER => format!("/spanfeed/{source}/"),
            name => format!("/spanfeed/{source}-{name}/"),
        };
        Self { prefix: prefix.into(), etcd }
    }

    pub fn etcd(&self) -> &Etcd {
        &self.etcd
    }

    /// Every key of the cluster begins with it.
    pub fn prefix(&self) -> &str {
        &self.prefix
    }

    /// Shows every command that has been answered.
    pub async fn view(&self) -> Result<View> {
        let (revision, pairs) = self.etcd.list(&self.prefix).await?;
        let mut view = View { revision, ..View::default() };
        for pair in &pairs {
            self.apply(&mut view, pair, false);
        }
        Ok(view)
    }

    /// Holds garbage collection for the feed, and stores it. False if the id is taken. A start
    /// that has been collected is a `Lost` error. A refusal leaves nothing behind.
    pub async fn create(&self, id: &str, feed: &Feed) -> Result<bool> {
        check_size(feed)?;
        if !feed.state.holds_gc() {
            return self.insert(id, &Feed { has_creation_hold: false, ..feed.clone() }).await;
        }
        let pd = self.etcd.pd();
        let mut hold = gc::creation_hold(pd, id, feed);
        let secure = async {
            hold.place(View::default().needed_ts(feed)).await?;
            tidb::refuse_import(pd, feed.definition.mode).await
        };
        let created = match secure.await {
            // If the answer is lost, the feed may be there and needs its hold.
            Ok(()) => Ok(self.insert(id, feed).await?),
            Err(error) => Err(error),
        };
        if created != Ok(true) {
            gc::release(hold).await;
        }
        created
    }

    /// Holds garbage collection at `ts` for a feed that is about to be moved there with
    /// [`Feed::overwrite_checkpoint`]. A ts that has been collected is a `Lost` error.
    pub async fn hold_for_overwrite(&self, id: &str, feed: &Feed, ts: Ts) -> Result<()> {
        gc::creation_hold(self.etcd.pd(), id, feed).place(ts).await
    }

    /// For when the feed has not been moved after all.
    pub async fn release_overwrite_hold(&self, id: &str, feed: &Feed) {
        if !feed.has_creation_hold {
            gc::release(gc::creation_hold(self.etcd.pd(), id, feed)).await;
        }
    }

    /// Changes a feed, or stores nothing if `change` refuses. It is called again whenever someone
    /// else has changed the feed meanwhile. `None` if there is no such feed.
    pub async fn update<T, E: From<Error>>(
        &self,
        id: &str,
        mut change: impl FnMut(&mut Feed) -> Result<T, E>,
    ) -> Result<Option<T>, E> {
        let mut tried: Option<(Feed, T)> = None;
        loop {
            let Some((old, revision)) = self.load(id).await? else { return Ok(None) };
            if let Some((_, outcome)) = tried.take().filter(|(feed, _)| *feed == old) {
                return Ok(Some(outcome));
            }
            if old.state == FeedState::Removed {
                return Ok(None);
            }
            let mut feed = old.clone();
            let outcome = change(&mut feed)?;
            check_size(&feed)?;
            if feed == old || self.replace(id, revision, &feed).await? {
                return Ok(Some(outcome));
            }
            tried = Some((feed, outcome));
        }
    }

    /// False if there is no such feed.
    pub async fn remove(&self, id: &str) -> Result<bool> {
        let halt = |feed: &mut Feed| {
            feed.halt(FeedState::Removed);
            Ok::<_, Error>(feed.clone())
        };
        let Some(feed) = self.update(id, halt).await? else { return Ok(false) };
        if feed.has_creation_hold {
            gc::release(gc::creation_hold(self.etcd.pd(), id, &feed)).await;
        }
        self.remove_pins(&feed).await?;
        Ok(true)
    }

    /// Ends the owner's term. False if there is no owner.
    pub async fn resign(&self) -> Result<bool> {
        let term = self.revision_of(OWNER, "").await?;
        self.commit(&Txn::resign(term)).await?;
        Ok(term != 0)
    }

    /// Ends the cluster's GC holds. A live owner puts its own back while a feed needs it.
    pub async fn release_holds(&self) -> Result<()> {
        gc::release_all(self.etcd.pd(), &self.view().await?).await
    }

    /// Forgets every feed and node. Live nodes join again.
    pub async fn reset(&self) -> Result<()> {
        let view = self.view().await?;
        let (_, nodes) = self.etcd.list(&self.key(NODE, "")).await?;
        self.etcd.delete_under(&self.prefix).await?;
        for node in nodes {
            self.etcd.revoke(node.lease).await?;
        }
        gc::release_all(self.etcd.pd(), &view).await
    }

    fn key(&self, kind: &str, id: &str) -> String {
        format!("{}{kind}{id}", self.prefix)
    }

    /// The revision made, or `None` if a condition failed.
    pub(crate) async fn commit(&self, txn: &Txn) -> Result<Option<i64>> {
        self.etcd.commit(&self.prefix, txn).await
    }

    /// Of the key's last change, or zero if it is absent.
    pub(crate) async fn revision_of(&self, kind: &str, id: &str) -> Result<i64> {
        Ok(self.etcd.get(&self.key(kind, id)).await?.map_or(0, |pair| pair.mod_revision))
    }

    /// Keeps `views` up to date.
    pub(crate) async fn follow(&self, views: &watch::Sender<Arc<View>>) -> Infallible {
        loop {
            let Err(error) = self.watch(views).await;
            tracing::warn!(%error, "reading the metadata again");
            sleep(WATCH_PAUSE).await;
        }
    }

    async fn watch(&self, views: &watch::Sender<Arc<View>>) -> Result<Infallible> {
        let mut view = self.view().await?;
        let publish = |view: &View| {
            let old = views.send_replace(Arc::new(view.clone()));
            for (key, why) in
                view.unreadable.iter().filter(|(key, _)| !old.unreadable.contains_key(*key))
            {
                tracing::error!("the etcd key {}{key} {why}; it is left alone", self.prefix);
            }
        };
        publish(&view);
        let mut watch = self.etcd.watch(&self.prefix, view.revision).await?;
        loop {
            let events = watch.next().await?;
            for event in &events {
                if let Some(pair) = &event.kv {
                    self.apply(&mut view, pair, event.deleted);
                }
            }
            if !events.is_empty() {
                publish(&view);
            }
        }
    }

    fn apply(&self, view: &mut View, pair: &KeyValue, deleted: bool) {
        let key = String::from_utf8_lossy(pair.key.get(self.prefix.len()..).unwrap_or_default());
        view.apply(&key, (!deleted).then_some(&pair.value), pair.mod_revision);
    }

    /// A removed feed keeps its id until its writers have ended, so that they cannot write over
    /// those of its namesake.
    async fn insert(&self, id: &str, feed: &Feed) -> Result<bool> {
        let deadline = Instant::now() + REMOVAL_TIMEOUT;
        loop {
            let revision = match self.load(id).await? {
                None => Some(0),
                Some((old, _)) if old.uid == feed.uid => return Ok(true),
                Some((old, _)) if old.state != FeedState::Removed => return Ok(false),
                Some((old, revision)) => {
                    let view = self.view().await?;
                    let mut writers = old.slots.iter().flat_map(|slot| &slot.writer);
                    (!writers.any(|writer| view.is_alive(&writer.node))).then_some(revision)
                }
            };
            match revision {
                Some(revision) if self.replace(id, revision, feed).await? => return Ok(true),
                None if Instant::now() >= deadline => {
                    gc::release(gc::creation_hold(self.etcd.pd(), id, feed)).await;
                    return Err(Error::unavailable(format!(
                        "the feed {id} that was removed is still stopping; try again in a few seconds"
                    )));
                }
                _ => sleep(RETRY_PAUSE).await,
            }
        }
    }

    pub(crate) async fn load(&self, id: &str) -> Result<Option<(Feed, i64)>> {
        let key = self.key(FEED, id);
        let Some(pair) = self.etcd.get(&key).await? else { return Ok(None) };
        let feed = Feed::decode(&pair.value)
            .map_err(|why| Error::invalid(format!("the etcd key {key} {why}")))?;
        Ok(Some((feed, pair.mod_revision)))
    }

    async fn replace(&self, id: &str, revision: i64, feed: &Feed) -> Result<bool> {
        Ok(self.commit(&Txn::feed(id, revision, feed)).await?.is_some())
    }
}

fn check_size(feed: &Feed) -> Result<()> {
    if encode(&feed.definition).len() > DEFINITION_BYTES_MAX {
        return Err(Error::invalid("a feed's settings may take at most 128 KiB"));
    }
    Ok(())
}
