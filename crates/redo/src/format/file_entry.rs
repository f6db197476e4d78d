//! Files, as a manifest lists them and as they are named.

use serde::{Deserialize, Serialize};
use spanfeed_core::Ts;

use super::Gaps;

/// A file that never changes, and all that is needed to tell if it did.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub struct FileEntry {
    pub kind: FileKind,
    pub min_ts: Ts,
    pub max_ts: Ts,
    /// Who wrote it, and which of their files it is.
    pub writer: u64,
    pub number: u64,
    pub bytes: u64,
    pub crc32c: u32,
    /// Without repeats. For an index, these two add up everything under it.
    pub changes: u64,
    pub total_bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum FileKind {
    /// Changes in ts order.
    Log,
    /// The value of each key at one ts, in key order. For tables, the changes that lead there.
    Base,
    /// Lists files of changes.
    Index,
    /// Lists indexes.
    Volume,
}

/// The content of an index or a volume.
#[derive(Default, Deserialize, Serialize)]
pub(crate) struct Index {
    pub files: Vec<FileEntry>,
    pub gaps: Gaps,
}

/// What a listing tells of a file, or of what an unfinished write of it left.
pub(crate) struct Name {
    pub max_ts: Ts,
    pub writer: u64,
    pub kind: FileKind,
}

impl FileEntry {
    pub fn name(&self) -> String {
        let Self { min_ts, max_ts, writer, number, .. } = self;
        format!("{:020}-{:020}-{writer}-{number}.{}", min_ts.0, max_ts.0, self.kind.extension())
    }

    /// An entry for a file that is yet to be filled.
    pub(crate) fn draft(kind: FileKind, ts: Ts, writer: u64, number: u64) -> Self {
        let min_ts = ts;
        let max_ts = ts;
        Self {
            kind,
            min_ts,
            max_ts,
            writer,
            number,
            bytes: 0,
            crc32c: 0,
            changes: 0,
            total_bytes: 0,
        }
    }

    /// Among changes of one ts, those of a lower rank come first.
    pub(crate) fn rank(&self) -> (u64, u64) {
        (self.writer, self.number)
    }
}

impl FileKind {
    pub(crate) fn holds_changes(self) -> bool {
        matches!(self, Self::Log | Self::Base)
    }

    fn extension(self) -> &'static str {
        match self {
            Self::Log => "log",
            Self::Base => "base",
            Self::Index => "index",
            Self::Volume => "volume",
        }
    }
}

impl Name {
    /// `None` for a stranger's file.
    pub fn parse(name: &str) -> Option<Self> {
        let mut parts = name.split(['-', '.', '#']);
        let mut number = || parts.next()?.parse::<u64>().ok();
        let _ = number()?;
        let max_ts = Ts(number()?);
        let writer = number()?;
        let _ = number()?;
        let extension = parts.next()?;
        let kinds = [FileKind::Log, FileKind::Base, FileKind::Index, FileKind::Volume];
        Some(Self {
            max_ts,
            writer,
            kind: kinds.into_iter().find(|it| it.extension() == extension)?,
        })
    }
}
