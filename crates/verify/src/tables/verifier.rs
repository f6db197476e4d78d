//! One comparison of a feed's tables, from the connections to the counts.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures::{StreamExt, stream};
use spanfeed_core::task::next_joined;
use spanfeed_core::{Error, ErrorKind, Mode, Result, Ts, retry};
use spanfeed_engine::load_catalog;
use spanfeed_feed::{ConnectedFeed, FeedSpec};
use spanfeed_sink::{TableFit, TableStore};
use spanfeed_tidb::{Catalog, CatalogTable, Selection, TableReader};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::comparison::{BACKOFF, Context, TableComparison, redefined};
use super::options::TableOptions;
use super::range::compare_range;
use super::report::{Finding, RowCounts, TableOutcome};
use crate::options::{VerifyOptions, no_database};
use crate::pacer::Pacer;

const RANGES_AT_ONCE: usize = 4;
/// A table that a DDL changes while it is compared is left for the next pass.
const PASSES_MAX: usize = 3;
const POLL_INTERVAL: Duration = Duration::from_millis(250);
const OUTAGE_TIMEOUT: Duration = Duration::from_secs(8);

struct Verifier<'a> {
    context: Arc<Context>,
    selection: Arc<Selection>,
    store: &'a dyn TableStore,
    /// It is closed once the run has failed.
    range_permits: Arc<Semaphore>,
}

/// One reading of the source's definitions.
struct Pass {
    catalog: Catalog,
    ts: Ts,
    /// By then the target must have these definitions.
    deadline: Instant,
    repairs: bool,
}

enum Verdict {
    Compared,
    OtherDefinition(Vec<String>),
    Unchecked(Error),
}

pub async fn verify_tables(
    spec: FeedSpec,
    options: VerifyOptions,
    tables: TableOptions,
) -> Result<TableOutcome> {
    let ConnectedFeed { spec, source, destination } = options.connect(spec).await?;
    let (Some(store), Some(config)) = (destination.store().tables(), spec.selection.tables()?)
    else {
        return Err(no_database(Mode::Table));
    };
    let context = Context {
        source,
        settle: options.settle,
        deletes_extra: options.deletes_extra,
        pacer: Pacer::new(options.rate),
        zone: config.selection.zone.clone(),
        range_bytes: tables.memory_bytes / RANGES_AT_ONCE,
        range_limit: None,
        holds_gc: true,
        tables,
    };
    let verifier = Verifier {
        context: Arc::new(context),
        selection: config.selection,
        store,
        range_permits: Arc::new(Semaphore::new(RANGES_AT_ONCE)),
    };
    let pass = verifier.begin_pass(options.repairs).await?;
    destination.check_tables(&mut pass.catalog.schemas())?;
    if pass.repairs {
        verifier.refuse_unreadable(&pass).await?;
    }
    let first = verifier.compare_feed(pass).await?;
    let repaired = first.rows.repaired;
    let failures = first.rows.different - repaired + first.other_definitions + first.unchecked;
    if repaired == 0 || failures > 0 {
        return Ok(first);
    }
    // A write can do more than was asked, as by a trigger. So success takes a run that writes nothing.
    let pass = verifier.begin_pass(false).await?;
    let mut second = verifier.compare_feed(pass).await?;
    second.rows.unrepaired.undone = second.rows.different;
    second.rows.different += repaired;
    second.rows.repaired = repaired;
    Ok(second)
}

