//! The bound on what rules take of memory. A few bytes such as `a{999}` can stand for many.

use std::collections::HashSet;

use spanfeed_core::{Error, Result};

use super::Pattern;

const BYTES_MAX: usize = 16 << 20;

/// What the patterns of some settings take together.
#[derive(Default)]
pub(crate) struct RuleBudget {
    bytes: usize,
    /// The ids of the classes that have been counted.
    classes: HashSet<usize>,
}

impl RuleBudget {
    pub fn count(&mut self, setting: &str, pattern: &Pattern) -> Result<()> {
        self.bytes += pattern.bytes();
        for class in pattern.classes() {
            if self.classes.insert(class.id()) {
                self.bytes += class.bytes();
            }
        }
        if self.bytes > BYTES_MAX {
            return Err(Error::invalid(format!(
                "with {setting}, the rules take more than 16 MiB when compiled; use fewer, or \
                 smaller counts in {{}}"
            )));
        }
        Ok(())
    }
}
