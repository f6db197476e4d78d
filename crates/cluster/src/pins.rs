//! A feed's pins in etcd: one key for each, under the feed's uid.
//!
//! This is a stored format.

use std::fmt;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use serde::{Deserialize, Serialize};
use spanfeed_core::{Error, Pins, Result};

use crate::record::{decode, encode};
use crate::txn::Txn;
use crate::view::{FEED, PIN};
use crate::{Feed, FeedState, Metadata};

struct EtcdPins {
    metadata: Metadata,
    feed_id: String,
    uid: String,
}

#[derive(Deserialize, Serialize)]
struct Pin {
    value: String,
}

impl Metadata {
    pub fn pins(&self, id: &str, feed: &Feed) -> Arc<dyn Pins> {
        Arc::new(EtcdPins { metadata: self.clone(), feed_id: id.into(), uid: feed.uid.clone() })
    }

    pub(crate) async fn remove_pins(&self, feed: &Feed) -> Result<()> {
        self.etcd().delete_under(&format!("{}{PIN}{}/", self.prefix(), feed.uid)).await
    }
}

impl EtcdPins {
    /// Without the cluster's prefix.
    fn key(&self, name: &str) -> String {
        format!("{PIN}{}/{name}", self.uid)
    }

    /// The value, and the revision of its last change.
    async fn load(&self, name: &str) -> Result<Option<(String, i64)>> {
        let key = format!("{}{}", self.metadata.prefix(), self.key(name));
        let Some(pair) = self.metadata.etcd().get(&key).await? else { return Ok(None) };
        let Pin { value } = decode(&pair.value)
            .map_err(|why| Error::invalid(format!("the etcd key {key} {why}")))?;
        Ok(Some((value, pair.mod_revision)))
    }

    /// Does nothing if the pin or the feed has changed meanwhile. Tying the write to the feed's record
    /// keeps a pin from outliving a feed that is being removed.
    async fn try_store(&self, name: &str, value: &str, revision: i64) -> Result<()> {
        let feed = self.metadata.load(&self.feed_id).await?;
        let feed =
            feed.filter(|(feed, _)| feed.uid == self.uid && feed.state != FeedState::Removed);
        let Some((_, feed_revision)) = feed else {
            return Err(Error::invalid("the feed has been removed"));
        };
        let txn = Txn {
            expects: vec![
                (format!("{FEED}{}", self.feed_id), feed_revision),
                (self.key(name), revision),
            ],
            writes: vec![(self.key(name), Some(encode(&Pin { value: value.into() })))],
            lease: 0,
        };
        self.metadata.commit(&txn).await.map(drop)
    }
}

impl Pins for EtcdPins {
    fn get<'a>(&'a self, name: &'a str) -> BoxFuture<'a, Result<Option<String>>> {
        async move { Ok(self.load(name).await?.map(|(value, _)| value)) }.boxed()
    }

    fn get_or_insert<'a>(&'a self, name: &'a str, value: &'a str) -> BoxFuture<'a, Result<String>> {
        Box::pin(async move {
            loop {
                match self.load(name).await? {
                    Some((stored, _)) => return Ok(stored),
                    None => self.try_store(name, value, 0).await?,
                }
            }
        })
    }

    fn set<'a>(&'a self, name: &'a str, value: &'a str) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            loop {
                match self.load(name).await? {
                    Some((stored, _)) if stored == value => return Ok(()),
                    Some((_, revision)) => self.try_store(name, value, revision).await?,
                    None => self.try_store(name, value, 0).await?,
                }
            }
        })
    }
}

impl fmt::Debug for EtcdPins {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the pins of feed {}", self.feed_id)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_frozen_sample_opens() {
        let pin: Pin = decode(br#"{"version":1,"value":"3"}"#).unwrap();
        assert_eq!(pin.value, "3");
    }
}