impl Verifier<'_> {
    async fn begin_pass(&self, repairs: bool) -> Result<Pass> {
        let source = &self.context.source.client;
        let ts = source.pd().now().await?;
        let deadline = Instant::now() + self.context.settle;
        let catalog = load_catalog(source, self.selection.clone(), ts).await?;
        Ok(Pass { catalog, ts, deadline, repairs })
    }

    async fn compare_feed(&self, pass: Pass) -> Result<TableOutcome> {
        let mut outcome = TableOutcome::default();
        let pass = self.compare_all(pass, &mut outcome).await?;
        outcome.without_rows =
            (pass.catalog.replicated().count() - self.tables_of(&pass).len()) as u64;
        outcome.left_out = pass.catalog.ineligible().count() as u64;
        if outcome.compared + outcome.other_definitions + outcome.unchecked == 0 {
            return Err(Error::invalid(if outcome.without_rows > 0 {
                "the feed's event filters ignore all rows of its tables, so there is nothing to compare"
            } else if outcome.left_out > 0 {
                "the feed carries no table, since none of those that it chooses has a key"
            } else {
                "the feed carries no table; check filter.rules and --keyspace"
            }));
        }
        Ok(outcome)
    }

    /// A target that lacks a table may well be the wrong one, so nothing is written to it.
    async fn refuse_unreadable(&self, pass: &Pass) -> Result<()> {
        for table in self.tables_of(pass) {
            let reader = TableReader::new(table.clone(), &self.selection, pass.ts)?;
            if let Err(error) = self.open(&reader, pass).await
                && !self.is_redefined(&reader).await?
            {
                return Err(error.context("nothing was repaired"));
            }
        }
        Ok(())
    }

    /// Returns the last pass. After a failure it lets the tables under way end, so that each gives up its
    /// GC holds and its files.
    async fn compare_all(&self, mut pass: Pass, outcome: &mut TableOutcome) -> Result<Pass> {
        let progress = &self.context.tables.progress;
        let mut done = BTreeSet::new();
        for number in 1..=PASSES_MAX {
            let mut waiting = self.tables_of(&pass);
            waiting.retain(|table| !done.contains(&table.to_string()));
            progress.tables.store((done.len() + waiting.len()) as u64, Ordering::Relaxed);
            progress.tables_done.store(done.len() as u64, Ordering::Relaxed);
            let mut is_complete = true;
            let mut failure = None;
            let waiting = waiting.into_iter().take_while(|_| !self.range_permits.is_closed());
            let mut verdicts = stream::iter(waiting)
                .map(|table| self.compare(table, &pass, number == PASSES_MAX))
                .buffer_unordered(RANGES_AT_ONCE);
            while let Some(ended) = verdicts.next().await {
                let (table, verdict, counts) = match ended {
                    Ok(Some(ended)) => ended,
                    Ok(None) => {
                        is_complete = false;
                        continue;
                    }
                    Err(error) => {
                        self.range_permits.close();
                        failure.get_or_insert(error);
                        continue;
                    }
                };
                done.insert(table.clone());
                progress.tables_done.fetch_add(1, Ordering::Relaxed);
                outcome.rows += counts;
                self.record(table, verdict, outcome);
            }
            drop(verdicts);
            if let Some(error) = failure {
                return Err(error);
            }
            if is_complete {
                break;
            }
            pass = self.begin_pass(pass.repairs).await?;
        }
        Ok(pass)
    }

    /// Those of which the feed's filters leave anything to compare.
    fn tables_of(&self, pass: &Pass) -> Vec<Arc<CatalogTable>> {
        let tables = pass.catalog.replicated();
        tables.filter(|table| !self.selection.drops_all_rows(table)).cloned().collect()
    }

    /// `None` for a table that is left for the next pass.
    /// It fails only for what would keep every other table from being compared too.
    async fn compare(
        &self,
        table: Arc<CatalogTable>,
        pass: &Pass,
        is_last_pass: bool,
    ) -> Result<Option<(String, Verdict, RowCounts)>> {
        let name = table.to_string();
        let filtered = self.selection.filtered_rows(&table);
        let mut counts = RowCounts::default();
        let reader = match TableReader::new(table, &self.selection, pass.ts) {
            Ok(reader) => Arc::new(reader),
            Err(error) => return Ok(Some((name, Verdict::Unchecked(error), counts))),
        };
        let outcome = match self.open(&reader, pass).await {
            Ok(TableFit::Fits(_)) if filtered.explains_all() => {
                let why = "the feed's event filters would explain any difference in its rows; \
                           to go without it, leave it out of filter.rules";
                Ok(Verdict::Unchecked(Error::invalid(why)))
            }
            Ok(TableFit::Fits(target)) => {
                let context = self.context.clone();
                let comparison = Arc::new(TableComparison::new(
                    context,
                    reader.clone(),
                    target,
                    filtered,
                    pass.repairs,
                ));
                let compared = self.compare_rows(&comparison).await;
                counts = *comparison.counts();
                compared.map(|()| Verdict::Compared)
            }
            Ok(TableFit::Differs(differences)) => Ok(Verdict::OtherDefinition(differences)),
            Err(error) => Err(error),
        };
        let verdict = match outcome {
            Ok(Verdict::Compared) => return Ok(Some((name, Verdict::Compared, counts))),
            Ok(verdict) => verdict,
            Err(error) if error.kind() == ErrorKind::Invalid => Verdict::Unchecked(error),
            Err(error) => return Err(error.context(name)),
        };
        if !self.is_redefined(&reader).await? {
            return Ok(Some((name, verdict, counts)));
        }
        // Another pass would report the same rows again.
        if is_last_pass || counts.different > 0 {
            return Ok(Some((name, Verdict::Unchecked(redefined()), counts)));
        }
        Ok(None)
    }

    /// The feed may have yet to run the DDL that gave the source its definition.
    async fn open(&self, reader: &TableReader, pass: &Pass) -> Result<TableFit> {
        loop {
            let is_last_try = Instant::now() >= pass.deadline;
            if let fit @ Ok(TableFit::Fits(_)) = self.store.open_table(reader.schema()).await {
                return fit;
            }
            if is_last_try {
                break;
            }
            sleep(POLL_INTERVAL).await;
        }
        self.context.wait_for_feed(pass.ts).await?;
        retry(BACKOFF, OUTAGE_TIMEOUT, || self.store.open_table(reader.schema()), warn_of_retry)
            .await
    }

    async fn is_redefined(&self, reader: &TableReader) -> Result<bool> {
        let now = self.context.source.client.pd().now().await?;
        self.context.is_redefined(reader, now).await
    }

    /// After a failure it lets the ranges under way end, so that each gives up its GC hold.
    async fn compare_rows(&self, table: &Arc<TableComparison>) -> Result<()> {
        let mut tasks = JoinSet::new();
        let mut outcome = self.start_ranges(table, &mut tasks).await;
        while let Some(ended) = next_joined(&mut tasks).await {
            outcome = outcome.and(ended);
        }
        outcome
    }

    async fn start_ranges(
        &self,
        table: &Arc<TableComparison>,
        tasks: &mut JoinSet<Result<()>>,
    ) -> Result<()> {
        let mut start = None;
        loop {
            let permit = tokio::select! {
                biased;
                Some(ended) = next_joined(tasks) => {
                    ended?;
                    continue;
                }
                permit = self.range_permits.clone().acquire_owned() => permit,
            };
            let permit =
                permit.map_err(|_| Error::unavailable("another table has ended the run"))?;
            let cut = || table.range_from(start, self.context.pairing_rows());
            let range = retry(BACKOFF, OUTAGE_TIMEOUT, cut, warn_of_retry).await?;
            start = range.rows.end;
            let table = table.clone();
            tasks.spawn(async move {
                let _permit = permit;
                // Without a limit, no range is too large.
                compare_range(&table, &range).await.map(drop)
            });
            if start.is_none() {
                return Ok(());
            }
        }
    }

    fn record(&self, table: String, verdict: Verdict, outcome: &mut TableOutcome) {
        let report = &self.context.tables.on_finding;
        match verdict {
            Verdict::Compared => outcome.compared += 1,
            Verdict::OtherDefinition(differences) => {
                outcome.other_definitions += 1;
                for difference in differences {
                    report(&Finding::Definition { table: table.clone(), difference });
                }
            }
            Verdict::Unchecked(why) => {
                outcome.unchecked += 1;
                outcome.first_failure.get_or_insert_with(|| why.clone().context(&table));
                report(&Finding::Unchecked { table, why });
            }
        }
    }
}

fn warn_of_retry(error: &Error) {
    tracing::warn!(%error, "trying again");
}
