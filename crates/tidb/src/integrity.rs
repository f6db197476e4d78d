//! `[integrity]`: the checksums that TiDB stores with rows.

use serde::Deserialize;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Integrity {
    pub integrity_check_level: String,
    pub corruption_handle_level: String,
}
