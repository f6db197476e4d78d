//! Reads the schema from TiKV.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use spanfeed_core::{Backoff, Error, Result, Span, Ts, retry};
use spanfeed_tidb::{Catalog, DdlJob, SchemaChange, Selection, SelectionConfig, keys};
use spanfeed_tikv::Client;

use crate::context::PipelineContext;
use crate::hold::check_safe_point;
use crate::lag_cause::LagCause;

const PAGE_KEYS: u32 = 512;
const BACKOFF: Backoff = Backoff::from_millis(500, 1000);

/// What a copy or a pass of tables starts from. No pass hands it on: the DDL puller moves a
/// catalog ahead of the checkpoint.
pub(crate) struct Schema {
    pub selection: Arc<Selection>,
    pub catalog: Catalog,
}

impl Schema {
    /// The schema at the checkpoint, or at the copy's snapshot. `None` unless the mode is `table`.
    pub async fn load(context: &PipelineContext) -> Result<Option<Self>> {
        let Some(tables) = &context.config.tables else { return Ok(None) };
        let ts = context.durable_ts().max(context.copy_ts);
        context.status.diagnose(|diagnostics| diagnostics.source = Some(LagCause::Schema));
        // A span whose checkpoint lies ahead must not wait for it while it holds a permit.
        wait_for_snapshot(&context.client, ts).await?;
        let _permit = match &context.config.cluster {
            Some(cluster) => cluster.schema_permits.acquire().await.ok(),
            None => None,
        };
        let selection = tables.selection_at(&context.copy_requests, ts)?;
        let catalog = load_catalog(&context.client, selection, ts).await?;
        context.status.diagnose(|diagnostics| diagnostics.source = None);
        Ok(Some(Self { selection: tables.selection.clone(), catalog }))
    }
}

/// The schema at `ts`. It waits for PD to reach that, and for stores that are away.
pub async fn load_catalog(client: &Client, selection: Arc<Selection>, ts: Ts) -> Result<Catalog> {
    wait_for_snapshot(client, ts).await?;
    let snapshot = client.at(ts);
    let mut catalog = Catalog::new(selection);
    let mut dbs = Vec::new();
    scan(&snapshot, keys::databases(), |key, value| {
        catalog.add_database(key, value).map(|id| dbs.extend(id))
    })
    .await?;
    // A read below the GC safepoint gives no error, only too little.
    let check = || retried(|| check_safe_point(client.pd(), ts));
    if dbs.is_empty() {
        check().await?;
        return Err(Error::invalid(format!(
            "the source holds no TiDB schema at ts {}; check --pd, --keyspace and --start-ts",
            ts.described()
        )));
    }
    for db in dbs {
        load_tables(&snapshot, db, &mut catalog, &mut SchemaChange::default()).await?;
    }
    if catalog.lacks_job_table() {
        return Err(Error::invalid(
            "the source's TiDB has no table mysql.tidb_ddl_job, so its DDL cannot be followed; \
             upgrade it to 6.5 or later",
        ));
    }
    if let Some(settings) = catalog.settings() {
        scan(&snapshot, settings, |key, value| catalog.add_setting(key, value)).await?;
    }
    let switch = read(&snapshot, keys::job_table_switch()).await?;
    catalog.has_job_queue = switch.is_some();
    check_job_table_switch(&switch.unwrap_or_default())?;
    check().await?;
    catalog.refuse_shared_targets()?;
    Ok(catalog)
}

/// The statement of a DDL job that had begun at `ts` and not ended, and may concern a chosen table.
pub async fn ddl_under_way(
    client: &Client,
    tables: &SelectionConfig,
    ts: Ts,
) -> Result<Option<String>> {
    let selection = Selection::new(tables)?;
    let mut statement = None;
    scan(&client.at(ts), keys::jobs_under_way(), |key, value| {
        if statement.is_none() {
            statement = DdlJob::statement_if_running(key, value, &selection)?;
        }
        Ok(())
    })
    .await?;
    Ok(statement)
}

async fn wait_for_snapshot(client: &Client, ts: Ts) -> Result<()> {
    retried(|| client.pd().wait_until(ts)).await
}

pub(super) async fn load_tables(
    snapshot: &Client,
    db: i64,
    catalog: &mut Catalog,
    change: &mut SchemaChange,
) -> Result<()> {
    scan(snapshot, keys::tables_of(db), |key, value| catalog.add_table(db, key, value, change))
        .await
}

/// Takes the value of [`keys::job_table_switch`].
pub(super) fn check_job_table_switch(value: &[u8]) -> Result<()> {
    if matches!(value, b"" | b"1") {
        return Ok(());
    }
    Err(Error::lost(
        "tidb_enable_concurrent_ddl is off in the source, so its DDL cannot be followed; \
         turn it on, and start a new feed with --copy",
    ))
}

pub(super) async fn read(snapshot: &Client, key: Vec<u8>) -> Result<Option<Bytes>> {
    let keys = [Bytes::from(key)];
    Ok(retried(|| snapshot.get(&keys)).await?.into_values().next())
}

async fn scan(
    snapshot: &Client,
    span: Span,
    mut each: impl FnMut(&[u8], &[u8]) -> Result<()>,
) -> Result<()> {
    let mut rest = Some(span);
    while let Some(span) = rest {
        rest = scan_page(snapshot, &span, &mut each).await?;
    }
    Ok(())
}

/// Returns the rest of `span`.
pub(super) async fn scan_page(
    snapshot: &Client,
    span: &Span,
    mut each: impl FnMut(&[u8], &[u8]) -> Result<()>,
) -> Result<Option<Span>> {
    let page = retried(|| snapshot.scan(span, PAGE_KEYS, false)).await?;
    page.pairs.iter().try_for_each(|(key, value)| each(key, value))?;
    Ok(page.rest)
}

pub(super) async fn retried<T, F: Future<Output = Result<T>>>(call: impl Fn() -> F) -> Result<T> {
    let log = |error: &Error| tracing::warn!(%error, "cannot read the source; trying again");
    // Boxed, or the futures of callers nest deeper than the compiler will follow.
    Box::pin(retry(BACKOFF, Duration::MAX, call, log)).await
}
