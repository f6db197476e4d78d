//! Finds the tables that a user has asked to copy again.

use std::sync::Arc;

use spanfeed_core::{Error, Result, Ts, excerpt};
use spanfeed_engine::{RequestedTables, load_catalog};
use spanfeed_tidb::{Selection, SelectionConfig};
use spanfeed_tikv::Client;

/// Their names are stored with the feed.
const TABLES_MAX: usize = 1000;

/// The tables that `patterns` match at `now`, among those that `feed` carries. Each pattern is written
/// like an entry of `filter.rules`, and must match one.
pub async fn tables_to_resync(
    source: &Client,
    feed: Arc<Selection>,
    patterns: &[String],
    now: Ts,
) -> Result<RequestedTables> {
    let catalog = load_catalog(source, feed, now).await?;
    let mut names = Vec::new();
    for pattern in patterns {
        let config = SelectionConfig { rules: vec![pattern.clone()], ..SelectionConfig::default() };
        let refuse = |why: &str| {
            Error::invalid(format!("cannot resync the table {:?}: {why}", excerpt(pattern)))
        };
        // A blank rule would choose every table.
        if pattern.trim().is_empty() || pattern.trim().starts_with(['!', '#']) {
            return Err(refuse("write it as db.table"));
        }
        let asked = Selection::new(&config).map_err(|_| refuse("write it as db.table"))?;
        let count_before = names.len();
        let matching = catalog.replicated().filter(|table| asked.carries(table));
        names
            .extend(matching.map(|table| (table.names().0.to_owned(), table.names().1.to_owned())));
        if names.len() == count_before {
            return Err(refuse("the source has none of that name that the feed carries"));
        }
    }
    names.sort();
    names.dedup();
    if names.len() > TABLES_MAX {
        return Err(Error::invalid(format!(
            "{} tables match, and one resync takes at most {TABLES_MAX}",
            names.len()
        )));
    }
    Ok(RequestedTables::Named(names))
}
