//! Tells each table's state from where the feed's spans stand.

use std::sync::Arc;

use spanfeed_api::table_model::{TableCounts, TablePage, TableState, TableStatus, TablesRequest};
use spanfeed_core::{Progress, Result, Span, Ts};
use spanfeed_engine::{RequestedTables, State, TableConfig, Uncopied};
use spanfeed_schema::sql;
use spanfeed_tidb::{INELIGIBLE_REASON, keys};
use spanfeed_tikv::Client;

use super::directory::{Directory, DirectoryCache, Excerpt, ListedTable};

/// A feed of tables at one moment.
pub struct ListedFeed {
    /// Names it for life.
    pub uid: String,
    pub source: Client,
    pub config: TableConfig,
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
    is_copied: bool,
    span: &'a ListedSpan,
}

impl ListedFeed {
    pub async fn page(&self, cache: &DirectoryCache, request: &TablesRequest) -> Result<Page<'_>> {
        Ok(Page { feed: self, excerpt: self.directory(cache).await?.excerpt(request)? })
    }

    /// For each span, in order, the physical tables that it has rows of.
    pub async fn ids_by_span(&self, cache: &DirectoryCache) -> Result<Vec<Vec<i64>>> {
        let mut ids = Vec::from_iter(self.directory(cache).await?.ids());
        ids.sort_unstable();
        let ids_in = |span: &ListedSpan| {
            let span = span.state.progress.span();
            ids.iter().copied().filter(|&id| span.intersect(&keys::records(id)).is_some()).collect()
        };
        Ok(self.spans.iter().map(ids_in).collect())
    }

    async fn directory(&self, cache: &DirectoryCache) -> Result<Arc<Directory>> {
        let in_force =
            self.config.selection_at(&self.copy_state().copy_requests, self.schema_ts)?;
        let selections = [&self.config.selection, &in_force];
        cache.get(&self.uid, &self.source, selections, self.schema_ts).await
    }

    /// Only a feed's only span copies single tables.
    fn copy_state(&self) -> &State {
        &self.spans[0].state
    }

    async fn status(
        &self,
        table: ListedTable,
        uncopied: &Uncopied,
        counts: &TableCounts,
    ) -> Result<TableStatus> {
        let is_awaited = table.is_awaited || self.is_requested(&table);
        let ListedTable { db, name, ids, .. } = table;
        let parts = parts(&self.spans, &ids, uncopied);
        let is_in_copy =
            is_awaited || parts.iter().any(|part| part.span.is_copying() || !part.is_copied);
        let held = counts.held.iter().find(|held| held.db == db && held.table == name);
        let ddl = if counts.held.is_empty() { counts.ddl.as_ref() } else { held.map(|it| &it.ddl) };
        let state = state(&parts, is_in_copy, ddl.is_some());
        let mut status = TableStatus {
            state,
            reason: None,
            copied: None,
            checkpoint: None,
            rows_sent: None,
            verification: ids.first().and_then(|id| counts.verifications.get(id)).cloned(),
            db,
            table: name,
        };
        match state {
            TableState::LeftOut => status.reason = Some(INELIGIBLE_REASON.into()),
            TableState::Held => status.reason = ddl.cloned(),
            _ => {}
        }
        if is_in_copy {
            status.copied = Some(if is_awaited { 0 } else { self.copied_percent(&parts).await? });
        } else {
            let written_ts = if held.is_some() { Ts::ZERO } else { Ts(counts.others_ts) };
            let checkpoint = parts.iter().map(|part| part.checkpoint).min();
            status.checkpoint = checkpoint.map(|ts| ts.max(written_ts).to_string());
        }
        if !matches!(state, TableState::LeftOut | TableState::Stopped) {
            status.rows_sent = Some(ids.iter().filter_map(|id| counts.rows_sent.get(id)).sum());
        }
        Ok(status)
    }

    fn is_requested(&self, table: &ListedTable) -> bool {
        let is_table = |(db, name): &(String, String)| {
            sql::same_name(name, &table.name) && sql::same_name(db, &table.db)
        };
        self.copy_state().copy_requests.iter().any(|request| match &request.tables {
            RequestedTables::Named(names) => names.iter().any(is_table),
            RequestedTables::AddedTo(_) => false,
        })
    }

    /// Only the few tables that are being read need their regions counted.
    async fn copied_percent(&self, parts: &[Part<'_>]) -> Result<u8> {
        if parts.iter().all(|part| part.is_copied) {
            return Ok(100);
        }
        if !parts.iter().any(|part| part.is_copied) {
            return Ok(0);
        }
        let mut copied = 0;
        let mut regions = 0;
        for part in parts {
            let mut rest = Some(part.keys.clone());
            while let Some(keys) = rest {
                rest = keys.after(&self.source.region_span(&keys.start).await?);
                regions += 1;
                copied += u64::from(part.is_copied);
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
        let state = self.feed.copy_state();
        let uncopied = state.copy_plan.uncopied_at(state.progress.min());
        let mut items = Vec::new();
        for table in tables {
            items.push(self.feed.status(table, &uncopied, counts).await?);
        }
        Ok(TablePage { total, next, items })
    }
}

impl ListedSpan {
    fn is_copying(&self) -> bool {
        self.state.progress.min() < self.state.copy_ts
    }
}

fn parts<'a>(spans: &'a [ListedSpan], ids: &[i64], uncopied: &Uncopied) -> Vec<Part<'a>> {
    let mut parts = Vec::new();
    for &id in ids {
        let records = keys::records(id);
        for span in spans {
            let Some(mut progress) = span.state.progress.clip(&records) else { continue };
            for keys in uncopied.of_table(id) {
                progress.merge(&Progress::new(keys, Ts::ZERO), Ts::min);
            }
            for (keys, checkpoint) in progress.ranges().iter().cloned() {
                let is_copied = checkpoint >= span.state.copy_ts.max(Ts(1));
                parts.push(Part { keys, checkpoint, is_copied, span });
            }
        }
    }
    parts
}

/// In a feed's first copy, a table gets no changes until its span has copied all others too.
fn state(parts: &[Part<'_>], is_in_copy: bool, is_ddl_due: bool) -> TableState {
    if parts.is_empty() {
        TableState::LeftOut
    } else if parts.iter().any(|part| !part.span.is_running) {
        TableState::Stopped
    } else if is_in_copy {
        TableState::Copying
    } else if is_ddl_due {
        TableState::Held
    } else {
        TableState::Replicating
    }
}
