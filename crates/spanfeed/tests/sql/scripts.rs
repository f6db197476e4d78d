//! The scripts of `testdata/tidb`.

use std::path::{Path as FilePath, PathBuf};

use futures::{StreamExt, stream};
use spanfeed_testkit::sql::has_live_tidb;

use crate::fault::{Outcome, caught};
use crate::feeds::{Path, Plan, Route};
use crate::judge::Target;
use crate::recording::{record, replay};
use crate::run::Run;
use crate::script::Script;

const LIVE_SCRIPTS_AT_ONCE: usize = 3;
/// A replay mostly waits for its feeds to start and end.
const REPLAYS_AT_ONCE: usize = 6;

#[tokio::test(flavor = "multi_thread")]
async fn each_case_ends_equal() {
    run_folder("cases").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn writes_in_every_state_of_each_ddl_end_equal() {
    run_folder("states").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn each_fault_that_a_seed_found_stays_repaired() {
    run_folder("found").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn each_table_that_is_copied_within_a_feed_ends_equal() {
    run_folder("copies").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn filters_by_value_and_other_names_give_the_rows_that_were_asked_for() {
    run_folder("settings").await;
}

/// The path `folded` is too slow for all scripts. These have each way in which a DDL moves rows.
#[tokio::test(flavor = "multi_thread")]
async fn an_archive_that_has_been_folded_across_ddl_restores_the_source() {
    for script in
        ["drop-partition", "exchange-partition", "reorganize-partition-by-row-id", "rewrite-column"]
    {
        let file = testdata("states").join(script).with_extension("sql");
        if let Err(fault) = run_file(&file, vec![(Path::Folded, Target::Mysql)]).await {
            panic!("{script}: {fault}");
        }
    }
}

/// In these, a DDL moves rows between folders.
#[tokio::test(flavor = "multi_thread")]
async fn files_that_are_consumed_across_ddl_restore_the_source() {
    let run = async |script: &str| {
        let file = testdata("states").join(script).with_extension("sql");
        let routes = vec![(Path::Csv, Target::Mysql), (Path::Parquet, Target::Mysql)];
        if let Err(fault) = run_file(&file, routes).await {
            panic!("{script}: {fault}");
        }
    };
    tokio::join!(run("drop-partition"), run("exchange-partition"));
}

/// Those that `SPANFEED_ROUTES` names, like `direct-mysql,redo-tidb`, or else `default`.
pub fn chosen_routes(default: Vec<Route>) -> Vec<Route> {
    let Ok(names) = std::env::var("SPANFEED_ROUTES") else { return default };
    let route = |name: &str| {
        let extra = [Path::Folded, Path::Canal, Path::Open, Path::Csv, Path::Parquet]
            .map(|path| [(path, Target::Mysql), (path, Target::Tidb)]);
        let mut known = all_routes().into_iter().chain(extra.into_iter().flatten());
        let found = known.find(|route| route_name(*route) == name);
        found.unwrap_or_else(|| panic!("there is no route {name} here"))
    };
    names.split_terminator(',').map(route).collect()
}

pub fn route_name((path, target): Route) -> String {
    format!("{path:?}-{target:?}").to_lowercase()
}

pub fn all_routes() -> Vec<Route> {
    let mut routes = Vec::new();
    for path in [Path::Direct, Path::Redo, Path::Resumed] {
        routes.push((path, Target::Mysql));
        if has_live_tidb() {
            routes.push((path, Target::Tidb));
        }
    }
    routes
}

/// `SPANFEED_SCRIPT` keeps the scripts with that text in their names, or is the path of another script.
async fn run_folder(folder: &str) {
    let folder = testdata(folder);
    let wanted = std::env::var("SPANFEED_SCRIPT").unwrap_or_default();
    let mut files = Vec::from_iter(folder.read_dir().unwrap().map(|entry| entry.unwrap().path()));
    files.retain(|file| {
        file.extension().is_some_and(|it| it == "sql") && name(file).contains(&wanted)
    });
    files.sort();
    if wanted.starts_with('/') {
        files = vec![PathBuf::from(&wanted)];
    }
    assert!(!files.is_empty(), "no script in {} has {wanted:?} in its name", folder.display());

    let run = async |file: PathBuf| {
        let outcome = caught(run_file(&file, chosen_routes(all_routes()))).await;
        match &outcome {
            Ok(()) => println!("ok {}", name(&file)),
            Err(fault) => println!("FAILED {}: {fault}\n", name(&file)),
        }
        outcome.err().map(|_| name(&file))
    };
    let at_once = if has_live_tidb() { LIVE_SCRIPTS_AT_ONCE } else { REPLAYS_AT_ONCE };
    let outcomes: Vec<_> = stream::iter(files).map(run).buffer_unordered(at_once).collect().await;
    let failed = Vec::from_iter(outcomes.into_iter().flatten());
    assert!(failed.is_empty(), "these scripts failed: {failed:?}");
}

async fn run_file(file: &FilePath, routes: Vec<Route>) -> Outcome {
    let script = Script::parse(&std::fs::read_to_string(file).unwrap());
    run_script(&script, &file.with_extension("jsonl.gz"), routes).await
}

pub async fn run_script(script: &Script, recording: &FilePath, routes: Vec<Route>) -> Outcome {
    let plan = Plan::of(script, routes);
    let is_recording = std::env::var_os("SPANFEED_RECORD").is_some();
    if !has_live_tidb() && !is_recording {
        return replay(script, recording, plan).await;
    }
    // What the source writes does not depend on the feeds, so a script that fails can be recorded too.
    let plan = if is_recording { Plan { routes: Vec::new(), ..plan } } else { plan };
    let mut run = Run::begin(plan, script.is_lenient).await;
    run.play(script).await?;
    if is_recording {
        record(&mut run, script, recording).await;
    }
    run.clean_up().await;
    Ok(())
}

pub fn testdata(folder: &str) -> PathBuf {
    FilePath::new(env!("CARGO_MANIFEST_DIR")).join("../../testdata/tidb").join(folder)
}

fn name(file: &FilePath) -> String {
    file.file_stem().unwrap().display().to_string()
}
