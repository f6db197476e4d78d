//! Why changes cannot be sorted.

#[derive(Debug, PartialEq, Eq)]
pub enum SortError {
    /// The backlog fits neither in memory nor on disk.
    Full {
        /// A key from the middle of those seen.
        middle: Option<Vec<u8>>,
        /// The backlog's size: all of it if it was measured, else as far as it had come.
        bytes: u64,
    },
    /// A run cannot be read back. Its changes must come from the source again.
    Damaged(String),
    Unwritable(String),
}

impl SortError {
    pub(super) fn full() -> Self {
        Self::Full { middle: None, bytes: 0 }
    }
}

/// For those who cannot read their changes again, or a part at a time.
impl From<SortError> for spanfeed_core::Error {
    fn from(error: SortError) -> Self {
        match error {
            SortError::Full { .. } => Self::invalid(
                "the changes that wait for their turn fill the disk; free some, or raise --disk",
            ),
            SortError::Damaged(what) => Self::unavailable(format!(
                "a spill file is damaged ({what}); a restart reads its changes again"
            )),
            SortError::Unwritable(what) => {
                Self::invalid(format!("cannot write a spill file: {what}"))
            }
        }
    }
}
