//! `[integrity]`: the checksums that TiDB stores with rows.

use serde::Deserialize;
use spanfeed_core::key::Readable;
use spanfeed_core::{ChangeRef, Error, Result};
use spanfeed_schema::Image;

use crate::decode::Decoder;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Integrity {
    integrity_check_level: CheckLevel,
    corruption_handle_level: HandleLevel,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum CheckLevel {
    #[default]
    #[serde(alias = "")]
    None,
    Correctness,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum HandleLevel {
    #[default]
    #[serde(alias = "")]
    Warn,
    Error,
}

impl Integrity {
    #[inline]
    pub(crate) fn is_checked(&self) -> bool {
        self.integrity_check_level == CheckLevel::Correctness
    }

    /// Checks the two images that `change` has been decoded to, and gives each its checksum.
    pub(crate) fn check(
        &self,
        decoder: &Decoder,
        change: ChangeRef<'_>,
        old: &mut Image,
        new: &mut Image,
    ) -> Result<()> {
        let describe = |which: &str| {
            let table = decoder.schema();
            let key = Readable(change.key);
            format!("the {which} row of table {table} at key \"{key}\", ts {}", change.ts)
        };
        for (which, value, image) in [("old", change.old_value, old), ("new", change.value, new)] {
            let checksum = decoder.checksum(change.key, value, image.view()).map_err(|why| {
                Error::invalid(format!("cannot check {}: {why}", describe(which)))
            })?;
            let Some(checksum) = checksum else { continue };
            if checksum.is_corrupted && self.corruption_handle_level == HandleLevel::Error {
                return Err(Error::invalid(format!(
                    "{} is corrupted: it does not match the checksum that TiDB stored with it. To send \
                     it all the same, set integrity.corruption-handle-level = \"warn\"",
                    describe(which)
                )));
            }
            if checksum.is_corrupted {
                tracing::warn!("{} is corrupted, and is sent all the same", describe(which));
            }
            image.set_checksum(checksum);
        }
        Ok(())
    }
}
