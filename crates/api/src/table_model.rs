//! The requests and replies about a feed's tables, and about the checks of its target.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

/// Which tables to list. Empty means "not given".
#[derive(Clone, Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct TablesRequest {
    /// Only the tables of this database, in any letter case.
    pub db: String,
    /// Only the tables of this name, in any letter case.
    pub table: String,
    /// The `next` of the page before.
    pub after: String,
    /// The most tables on a page: 100 by default, and up to 1,000.
    pub limit: Option<usize>,
}

/// Tables in the order of their databases and names.
#[derive(Deserialize, Serialize, ToSchema)]
pub struct TablePage {
    /// How many tables match, on all pages together.
    pub total: usize,
    /// The `after` of the next page. Null on the last.
    pub next: Option<String>,
    pub items: Vec<TableStatus>,
}

#[derive(Deserialize, Serialize, ToSchema)]
pub struct TableStatus {
    pub db: String,
    pub table: String,
    pub state: TableState,
    /// The DDL that holds it, or why it is left out.
    pub reason: Option<String>,
    /// While it is in a copy, the percentage of its regions that are in the target.
    pub copied: Option<u8>,
    /// As a string, since JSON readers would round it. Null in a copy, and for a table that is left out.
    pub checkpoint: Option<String>,
    /// Rows and changes of rows that the feed's present spans have handed to the sink. Null if a span does
    /// not run, or its node does not answer.
    pub rows_sent: Option<u64>,
    /// Null until the feed has compared it, since its first span last started.
    pub verification: Option<Verification>,
}

/// Later releases may add more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum TableState {
    Copying,
    Replicating,
    /// The feed waits for its sink to finish a DDL, of this table or of another.
    Held,
    /// The feed does not run, or a span with some of its rows does not.
    Stopped,
    LeftOut,
}

/// What the last comparison of the target with the source has found, for a feed or for one table.
#[derive(Clone, Deserialize, Serialize, ToSchema)]
pub struct Verification {
    pub verdict: Verdict,
    /// When it began, in RFC 3339 form.
    pub checked_at: String,
    /// When the last one began that found all equal.
    pub equal_at: Option<String>,
    /// Rows or keys.
    pub compared: u64,
    /// Rows, keys and parts of definitions, without those that were repaired.
    pub differences: u64,
    pub repaired: u64,
    /// Tables that could not be compared whole, or 1 if the comparison cannot go on.
    pub unchecked: u64,
    /// The first difference, or else why something was not checked.
    pub detail: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    Equal,
    Different,
    NotChecked,
}

#[derive(Default, Deserialize, Serialize, ToSchema)]
#[serde(default)]
pub struct TableCountsRequest {
    /// TiDB's ids of tables and partitions.
    pub ids: Vec<i64>,
}

/// What some of a feed's spans know of some tables.
#[derive(Default, Deserialize, Serialize, ToSchema)]
#[serde(default)]
pub struct TableCounts {
    /// By id. One that has had no row is left out.
    pub rows_sent: BTreeMap<i64, u64>,
    /// By each table's lowest id.
    pub verifications: BTreeMap<i64, Verification>,
    /// The DDL that the feed waits for.
    pub ddl: Option<String>,
    /// If there are any, only these tables wait, each for a DDL of its own.
    pub held: Vec<HeldTable>,
    /// The target has the other tables' changes up to this ts meanwhile.
    pub others_ts: u64,
}

#[derive(Deserialize, Serialize, ToSchema)]
pub struct HeldTable {
    pub db: String,
    pub table: String,
    pub ddl: String,
}

impl TablesRequest {
    /// For a URL, without the question mark.
    pub fn to_query(&self) -> String {
        let mut query = form_urlencoded::Serializer::new(String::new());
        query.extend_pairs([("db", &self.db), ("table", &self.table), ("after", &self.after)]);
        if let Some(limit) = self.limit {
            query.append_pair("limit", &limit.to_string());
        }
        query.finish()
    }
}

impl TableCounts {
    /// Takes those of other spans.
    pub fn add(&mut self, other: Self) {
        for (id, rows) in other.rows_sent {
            *self.rows_sent.entry(id).or_default() += rows;
        }
        self.verifications.extend(other.verifications);
        self.ddl = self.ddl.take().or(other.ddl);
        self.held.extend(other.held);
        self.others_ts = self.others_ts.max(other.others_ts);
    }
}
