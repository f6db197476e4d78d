//! Indexes. A redo log stores these as JSON, so fields are only ever added.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize, Serialize)]
#[serde(default)]
pub struct Index {
    /// It outlasts a change of name.
    pub id: i64,
    pub name: String,
    pub kind: IndexKind,
    pub parts: Vec<IndexPart>,
    pub is_clustered: bool,
    pub is_invisible: bool,
    pub is_global: bool,
    /// The `WHERE` of a partial index.
    pub condition: String,
    /// It holds values that each writer computes in its own time zone, and that no row stores.
    pub depends_on_zone: bool,
    pub comment: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum IndexKind {
    #[default]
    Plain,
    Unique,
    Primary,
    Vector,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum IndexPart {
    Column { name: String, prefix: Option<u64> },
    Expression(String),
}

impl Index {
    pub fn is_unique(&self) -> bool {
        matches!(self.kind, IndexKind::Unique | IndexKind::Primary)
    }
}

impl IndexPart {
    pub fn column(&self) -> Option<&str> {
        match self {
            Self::Column { name, .. } => Some(name),
            Self::Expression(_) => None,
        }
    }
}
