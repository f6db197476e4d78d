//! What a feed's file says, in any mode.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Map, Value};
use spanfeed_core::identity::TableChoice;
use spanfeed_core::{Error, FilterConfig, Result};
use spanfeed_tidb::{Router, SelectionConfig};

use super::verify::VerifyConfig;

/// The default is the empty file of a feed of keys.
#[derive(Clone, Default)]
pub struct FeedFile {
    pub filter: FilterConfig,
    pub consistent: spanfeed_redo::Config,
    pub verify: VerifyConfig,
    /// In table mode.
    pub tables: Option<TableSettings>,
    /// The whole file, with its keys in lower case, from which each sink reads its own. It may hold
    /// secrets.
    pub settings: Arc<Map<String, Value>>,
}

#[derive(Clone)]
pub struct TableSettings {
    pub selection: SelectionConfig,
    pub router: Router,
    /// `force-replicate`, which overrules `ignore-ineligible-table`.
    pub is_forced: bool,
    /// Its zone means the same on every machine.
    pub names_zone: bool,
    pub synced_status: SyncedStatus,
    /// This and `dispatchers` are for the feed's identity.
    pub choice: TableChoice,
    pub dispatchers: Vec<String>,
}

/// When the API calls a feed synced. Both are in seconds, and zero selects the default.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct SyncedStatus {
    /// For how long it must have had no change.
    pub synced_check_interval: u64,
    /// How far its checkpoint may lag.
    pub checkpoint_interval: u64,
}

impl TableSettings {
    pub fn refuse_repair(&self) -> Result<()> {
        if self.selection.is_bidirectional {
            return Err(Error::invalid(
                "a repair cannot go with bdr-mode: it would undo the target's own writes that are \
                 still on their way to the source",
            ));
        }
        Ok(())
    }

    /// Takes the file to say `ignore-ineligible-table = true`.
    pub fn ignore_ineligible(&mut self) {
        self.selection.ignores_ineligible = !self.is_forced;
        self.choice.carries_keyless = self.is_forced;
    }
}
