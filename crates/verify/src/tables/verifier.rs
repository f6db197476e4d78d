//! One comparison of a feed's tables, from the connections to the counts.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use spanfeed_core::task::next_joined;
use spanfeed_core::{Error, ErrorKind, Mode, Result, Ts};
use spanfeed_engine::load_catalog;
use spanfeed_feed::{ConnectedFeed, FeedSpec};
use spanfeed_sink::{TableFit, TableStore};
use spanfeed_tidb::{Catalog, CatalogTable, Selection, TableReader};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::comparison::{Context, TableComparison, redefined};
use super::options::TableOptions;
use super::range::compare_range;
use super::report::{Finding, RowCounts, TableOutcome};
use crate::options::{VerifyOptions, no_database};
use crate::pacer::Pacer;

const RANGES_AT_ONCE: usize = 4;
/// A table that a DDL changes while it is compared is left for the next pass.
const PASSES_MAX: usize = 3;
const POLL_INTERVAL: Duration = Duration::from_millis(250);

struct Verifier<'a> {
    context: Arc<Context>,
    selection: Arc<Selection>,
    store: &'a dyn TableStore,
    range_permits: Arc<Semaphore>,
}

/// One reading of the source's definitions.
struct Pass {
    catalog: Catalog,
    ts: Ts,
    /// By then the target must have these definitions.
    deadline: Instant,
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
    let (Some(store), Some(config), Some(settings)) =
        (destination.store().tables(), spec.selection.tables()?, &spec.selection.file.tables)
    else {
        return Err(no_database(Mode::Table));
    };
    let pacer = Pacer::new(options.rate);
    let range_bytes = tables.memory_bytes / RANGES_AT_ONCE;
    let verifier = Verifier {
        context: Arc::new(Context { source, options, tables, pacer, range_bytes }),
        selection: config.selection,
        store,
        range_permits: Arc::new(Semaphore::new(RANGES_AT_ONCE)),
    };
    let pass = verifier.begin_pass().await?;
    destination
        .check_tables(&mut pass.catalog.replicated().map(|it| it.describe().map(Arc::new)))?;
    if verifier.context.options.repairs {
        verifier.refuse_unreadable(&pass).await?;
    }
    let mut outcome = TableOutcome::default();
    let pass = verifier.compare_all(pass, &mut outcome).await?;
    for table in pass.catalog.ineligible() {
        if settings.ignores_ineligible {
            outcome.left_out += 1;
        } else {
            let why = "it has no primary key and no NOT NULL unique key, so the feed leaves it out; \
                       set force-replicate, or ignore-ineligible-table = true";
            verifier.record(
                table.to_string(),
                Verdict::Unchecked(Error::invalid(why)),
                &mut outcome,
            );
        }
    }
    if outcome.compared + outcome.other_definitions + outcome.unchecked == 0 {
        return Err(Error::invalid("the feed carries no table; check filter.rules and --keyspace"));
    }
    Ok(outcome)
}

impl Verifier<'_> {
    async fn begin_pass(&self) -> Result<Pass> {
        let source = &self.context.source.client;
        let ts = source.pd().now().await?;
        let deadline = Instant::now() + self.context.options.settle;
        let catalog = load_catalog(source, self.selection.clone(), ts).await?;
        Ok(Pass { catalog, ts, deadline })
    }

    /// A target that lacks a table may well be the wrong one, so nothing is written to it.
    async fn refuse_unreadable(&self, pass: &Pass) -> Result<()> {
        for table in self.tables_of(pass) {
            let reader = TableReader::new(table.clone(), &self.selection.zone, pass.ts)?;
            if let Err(error) = self.open(&reader, pass).await
                && !self.is_redefined(&reader).await?
            {
                return Err(error.context("nothing was repaired"));
            }
        }
        Ok(())
    }

    /// Returns the last pass.
    async fn compare_all(&self, mut pass: Pass, outcome: &mut TableOutcome) -> Result<Pass> {
        let progress = &self.context.tables.progress;
        let mut done = BTreeSet::new();
        for number in 1..=PASSES_MAX {
            let mut waiting = self.tables_of(&pass);
            waiting.retain(|table| !done.contains(&table.to_string()));
            progress.tables.store((done.len() + waiting.len()) as u64, Ordering::Relaxed);
            let mut is_complete = true;
            let mut verdicts = stream::iter(waiting)
                .map(|table| self.compare(table, &pass, number == PASSES_MAX))
                .buffer_unordered(RANGES_AT_ONCE);
            while let Some(ended) = verdicts.try_next().await? {
                let Some((table, verdict, counts)) = ended else {
                    is_complete = false;
                    continue;
                };
                done.insert(table.clone());
                progress.tables_done.fetch_add(1, Ordering::Relaxed);
                outcome.rows += counts;
                self.record(table, verdict, outcome);
            }
            drop(verdicts);
            if is_complete {
                break;
            }
            pass = self.begin_pass().await?;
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
        let reader = match TableReader::new(table, &self.selection.zone, pass.ts) {
            Ok(reader) => Arc::new(reader),
            Err(error) => return Ok(Some((name, Verdict::Unchecked(error), counts))),
        };
        let outcome = match self.open(&reader, pass).await {
            Ok(TableFit::Fits(target)) => {
                let context = self.context.clone();
                let comparison =
                    Arc::new(TableComparison::new(context, reader.clone(), target, filtered));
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
        while Instant::now() < pass.deadline {
            if let fit @ Ok(TableFit::Fits(_)) = self.store.open_table(reader.schema()).await {
                return fit;
            }
            sleep(POLL_INTERVAL).await;
        }
        if let fit @ Ok(TableFit::Fits(_)) = self.store.open_table(reader.schema()).await {
            return fit;
        }
        self.context.wait_for_feed(pass.ts).await?;
        self.store.open_table(reader.schema()).await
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
            let range = table.range_from(start).await?;
            start = range.rows.end;
            let table = table.clone();
            tasks.spawn(async move {
                let _permit = permit;
                compare_range(&table, &range).await
            });
            if start.is_none() {
                return Ok(());
            }
        }
    }

    fn record(&self, table: String, verdict: Verdict, outcome: &mut TableOutcome) {
        let report = self.context.tables.on_finding;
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
