//! The names of a feed's tables, in order.

use std::sync::Arc;
use std::time::Duration;

use spanfeed_api::table_model::TablesRequest;
use spanfeed_core::task::joined;
use spanfeed_core::{Error, Result, Ts};
use spanfeed_engine::load_catalog;
use spanfeed_schema::sql;
use spanfeed_tidb::{Catalog, CatalogTable, Selection};
use spanfeed_tikv::Client;
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};

use crate::physical_tables::physical_tables;

const LIMIT_DEFAULT: usize = 100;
const LIMIT_MAX: usize = 1000;
/// A page ends early after so many partitions, since their ids go to each node in one request.
const PAGE_IDS_MAX: usize = 20_000;
/// A directory serves for this many times as long as it took to read. So a small one is always fresh,
/// and a large one is read once for all its pages.
const REUSE_FACTOR: u32 = 20;
const LOAD_TIMEOUT: Duration = Duration::from_secs(120);

/// Keeps the directory that was read last. Clones share it.
#[derive(Clone, Default)]
pub struct DirectoryCache(Arc<Mutex<Option<Cached>>>);

struct Cached {
    feed_uid: String,
    directory: Arc<Directory>,
    fresh_until: Instant,
}

pub(super) struct Directory(Vec<ListedTable>);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct ListedTable {
    pub db: String,
    pub name: String,
    /// Its own id or those of its partitions, in order. Empty if the feed leaves it out.
    pub ids: Vec<i64>,
    /// An edit has added it, and its copy has yet to begin.
    pub is_awaited: bool,
}

/// The part of a directory that a request asks for.
pub(super) struct Excerpt {
    pub total: usize,
    pub next: Option<String>,
    pub tables: Vec<ListedTable>,
}

impl DirectoryCache {
    /// The reading goes on if the caller gives up, so that its next request finds the directory here.
    /// The selections are the feed's, and as much of that as is in force at `ts`.
    pub(super) async fn get(
        &self,
        feed_uid: &str,
        source: &Client,
        [selection, in_force]: [&Arc<Selection>; 2],
        ts: Ts,
    ) -> Result<Arc<Directory>> {
        let mut cached = self.0.clone().lock_owned().await;
        if let Some(cached) = &*cached
            && cached.feed_uid == feed_uid
            && Instant::now() < cached.fresh_until
        {
            return Ok(cached.directory.clone());
        }
        *cached = None;
        let feed_uid = feed_uid.to_owned();
        let source = source.clone();
        let selection = selection.clone();
        let in_force = in_force.clone();
        joined(tokio::spawn(async move {
            let began = Instant::now();
            let catalog = timeout(LOAD_TIMEOUT, load_catalog(&source, selection, ts)).await;
            let catalog =
                catalog.map_err(|_| Error::unavailable("cannot read the source's schema"))??;
            let directory = Arc::new(Directory::of(&catalog, &in_force));
            let fresh_until = Instant::now() + REUSE_FACTOR * began.elapsed();
            *cached = Some(Cached { feed_uid, directory: directory.clone(), fresh_until });
            Ok(directory)
        }))
        .await
    }
}

impl Directory {
    fn of(catalog: &Catalog, in_force: &Selection) -> Self {
        let carried = physical_tables(catalog).into_iter();
        let carried = carried.map(|(table, ids)| ListedTable {
            is_awaited: !in_force.carries(&table),
            ..ListedTable::new(&table, ids)
        });
        let left_out = catalog.ineligible().map(|table| ListedTable::new(table, Vec::new()));
        let mut tables = Vec::from_iter(carried.chain(left_out));
        tables.sort_unstable();
        Self(tables)
    }

    pub fn ids(&self) -> impl Iterator<Item = i64> {
        self.0.iter().flat_map(|table| table.ids.iter().copied())
    }

