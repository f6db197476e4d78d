//! One round of a running feed's check of its tables.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::FutureExt;
use spanfeed_core::{Error, ErrorKind, Mode, Result};
use spanfeed_engine::{Findings, RoundPosition, load_catalog};
use spanfeed_feed::physical_tables;
use spanfeed_sink::{Destination, TableFit, TableStore};
use spanfeed_tidb::{CatalogTable, Selection, TableReader};

use super::comparison::{Context, RangeLimit, TableComparison};
use super::feed_progress::FeedProgress;
use super::options::TableOptions;
use super::report::Finding;
use super::sweep::{ReportedRows, Sweep};
use crate::background::{Check, SETTLE};
use crate::options::no_database;
use crate::pacer::Pacer;

const RANGE_MEMORY_BYTES: usize = 8 << 20;
/// A range is read without a pause, so this bounds a query on the target, and the files of hashes.
const RANGE_LIMIT: RangeLimit = RangeLimit { rows: 1 << 20, bytes: 512 << 20 };
/// How often in a row the schema is read again for a table that a DDL has changed.
const RELOADS_MAX: usize = 3;

struct TableRound<'a> {
    check: &'a Check,
    store: &'a dyn TableStore,
    selection: Arc<Selection>,
    context: Arc<Context>,
    reported: Arc<ReportedRows>,
    ignores_transactions: bool,
}

#[derive(PartialEq)]
enum TableEnd {
    Recorded,
    /// A DDL has changed it since the schema was read.
    Redefined,
}

pub(crate) async fn compare_round(check: &Check) -> Result<()> {
    let destination = check.step(|| connect(check)).await?;
    let round = TableRound::new(check, &*destination)?;
    let mut tables = round.load_tables().await?;
    let first_id = check.recorder.position().table;
    // A DDL can give a table a lower id, so after one the position does not tell what is left.
    let mut done = BTreeSet::from_iter(tables.range(..first_id).map(|(&id, _)| id));
    let mut reloads = 0;
    while let Some((id, table)) = tables.pop_first() {
        if done.contains(&id) {
            continue;
        }
        if round.compare(id, &table, reloads == RELOADS_MAX).await? == TableEnd::Redefined {
            reloads += 1;
            tables = round.load_tables().await?;
        } else {
            reloads = 0;
            done.insert(id);
        }
    }
    Ok(())
}

/// A destination of the round's own, so that no connection stays open between rounds.
async fn connect(check: &Check) -> Result<Arc<dyn Destination>> {
    let destination = check.spec.connect(None).await?;
    if let (Some(store), Some(id)) = (destination.store().tables(), &check.target_id) {
        store.bind_to(id);
    }
    Ok(destination)
}

impl<'a> TableRound<'a> {
    fn new(check: &'a Check, destination: &'a dyn Destination) -> Result<Self> {
        let feed = &check.spec.selection;
        let (Some(store), Some(config), Some(settings)) =
            (destination.store().tables(), feed.tables()?, &feed.file.tables)
        else {
            return Err(no_database(Mode::Table));
        };
        let reported = Arc::new(ReportedRows::default());
        let context = Arc::new(context(check, &config.selection, reported.clone()));
        let ignores_transactions = !settings.selection.ignore_txn_start_ts.is_empty();
        let selection = config.selection;
        Ok(Self { check, store, selection, context, reported, ignores_transactions })
    }

    /// Those of which the filters leave any rows, by their lowest physical ids. The target has had their DDL.
    async fn load_tables(&self) -> Result<BTreeMap<i64, Arc<CatalogTable>>> {
        let source = &self.check.source.client;
        let load = || async {
            let ts = source.pd().now().await?;
            let catalog = load_catalog(source, self.selection.clone(), ts).await?;
            let tables = physical_tables(&catalog).into_iter().map(|(table, ids)| (ids[0], table));
            Ok((ts, BTreeMap::from_iter(tables)))
        };
        let (ts, mut tables) = self.check.step(load).await?;
        tables.retain(|_, table| !self.selection.drops_all_rows(table));
        if tables.is_empty() {
            return Err(Error::invalid("the feed carries the rows of no table; check its filters"));
        }
        self.check.checkpoint.wait_until(ts).await;
        self.check.recorder.set_tables(&tables);
        Ok(tables)
    }

