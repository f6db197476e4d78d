//! What a feed's file says, in any mode.

use std::sync::Arc;

use serde_json::{Map, Value};
use spanfeed_core::FilterConfig;
use spanfeed_core::identity::TableChoice;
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
    pub has_sync_points: bool,
    /// Its zone means the same on every machine.
    pub names_zone: bool,
    /// This and `dispatchers` are for the feed's identity.
    pub choice: TableChoice,
    pub dispatchers: Vec<String>,
}

impl TableSettings {
    /// Takes the file to say `ignore-ineligible-table = true`.
    pub fn ignore_ineligible(&mut self) {
        self.selection.ignores_ineligible = !self.is_forced;
        self.choice.carries_keyless = self.is_forced;
    }
}