    pub fn excerpt(&self, request: &TablesRequest) -> Result<Excerpt> {
        let limit = request.limit.unwrap_or(LIMIT_DEFAULT);
        if !(1..=LIMIT_MAX).contains(&limit) {
            return Err(Error::invalid(format!("limit must be from 1 to {LIMIT_MAX}")));
        }
        let is_asked = |asked: &str, name: &str| asked.is_empty() || sql::same_name(asked, name);
        let matches = |table: &&ListedTable| {
            is_asked(&request.db, &table.db) && is_asked(&request.table, &table.name)
        };
        let mut rest = self.after(&request.after)?.iter().filter(matches).peekable();
        let mut tables = Vec::new();
        let mut id_count = 0;
        while tables.len() < limit
            && id_count < PAGE_IDS_MAX
            && let Some(table) = rest.next()
        {
            id_count += table.ids.len();
            tables.push(table.clone());
        }
        let next = rest.peek().and(tables.last()).map(ListedTable::token);
        Ok(Excerpt { total: self.0.iter().filter(matches).count(), next, tables })
    }

    /// The token's own table may be gone by now.
    fn after(&self, token: &str) -> Result<&[ListedTable]> {
        if token.is_empty() {
            return Ok(&self.0);
        }
        let decode = |(db, name)| hex::decode(db).ok().zip(hex::decode(name).ok());
        let Some((db, name)) = token.split_once('.').and_then(decode) else {
            return Err(Error::invalid("after must be the next of an earlier page"));
        };
        let is_passed = |table: &ListedTable| {
            (table.db.as_bytes(), table.name.as_bytes()) <= (&db[..], &name[..])
        };
        Ok(&self.0[self.0.partition_point(is_passed)..])
    }
}

impl ListedTable {
    fn new(table: &CatalogTable, ids: Vec<i64>) -> Self {
        let (db, name) = table.names();
        Self { db: db.into(), name: name.into(), ids, is_awaited: false }
    }

    fn token(&self) -> String {
        format!("{}.{}", hex::encode(&self.db), hex::encode(&self.name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn directory(tables: impl IntoIterator<Item = (String, String, i64)>) -> Directory {
        let table = |(db, name, partitions)| ListedTable {
            db,
            name,
            ids: (0..partitions).collect(),
            is_awaited: false,
        };
        let mut tables = Vec::from_iter(tables.into_iter().map(table));
        tables.sort();
        Directory(tables)
    }

    fn pages(directory: &Directory, mut request: TablesRequest) -> Vec<Vec<ListedTable>> {
        let mut pages = Vec::new();
        loop {
            let Excerpt { next, tables, .. } = directory.excerpt(&request).unwrap();
            pages.push(tables);
            let Some(next) = next else { return pages };
            request.after = next;
        }
    }

    #[test]
    fn pages_give_each_of_100_000_tables_once() {
        let all = directory((0..100_000).map(|at| (format!("d{}", at % 7), format!("t.{at}"), 1)));
        let request = TablesRequest { limit: Some(LIMIT_MAX), ..TablesRequest::default() };
        let pages = pages(&all, request);
        assert_eq!(pages.len(), 100);
        assert!(pages.concat() == all.0);
    }

    #[test]
    fn a_page_is_narrowed_by_name_and_ends_early_after_many_partitions() {
        let names = [("a", "t"), ("a", "u"), ("a", "v"), ("a", "w"), ("b", "t")];
        let all = directory(names.map(|(db, name)| (db.into(), name.into(), 8192)));
        let sizes = |db: &str, table: &str| {
            let request =
                TablesRequest { db: db.into(), table: table.into(), ..Default::default() };
            Vec::from_iter(pages(&all, request).iter().map(Vec::len))
        };
        assert_eq!(sizes("", ""), [3, 2]);
        assert_eq!(sizes("A", ""), [3, 1]);
        assert_eq!(sizes("", "t"), [2]);
        assert_eq!(sizes("c", ""), [0]);
    }

    #[test]
    fn a_bad_token_or_limit_is_refused() {
        for (after, limit) in [("t", 1), ("6.z", 1), ("", 0), ("", LIMIT_MAX + 1)] {
            let request =
                TablesRequest { after: after.into(), limit: Some(limit), ..Default::default() };
            assert!(directory([]).excerpt(&request).is_err(), "{after} {limit}");
        }
    }
}
