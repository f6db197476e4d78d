//! Which feed a folder belongs to, and how its files are laid out.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use spanfeed_core::{Error, Pins, Result};
use spanfeed_sink::Context;
use spanfeed_storage::Storage;

use crate::records;
use crate::settings::{Layout, Settings};

const NAME: &str = "_spanfeed/feed";
/// The folder that the feed has written to.
const PIN: &str = "files-folder";

/// This is a stored format.
#[derive(Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct Owner {
    pub feed_id: String,
    pub feed_name: String,
    pub time_zone: String,
    pub layout: Layout,
}

impl Owner {
    pub fn new(settings: &Settings, context: &Context) -> Result<Self> {
        Ok(Self {
            feed_id: context.feed_id.clone(),
            feed_name: context.feed_name.clone(),
            time_zone: settings.zone.id()?,
            layout: settings.layout.clone(),
        })
    }

    /// `None` for a folder that is new, or that only TiCDC has written to.
    pub async fn read(root: &Storage) -> Result<Option<Self>> {
        records::read(root, NAME).await
    }

    /// Refuses a folder that this feed must not write to. It writes nothing.
    pub async fn check(&self, root: &Storage, pins: &dyn Pins) -> Result<()> {
        if let Some(stored) = Self::read(root).await? {
            return self.refuse_other(&stored, root);
        }
        let has_written = pins.get(PIN).await?.is_some_and(|folder| folder == root.root());
        // A bucket's lifecycle rule may remove an object that is as old as the feed.
        if has_written && records::read_checkpoint(root).await?.is_none() {
            return Err(Error::invalid(format!(
                "{} lacks all that the feed has written there; mount it, or put it back. To go on \
                 without those files, say --target-has-data",
                root.root()
            )));
        }
        Ok(())
    }

    /// Of feeds that begin at once, only one gets the folder.
    pub async fn claim(&self, root: &Storage, pins: &dyn Pins) -> Result<()> {
        if !root.create(NAME, &[records::encode(self)]).await? {
            let stored = Self::read(root).await?.ok_or_else(|| records::damaged(root, NAME))?;
            self.refuse_other(&stored, root)?;
        }
        pins.set(PIN, root.root()).await
    }

    pub async fn forget_folder(pins: &dyn Pins) -> Result<()> {
        pins.set(PIN, "").await
    }

    /// `self` is the stored one.
    pub fn refuse_other_layout(&self, asked: &Layout, root: &Storage) -> Result<()> {
        let stored = serde_json::json!(self.layout);
        let asked = serde_json::json!(asked);
        let names = stored.as_object().into_iter().flat_map(|settings| settings.keys());
        let mut names = std::iter::once("protocol").chain(names.map(String::as_str));
        let Some(name) = names.find(|name| stored[name] != asked[name]) else { return Ok(()) };
        let [stored, asked]: [&Value; 2] = [&stored[name], &asked[name]];
        Err(Error::invalid(format!(
            "the files in {} have {name} = {stored}, and no reader could tell them from files with \
             {asked}; keep that setting, or use another folder",
            root.root()
        )))
    }

    fn refuse_other(&self, stored: &Self, root: &Storage) -> Result<()> {
        if stored.feed_id != self.feed_id {
            return Err(Error::invalid(format!(
                "{} belongs to another feed, {:?}; give each feed a folder of its own. If that one \
                 has ended for good and this one goes on where it stopped, delete {}",
                root.root(),
                stored.feed_name,
                root.location(NAME)
            )));
        }
        stored.refuse_other_layout(&self.layout, root)
    }
}
