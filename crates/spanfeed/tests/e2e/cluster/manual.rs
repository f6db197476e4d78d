//! The manual's claims: the runbook's commands work, and the tests that it names exist.

use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

use super::*;
use crate::common::json_lines;
use crate::runbook::{Runbook, page};

fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

/// Writes for a while, as the clients of one side do.
async fn serve(cluster: &Cluster, seed: u64) {
    let workload = Workload::start(cluster.client(), seed);
    workload.advance(100).await;
    workload.stop().await;
}

#[tokio::test]
#[ignore = "slow; run scripts/test-slow"]
async fn the_runbook_switches_over_and_back_and_recovers_from_a_lost_primary() {
    let (mut a, b) = tokio::join!(nodes(1, ""), nodes(1, LONG_LEASE));
    let mut runbook =
        Runbook::open("failover.md", vec![("A", a.source.addrs()), ("B", b.source.addrs())]);
    serve(&a.source, 1).await;
    runbook.follow("Set up").await;
    serve(&a.source, 2).await;
    runbook.follow("Planned switch to the standby").await;
    serve(&b.source, 3).await;
    let expected = Contents::read(b.source.client()).await;
    runbook.follow("Planned switch back").await;
    expected.assert_same(&Contents::read(a.source.client()).await);

    a.catch_up("a-to-b").await;
    a[0].kill();
    a.source.client().put("stranded", "1").await;
    serve(&b.source, 4).await;
    let expected = Contents::read(b.source.client()).await;
    runbook.follow("The old primary returns").await;
    let saved = fs::read_to_string(runbook.dir.path().join("after-checkpoint.jsonl")).unwrap();
    assert!(json_lines(&saved).iter().any(|line| line["key"] == "stranded"), "{saved}");
    a.start(1).await;
    runbook.follow("Planned switch back").await;
    expected.assert_same(&Contents::read(a.source.client()).await);

    b.source.client().put("drifted", "1").await;
    runbook.follow("The standby has drifted").await;
    expected.assert_same(&Contents::read(b.source.client()).await);
    assert_eq!(runbook.unused, BTreeSet::new());
}

fn sources(dir: &Path) -> String {
    let read = |entry: std::io::Result<fs::DirEntry>| match entry.unwrap().path() {
        path if path.is_dir() => sources(&path),
        path if path.extension() == Some("rs".as_ref()) => fs::read_to_string(path).unwrap(),
        _ => String::new(),
    };
    fs::read_dir(dir).unwrap().map(read).collect()
}

/// The tests that the last cell of each case's row names. Each must exist.
fn named_tests(name: &str, cases: usize, is_case: fn(&str) -> bool) -> BTreeSet<String> {
    let (page, sources) = (page(name), sources(&repository().join("crates")));
    let (rows, mut named) =
        (Vec::from_iter(page.lines().filter(|it| is_case(it))), BTreeSet::new());
    assert_eq!(rows.len(), cases);
    for row in rows {
        let cell = row.trim_end_matches(" |").rsplit(" | ").next().unwrap();
        let tests = Vec::from_iter(cell.split('`').skip(1).step_by(2));
        assert!(!tests.is_empty(), "{row}");
        for test in tests {
            assert!(sources.contains(&format!("fn {test}(")), "there is no test {test}");
            named.insert(test.to_owned());
        }
    }
    named
}

#[test]
fn every_scenario_and_weakness_of_tikv_cdc_names_tests_that_exist() {
    named_tests("compatibility.md", 29 + 22, |line| {
        let name = line.split(' ').nth(1).unwrap_or_default();
        (line.starts_with("| `") && name.ends_with('`')) || line.starts_with("| W")
    });
}

#[test]
fn every_hazard_names_its_tests_and_every_such_test_is_named() {
    let named = named_tests("hazards.md", 24, |line| line.starts_with("| H"));
    let (sources, test) =
        (sources(&repository().join("crates")), Regex::new(r"fn (hazard_\w+)").unwrap());
    assert_eq!(named, test.captures_iter(&sources).map(|found| found[1].to_owned()).collect());
}
