//! `pins.json`: a feed's pins in its data directory.
//!
//! This is a stored format.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;

use futures::future::BoxFuture;
use serde::{Deserialize, Serialize};
use spanfeed_core::{Error, Pins, Result, text_file};
use spanfeed_feed::DataDir;
use tokio::sync::Mutex;

const FILE: &str = "pins.json";
const VERSION: u64 = 1;

pub struct FilePins {
    data_dir: DataDir,
    stored: Mutex<Stored>,
}

#[derive(Clone, Deserialize, Serialize)]
struct Stored {
    version: u64,
    feed: String,
    pins: BTreeMap<String, String>,
}

impl FilePins {
    /// Pins that another feed has left in the directory do not count.
    pub fn load(data_dir: &DataDir, feed_id: &str) -> Result<Self> {
        let path = data_dir.path().join(FILE);
        let found = data_dir.read(FILE)?.map(|bytes| decode(&bytes)).transpose();
        let found = found.map_err(|what| Error::invalid(format!("{} {what}", path.display())))?;
        let empty = Stored { version: VERSION, feed: feed_id.into(), pins: BTreeMap::new() };
        let stored = found.filter(|stored| stored.feed == feed_id).unwrap_or(empty);
        Ok(Self { data_dir: data_dir.clone(), stored: Mutex::new(stored) })
    }

    async fn insert(&self, stored: &mut Stored, name: &str, value: &str) -> Result<()> {
        if stored.pins.get(name).is_some_and(|stored| stored == value) {
            return Ok(());
        }
        let mut next = stored.clone();
        next.pins.insert(name.into(), value.into());
        let text = format!("{:#}\n", serde_json::json!(next));
        self.data_dir.write(FILE, text.into_bytes()).await?;
        *stored = next;
        Ok(())
    }
}

impl Pins for FilePins {
    fn get<'a>(&'a self, name: &'a str) -> BoxFuture<'a, Result<Option<String>>> {
        Box::pin(async move { Ok(self.stored.lock().await.pins.get(name).cloned()) })
    }

    fn get_or_insert<'a>(&'a self, name: &'a str, value: &'a str) -> BoxFuture<'a, Result<String>> {
        Box::pin(async move {
            let mut stored = self.stored.lock().await;
            if !stored.pins.contains_key(name) {
                self.insert(&mut stored, name, value).await?;
            }
            Ok(stored.pins[name].clone())
        })
    }

    fn set<'a>(&'a self, name: &'a str, value: &'a str) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move { self.insert(&mut *self.stored.lock().await, name, value).await })
    }
}

impl fmt::Debug for FilePins {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the pins in {}", self.data_dir.path().display())
    }
}

/// One pin of the feed in a directory that another process may have locked.
pub fn peek(directory: &Path, name: &str) -> Option<String> {
    decode(&std::fs::read(directory.join(FILE)).ok()?).ok()?.pins.remove(name)
}

/// The error says what is wrong with the file.
fn decode(bytes: &[u8]) -> Result<Stored, String> {
    let stored: Stored = serde_json::from_slice(&text_file::text(bytes))
        .map_err(|error| format!("is damaged ({error}); restore it"))?;
    match stored.version {
        VERSION => Ok(stored),
        version => Err(format!("has format version {version}, which needs a newer spanfeed")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FROZEN: &str = r#"{"version": 1, "feed": "00c0ffee", "pins": {"a": "3"}}"#;

    #[tokio::test]
    async fn the_frozen_sample_opens_and_the_first_value_stays() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join(FILE), FROZEN).unwrap();
        let data_dir = DataDir::lock(folder.path().into()).unwrap();
        let load = |feed| FilePins::load(&data_dir, feed).unwrap();
        assert_eq!(load("00c0ffee").get_or_insert("a", "4").await.unwrap(), "3");
        assert_eq!(load("00c0ffee").get_or_insert("b", "5").await.unwrap(), "5");
        load("00c0ffee").set("a", "6").await.unwrap();
        assert_eq!(load("00c0ffee").get("a").await.unwrap().unwrap(), "6");
        assert_eq!(load("00c0ffee").get("b").await.unwrap().unwrap(), "5");
        assert_eq!(load("another").get("a").await.unwrap(), None);
    }
}