    /// It fails only for what would keep every other table from being compared too.
    async fn compare(
        &self,
        id: i64,
        table: &Arc<CatalogTable>,
        is_last_try: bool,
    ) -> Result<TableEnd> {
        let Check { recorder, source, .. } = self.check;
        let began = source.clock.now();
        let table_start = RoundPosition { table: id, ..RoundPosition::default() };
        let next_table = RoundPosition { table: id + 1, ..RoundPosition::default() };
        let mut start = recorder.position();
        if start.table != id {
            start = table_start.clone();
        }
        let is_resumed = start != table_start;

        // The round has counted these, and has yet to count the last ones.
        let mut findings = Findings::default();
        let mut last_findings = match self.compare_from(table, start, &mut findings).await {
            Ok(last_findings) => last_findings,
            Err(error) if error.kind() != ErrorKind::Invalid => return Err(error),
            Err(error) => recorder.unchecked(&error.context(table)),
        };
        if last_findings != Findings::default()
            && self.check.step(|| self.is_redefined(table)).await?
        {
            // Another try would count the same rows again.
            if !is_last_try && findings.differences == 0 {
                recorder.advance(table_start, &Findings::default());
                return Ok(TableEnd::Redefined);
            }
            let why = format!("{table}: a DDL changed it during the comparison");
            last_findings = Findings::unchecked(&why);
        }

        // Only a comparison can show that a difference has gone.
        let earlier = recorder.known_differences(id, table);
        let is_open = last_findings.unchecked > 0 && findings.differences == 0;
        if is_open {
            last_findings.add(&earlier);
        }
        if findings.unchecked > 0 {
            last_findings.unchecked = 0;
        }
        findings.add(&last_findings);
        // An earlier start of the feed has compared the first rows, and only the round knows the outcome.
        if !is_resumed || (findings.unchecked > 0 && findings.differences >= earlier.differences) {
            recorder.set_table(id, table, began, findings);
        }
        recorder.advance(next_table, &last_findings);
        Ok(TableEnd::Recorded)
    }

    /// Adds each range's findings to the round's, and to `findings`. Returns those about the table as a
    /// whole, which hold only if no DDL has changed it.
    async fn compare_from(
        &self,
        table: &Arc<CatalogTable>,
        start: RoundPosition,
        findings: &mut Findings,
    ) -> Result<Findings> {
        let reader = Arc::new(self.reader(table)?);
        let target = match self.check.step(|| self.open(&reader)).await? {
            TableFit::Fits(target) => target,
            TableFit::Differs(differences) => {
                let count = differences.len() as u64;
                let difference = differences.into_iter().next().unwrap_or_default();
                let first = Finding::Definition { table: table.to_string(), difference };
                return Ok(Findings::different(count, &first.to_string()));
            }
        };
        let filtered = self.selection.filtered_rows(table);
        if filtered.explains_all() {
            return Err(Error::invalid(
                "the event filters would explain any difference in its rows",
            ));
        }
        // A repair would bring in what the filter has kept out.
        let repairs = self.check.config.repair && !self.ignores_transactions;
        let comparison =
            TableComparison::new(self.context.clone(), reader, target, filtered, repairs);
        let mut sweep =
            Sweep::new(self.check, &comparison, &self.reported, self.ignores_transactions, start);
        let began = self.check.source.clock.now();
        while let Some(found) = sweep.next().await? {
            findings.add(&found);
            let position = sweep.position();
            let known = self.check.recorder.known_differences(position.table, table);
            if findings.differences > known.differences {
                self.check.recorder.set_table(position.table, table, began, findings.clone());
            }
            self.check.recorder.advance(position, &found);
        }
        Ok(Findings::default())
    }

    /// A definition that differs is read again once the feed has run every DDL so far.
    async fn open(&self, reader: &TableReader) -> Result<TableFit> {
        if let fit @ TableFit::Fits(_) =
            self.check.read(self.store.open_table(reader.schema())).await?
        {
            return Ok(fit);
        }
        self.check.wait_for_feed().await?;
        self.store.open_table(reader.schema()).await
    }

    async fn is_redefined(&self, table: &Arc<CatalogTable>) -> Result<bool> {
        // A definition that cannot be used is reported as it is.
        let Ok(reader) = self.reader(table) else { return Ok(false) };
        let now = self.check.source.client.pd().now().await?;
        self.context.is_redefined(&reader, now).await
    }

    fn reader(&self, table: &Arc<CatalogTable>) -> Result<TableReader> {
        TableReader::new(table.clone(), &self.selection, self.check.source.clock.now())
    }
}

fn context(check: &Check, selection: &Selection, reported: Arc<ReportedRows>) -> Context {
    let checkpoint = check.checkpoint.clone();
    let wait = move |ts| {
        let checkpoint = checkpoint.clone();
        async move { checkpoint.wait_until(ts).await }.map(Ok::<(), Error>).boxed()
    };
    Context {
        source: check.source.clone(),
        settle: SETTLE,
        deletes_extra: check.config.delete_extra,
        tables: TableOptions {
            memory_bytes: RANGE_MEMORY_BYTES,
            feed: Some(FeedProgress::new(Box::new(wait))),
            progress: Arc::default(),
            on_finding: Box::new(move |finding| reported.add(finding)),
        },
        pacer: Pacer::new(None),
        zone: selection.zone.clone(),
        range_bytes: RANGE_MEMORY_BYTES,
        range_limit: Some(RANGE_LIMIT),
        holds_gc: false,
    }
}
