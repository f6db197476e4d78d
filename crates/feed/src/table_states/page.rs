//! Tells each table's state from where the feed's spans stand.

use std::sync::Arc;

use spanfeed_api::table_model::{TableCounts, TablePage, TableState, TableStatus, TablesRequest};
use spanfeed_core::{Result, Span, Ts};
use spanfeed_engine::State;
use spanfeed_tidb::{Selection, keys};
use spanfeed_tikv::Client;

use super::directory::{DirectoryCache, Excerpt, ListedTable};

const LEFT_OUT: &str = "it has no primary key and no NOT NULL unique key";

/// A feed of tables at one moment.
pub struct ListedFeed {
    /// Names it for life.
    pub uid: String,
    pub source: Client,
    pub selection: Arc<Selection>,
    /// The tables are those of this ts.
    pub schema_ts: Ts,
    /// They tile its keys.
    pub spans: Vec<ListedSpan>,
}

pub struct ListedSpan {
    pub state: State,
    pub is_running: bool,
}

/// The tables that a request asks for. They lack only what the running spans have counted.
pub struct Page<'a> {
    feed: &'a ListedFeed,
    excerpt: Excerpt,
}

/// Some of a table's rows, which have one checkpoint.
struct Part<'a> {
    keys: Span,
    checkpoint: Ts,
    span: &'a ListedSpan,
}

impl ListedFeed {
    pub async fn page(&self, cache: &DirectoryCache, request: &TablesRequest) -> Result<Page<'_>> {
        let directory = cache.get(&self.uid, &self.source, &self.selection, self.schema_ts).await?;
        Ok(Page { feed: self, excerpt: directory.excerpt(request)? })
    }

    async fn status(&self, table: ListedTable, counts: &TableCounts) -> Result<TableStatus> {
        let ListedTable { db, name, ids } = table;
        let parts = parts(&self.spans, &ids);
        let state = state(&parts, counts.ddl.is_some());
        let is_in_copy = parts.iter().any(|part| part.span.is_copying());
        let mut status = TableStatus {
            db,
            table: name,
            state,
            reason: None,
            copied: None,
            checkpoint: None,
            rows_sent: None,
            verification: ids.first().and_then(|id| counts.verifications.get(id)).cloned(),
        };
        match state {
            TableState::LeftOut => status.reason = Some(LEFT_OUT.into()),
            TableState::Held => status.reason.clone_from(&counts.ddl),
            _ => {}
        }
        if is_in_copy {
            status.copied = Some(self.copied_percent(&parts).await?);
        } else {
            status.checkpoint =
                parts.iter().map(|part| part.checkpoint).min().map(|ts| ts.to_string());
        }
        if !matches!(state, TableState::LeftOut | TableState::Stopped) {
            status.rows_sent = Some(ids.iter().filter_map(|id| counts.rows_sent.get(id)).sum());
        }
        Ok(status)
    }

    /// Only the few tables that are being read need their regions counted.
    async fn copied_percent(&self, parts: &[Part<'_>]) -> Result<u8> {
        if parts.iter().all(Part::is_copied) {
            return Ok(100);
        }
        if !parts.iter().any(Part::is_copied) {
            return Ok(0);
        }
        let mut copied = 0;
        let mut regions = 0;
        for part in parts {
            let mut rest = Some(part.keys.clone());
            while let Some(keys) = rest {
                rest = keys.after(&self.source.region_span(&keys.start).await?);
                regions += 1;
                copied += u64::from(part.is_copied());
            }
        }
        Ok((100 * copied / regions) as u8)
    }
}

impl Page<'_> {
    /// What to ask the feed's spans about.
    pub fn ids(&self) -> Vec<i64> {
        self.excerpt.tables.iter().flat_map(|table| table.ids.iter().copied()).collect()
    }

    pub async fn describe(self, counts: &TableCounts) -> Result<TablePage> {
        let Excerpt { total, next, tables } = self.excerpt;
        let mut items = Vec::new();
        for table in tables {
            items.push(self.feed.status(table, counts).await?);
        }
        Ok(TablePage { total, next, items })
    }
}

impl ListedSpan {
    fn is_copying(&self) -> bool {
        self.state.progress.min() < self.state.copy_ts
    }
}

impl Part<'_> {
    fn is_copied(&self) -> bool {
        self.checkpoint >= self.span.state.copy_ts
    }
}

fn parts<'a>(spans: &'a [ListedSpan], ids: &[i64]) -> Vec<Part<'a>> {
    let mut parts = Vec::new();
    for &id in ids {
        let records = keys::records(id);
        for span in spans {
            let Some(progress) = span.state.progress.clip(&records) else { continue };
            for (keys, checkpoint) in progress.ranges().iter().cloned() {
                parts.push(Part { keys, checkpoint, span });
            }
        }
    }
    parts
}

/// A table that has been copied gets no changes until its span has copied all others too.
fn state(parts: &[Part<'_>], is_ddl_due: bool) -> TableState {
    if parts.is_empty() {
        TableState::LeftOut
    } else if parts.iter().any(|part| !part.span.is_running) {
        TableState::Stopped
    } else if parts.iter().any(|part| part.span.is_copying()) {
        TableState::Copying
    } else if is_ddl_due {
        TableState::Held
    } else {
        TableState::Replicating
    }
}

#[cfg(test)]
mod tests {
    use spanfeed_core::Mode;

    use super::*;

    #[test]
    fn a_table_is_in_the_state_of_the_spans_that_hold_its_rows() {
        let from =
            |id: i64, row_id: i64| Span { start: keys::record(id, row_id).into(), end: None };
        let first = keys::all().before(&from(2, 0)).unwrap();
        let second = keys::all().intersect(&from(2, 0)).unwrap().before(&from(4, 0)).unwrap();
        let third = keys::all().intersect(&from(4, 0)).unwrap();
        let mut copying = State::copying(Mode::Table, second, Ts(10), Ts::MAX);
        copying.progress.forward(&keys::records(3), Ts(10));
        let spans = [
            ListedSpan { state: State::starting(first, Ts(20)), is_running: true },
            ListedSpan { state: copying, is_running: true },
            ListedSpan { state: State::starting(third, Ts(30)), is_running: false },
        ];
        let show = |ids: &[i64], is_ddl_due| {
            let parts = parts(&spans, ids);
            let copied = Vec::from_iter(parts.iter().map(Part::is_copied));
            format!("{:?} {copied:?}", state(&parts, is_ddl_due))
        };
        assert_eq!(show(&[], false), "LeftOut []");
        assert_eq!(show(&[1], false), "Replicating [true]");
        assert_eq!(show(&[1], true), "Held [true]");
        assert_eq!(show(&[2], false), "Copying [true, false]");
        assert_eq!(show(&[3], true), "Copying [true]");
        assert_eq!(show(&[1, 5], false), "Stopped [true, true]");
    }
}
