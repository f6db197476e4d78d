//! From a seed, several clients run random SQL on a live TiDB, and the target must end equal to it.

mod catalog;
mod columns;
mod copies;
mod ddl;
mod seed;
mod shrink;
mod tables;

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::PathBuf;

use futures::{StreamExt, stream};
use spanfeed_testkit::sql::live_source;

use self::seed::Seed;
use crate::fault::{FaultKind, caught};
use crate::feeds::{Path, Plan, Route};
use crate::judge::Target;
use crate::run::Run;
use crate::scripts::{chosen_routes, route_name};

const SEEDS_DEFAULT: u64 = 200;
const SEEDS_AT_ONCE: usize = 5;

/// Each seed takes one of these.
const ROUTES: [Route; 7] = [
    (Path::Direct, Target::Mysql),
    (Path::Direct, Target::Tidb),
    (Path::Redo, Target::Mysql),
    (Path::Direct, Target::Mysql),
    (Path::Resumed, Target::Mysql),
    (Path::Direct, Target::Mysql),
    (Path::Redo, Target::Tidb),
];

struct Report {
    seed: u64,
    has_passed: bool,
    /// The kinds of DDL that the source took.
    accepted: BTreeSet<&'static str>,
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a live TiDB; run scripts/differential"]
async fn random_sql_ends_equal() {
    let seeds = chosen_seeds();
    let count = seeds.end - seeds.start;
    // An index that is ingested takes several times as long. The scripts in `states` cover that way.
    let mut source = live_source().await.tidb.session().await;
    source.query("SET GLOBAL tidb_ddl_enable_fast_reorg = OFF").await;
    let runs = stream::iter(seeds).map(|seed| run_seed(seed, count == 1));
    let reports: Vec<_> = runs.buffer_unordered(SEEDS_AT_ONCE).collect().await;
    source.query("SET GLOBAL tidb_ddl_enable_fast_reorg = DEFAULT").await;

    let failed = BTreeSet::from_iter(reports.iter().filter(|it| !it.has_passed).map(|it| it.seed));
    let mut unused = BTreeSet::from_iter(ddl::KINDS.iter().map(|kind| kind.name));
    unused.extend(copies::KINDS);
    unused.retain(|name| !reports.iter().any(|report| report.accepted.contains(name)));
    println!("the source took no DDL of these kinds: {unused:?}");
    assert!(failed.is_empty(), "{} of {count} seeds failed: {failed:?}", failed.len());
    // A kind that the source always refuses tests nothing.
    assert!(unused.is_empty() || count < SEEDS_DEFAULT);
}

/// `SPANFEED_SEEDS` is a count, or a range like `7..8`.
fn chosen_seeds() -> Range<u64> {
    let text = std::env::var("SPANFEED_SEEDS").unwrap_or(SEEDS_DEFAULT.to_string());
    let (start, end) = text.split_once("..").unwrap_or(("0", &text));
    let seeds = start.parse().unwrap()..end.parse().unwrap();
    assert!(!seeds.is_empty(), "SPANFEED_SEEDS names no seed");
    seeds
}

async fn run_seed(number: u64, should_shrink: bool) -> Report {
    let routes = chosen_routes(vec![ROUTES[number as usize % ROUTES.len()]]);
    let mut seed = Seed::new(number, routes.iter().all(|(path, _)| *path != Path::Resumed));
    let is_copy = seed.choose_copy();
    let plan = Plan {
        databases: seed.databases(),
        models: Default::default(),
        settings: String::new(),
        is_copy,
        sets_globals: false,
        target_setup: Vec::new(),
        routes: routes.clone(),
    };
    let mut run = Run::begin(plan, true).await;
    let mut outcome = caught(seed.play(&mut run)).await;
    if let Err(fault) = &mut outcome
        && fault.kind == FaultKind::Differs
    {
        fault.detail += &seed.damage_in_source(&mut run).await;
    }
    let mut script = run.transcript.clone();
    let cleaning = caught(async {
        run.clean_up().await;
        Ok(())
    });
    let outcome = outcome.and(cleaning.await);

    match &outcome {
        Ok(()) => println!("ok seed {number}"),
        Err(fault) => {
            if should_shrink && fault.kind != FaultKind::Harness {
                script = shrink::shrink(script, &routes, fault).await;
            }
            let file =
                PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(format!("seed-{number}.sql"));
            std::fs::write(&file, script.to_string()).unwrap();
            let routes = Vec::from_iter(routes.into_iter().map(route_name)).join(",");
            println!("FAILED seed {number} on {routes}: {fault}\n{}:\n{script}", file.display());
        }
    }
    Report { seed: number, has_passed: outcome.is_ok(), accepted: seed.accepted }
}
