//! `verify`, and a feed's own check, beside a TiDB whose clients never pause.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use fastrand::Rng;
use serde_json::Value;

use spanfeed_testkit::Feed;
use spanfeed_testkit::sql::Endpoint;

use crate::fault::Outcome;
use crate::feeds::{Path, Plan};
use crate::judge::{Target, drop_databases};
use crate::run::Run;
use crate::script::{Script, Step};
use crate::scripts::{all_routes, chosen_routes};

const BINARY: &str = env!("CARGO_BIN_EXE_spanfeed");
const ROWS_PER_INSERT: u64 = 5000;
/// The clients leave the rows up to here alone.
const QUIET_ROWS: u64 = 100;

/// Each type, a value, and the nearest other one.
const COLUMNS: [(&str, &str, &str); 30] = [
    ("TINYINT", "-128", "-127"),
    ("SMALLINT UNSIGNED", "65535", "65534"),
    ("MEDIUMINT", "8388607", "8388606"),
    ("INT(8) ZEROFILL", "42", "43"),
    ("BIGINT UNSIGNED", "18446744073709551615", "18446744073709551614"),
    ("DECIMAL(65,30)", "-1.000000000000000000000000000001", "-1.000000000000000000000000000002"),
    ("FLOAT", "1.0000001", "1.0000002"),
    ("FLOAT(7,3)", "1.001", "1.002"),
    ("DOUBLE", "-1.2345678901234567e-300", "-1.2345678901234569e-300"),
    ("BIT(64)", "18446744073709551615", "18446744073709551614"),
    ("DATE", "'2024-02-29'", "'2024-02-28'"),
    ("DATETIME(6)", "'9999-12-31 23:59:59.999999'", "'9999-12-31 23:59:59.999998'"),
    ("TIMESTAMP(3) NULL", "'2024-03-31 01:30:00.001'", "'2024-03-31 01:30:00.002'"),
    ("TIME(6)", "'-838:59:58.000001'", "'-838:59:58.000002'"),
    ("YEAR", "2155", "2154"),
    ("CHAR(10)", "'a  '", "'A'"),
    ("VARCHAR(10) COLLATE utf8mb4_general_ci", "'é😀'", "'é😀 '"),
    ("VARCHAR(10) CHARSET latin1", "'é'", "'è'"),
    ("VARCHAR(10) CHARSET gbk", "'中'", "'丰'"),
    ("BINARY(4)", "x'ff'", "x'ff000001'"),
    ("VARBINARY(4)", "x'00'", "x'0000'"),
    ("TEXT", "''", "NULL"),
    ("LONGBLOB", "x'80'", "x'81'"),
    ("ENUM('2','1')", "'1'", "'2'"),
    ("ENUM('😀','😁')", "1", "2"),
    ("SET('a','b','c')", "'a,c'", "'a,b'"),
    ("SET(WIDE)", "'m0,m63'", "'m1,m63'"),
    (
        "JSON",
        r#"'{"bb": [2.0, 1e20], "a": 18446744073709551615}'"#,
        r#"'{"bb": [2.0, 1e20], "a": 18446744073709551614}'"#,
    ),
    ("JSON", "'[0.1]'", "'[0.2]'"),
    ("VECTOR(2)", "'[1,2.5]'", "'[1,2.6]'"),
];

/// Each table's definition around `id` and `n`, and the key of the row numbered `i`. Each orders its
/// rows in another way.
const KEYS: [(&str, &str, &str); 5] = [
    (
        "halves",
        "(id BIGINT UNSIGNED PRIMARY KEY, n INT) PARTITION BY KEY (id) PARTITIONS 3",
        "CAST(i AS UNSIGNED) + IF(i % 2, 9223372036854775808, 0)",
    ),
    (
        "pairs",
        "(id INT, n INT, part INT AS (id % 7) VIRTUAL, kind ENUM('z','a') DEFAULT 'a', PRIMARY KEY (id, kind) CLUSTERED)",
        "-i",
    ),
    (
        "folded",
        "(id VARCHAR(20) COLLATE utf8mb4_general_ci PRIMARY KEY CLUSTERED, n INT)",
        "CONCAT(IF(i % 2, 'a', 'B'), i)",
    ),
    (
        "hidden",
        "(id DATETIME(3) NOT NULL UNIQUE, n INT) SHARD_ROW_ID_BITS = 4",
        "TIMESTAMP '2024-01-01 00:00:00' + INTERVAL i SECOND",
    ),
    ("prefixed", "(id TEXT NOT NULL, n INT, PRIMARY KEY (id(8)))", "CONCAT(i, ' and so on')"),
];

/// `SPANFEED_VERIFY_ROWS` is the size of the table with every type, and `SPANFEED_VERIFY_RUNS` how often
/// the equal target is compared.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a live TiDB"]
async fn verify_finds_each_planted_difference_in_a_busy_target_and_no_other() {
    if let Err(fault) = verify_under_load().await {
        panic!("{fault}");
    }
}

async fn verify_under_load() -> Outcome {
    let rows = setting("SPANFEED_VERIFY_ROWS", 2000).max(10 * QUIET_ROWS);
    let mut routes = chosen_routes(all_routes());
    routes.retain(|(path, _)| *path == Path::Direct);
    let script = Script::parse(&setup("verified", rows));
    let mut run = Run::begin(Plan::of(&script, routes.clone()), false).await;
    for step in script.steps {
        run.step(step).await?;
    }
    run.step(Step::CatchUp).await?;

    let is_over = AtomicBool::new(false);
    let load = write(run.source.tidb, "verified", rows, &is_over);
    let checks = async {
        for (_, target) in routes {
            check(&run, target).await;
        }
        is_over.store(true, Ordering::Relaxed);
    };
    tokio::join!(load, checks);
    run.finish().await?;
    run.clean_up().await;
    Ok(())
}

async fn check(run: &Run, target: Target) {
    // The least memory cuts even a small table into ranges.
    for memory in ["--memory=4MiB", "--memory=512MiB"]
        .iter()
        .cycle()
        .take(setting("SPANFEED_VERIFY_RUNS", 2) as usize)
    {
        let began = Instant::now();
        let exit = run.feeds.verify(target, &[memory]).await;
        assert_eq!(exit.assert_code(0).stdout, "");
        println!("{target:?}, {memory}, {:?}: {}", began.elapsed(), exit.stderr.trim());
    }

    let mut expected = plant(target, "verified").await;
    expected.sort();
    let exit = run.feeds.verify(target, &["--repair", "--delete-extra"]).await;
    // Each line loses its key, unless that is the number of a column.
    let mut found =
        Vec::from_iter(exit.assert_code(0).stdout.replace('`', "").lines().map(|line| {
            let (start, rest) = line.split_once(" (").expect("a row's line has a key");
            let columns = rest.rsplit_once(')').expect("a key ends").1;
            if start.ends_with(".every") { line.to_owned() } else { format!("{start}{columns}") }
        }));
    found.sort();
    assert_eq!(found, expected, "{target:?}");
}

/// The same variables hold, with a round for each run.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a live TiDB"]
async fn a_feed_finds_each_planted_difference_unaided_and_no_other() {
    let rows = setting("SPANFEED_VERIFY_ROWS", 2000).max(10 * QUIET_ROWS);
    let script = Script::parse(&setup("checked", rows));
    let mut run = Run::begin(Plan::of(&script, Vec::new()), false).await;
    for step in script.steps {
        run.step(step).await.unwrap_or_else(|fault| panic!("{fault}"));
    }
    let mut routes = chosen_routes(all_routes());
    routes.retain(|(path, _)| *path == Path::Direct);

    let is_over = AtomicBool::new(false);
    let load = write(run.source.tidb, "checked", rows, &is_over);
    let checks = async {
        for (_, target) in routes {
            check_unaided(&run, target).await;
        }
        is_over.store(true, Ordering::Relaxed);
    };
    tokio::join!(load, checks);
    run.clean_up().await;
}

async fn check_unaided(run: &Run, target: Target) {
    let databases = &run.feeds.plan.databases;
    drop_databases(&mut target.session().await, databases).await;
    let file = tempfile::NamedTempFile::new().unwrap();
    let settings = "[filter]\nrules = ['checked.*']\n[verify]\ndelay = '0s'\ninterval = '1s'\ncpu-percent = 100";
    std::fs::write(&file, settings).unwrap();
    let source = vec!["--pd".into(), run.source.pd.to_string()];
    let mut feed = Feed::with_source(BINARY, source, &target.endpoint().await.uri()).args(&[
        "--mode=table",
        "--copy",
        "--config",
        file.path().to_str().unwrap(),
    ]);
    feed.start().await;

    let mut source = run.source.tidb.session().await;
    for _ in 0..setting("SPANFEED_VERIFY_RUNS", 2) {
        let round = next_round(&feed);
        let ddl = async {
            for change in ["ADD added INT DEFAULT 7", "DROP added"] {
                source.query(&format!("ALTER TABLE checked.folded {change}")).await;
            }
        };
        let (found, ()) = tokio::join!(round, ddl);
        assert_eq!(found["differences"], 0, "{target:?}: {found}");
    }
    wait_for_round(&feed, "equal", 0).await;
    assert!(!feed.process().stderr().contains("differs"), "{}", feed.process().stderr());

    let planted = plant(target, "checked").await.len();
    println!("{target:?}: {}", wait_for_round(&feed, "different", planted).await);
    feed.stop().await;
    std::fs::write(&file, format!("{settings}\nrepair = true\ndelete-extra = true")).unwrap();
    feed.start().await;
    println!("{target:?}: {}", wait_for_round(&feed, "equal", 0).await);
    assert_eq!(feed.metric("verify_repaired_total").await, planted as f64);
    feed.stop().await;
    drop_databases(&mut target.session().await, databases).await;
}

/// What the next round to end has found.
async fn next_round(feed: &Feed) -> Value {
    let last = feed.metric("verify_round_time_seconds").await;
    feed.wait_for_metric("verify_round_time_seconds", last + 0.0005).await;
    feed.health().await["verification"].take()
}

/// The round that is under way may have begun too early.
async fn wait_for_round(feed: &Feed, verdict: &str, differences: usize) -> Value {
    let mut found = next_round(feed).await;
    if found["verdict"] != verdict || found["differences"] != differences {
        found = next_round(feed).await;
    }
    assert!(found["verdict"] == verdict && found["differences"] == differences, "{found}");
    found
}

/// Returns what `verify` must say.
async fn plant(target: Target, db: &str) -> Vec<String> {
    let mut session = target.session().await;
    session.query(&format!("USE {db}")).await;
    let mut expected = Vec::new();
    for (id, (_, _, other)) in (1..).zip(COLUMNS) {
        session.query(&format!("UPDATE every SET c{id} = {other} WHERE id = {id}")).await;
        expected.push(format!("differs {db}.every (id={id}): c{id}"));
    }
    session.query(&format!("UPDATE every SET id = 0 WHERE id = {QUIET_ROWS}")).await;
    expected.push(format!("missing {db}.every (id={QUIET_ROWS})"));
    expected.push(format!("extra {db}.every (id=0)"));
    for (table, _, key) in KEYS {
        session.query(&format!("UPDATE {table} SET n = -1 WHERE n = 1")).await;
        session.query(&format!("DELETE FROM {table} WHERE n = 2")).await;
        session
            .query(&format!("INSERT INTO {table} (id, n) SELECT {key}, 0 FROM (SELECT 0 AS i) one"))
            .await;
        expected.push(format!("differs {db}.{table}: n"));
        expected.push(format!("missing {db}.{table}"));
        expected.push(format!("extra {db}.{table}"));
    }
    expected
}

fn setup(db: &str, rows: u64) -> String {
    let wide = Vec::from_iter((0..64).map(|at| format!("'m{at}'"))).join(",");
    let columns = (1..)
        .zip(COLUMNS)
        .map(|(id, (kind, ..))| format!(", c{id} {}", kind.replace("WIDE", &wide)));
    let values = COLUMNS.map(|(_, value, _)| value).join(", ");
    let mut script = format!(
        "-- copy\nCREATE DATABASE {db}; USE {db};\nSET time_zone = '+00:00', cte_max_recursion_depth = {ROWS_PER_INSERT};\n\
         CREATE TABLE every (id BIGINT PRIMARY KEY, n INT{});\n",
        String::from_iter(columns)
    );
    let numbers = |first: u64, last: u64| {
        format!(
            "WITH RECURSIVE up (i) AS (SELECT {first} UNION ALL SELECT i + 1 FROM up WHERE i < {last})"
        )
    };
    for first in (1..=rows).step_by(ROWS_PER_INSERT as usize) {
        let numbers = numbers(first, rows.min(first + ROWS_PER_INSERT - 1));
        script += &format!("INSERT INTO every {numbers} SELECT i, i, {values} FROM up;\n");
    }
    for (table, definition, key) in KEYS {
        script += &format!("CREATE TABLE {table} {definition};\n");
        let numbers = numbers(1, rows.min(ROWS_PER_INSERT));
        script += &format!("INSERT INTO {table} (id, n) {numbers} SELECT {key}, i FROM up;\n");
    }
    script + "-- feed starts\n"
}

/// One row never rests, and others change, go and come back.
async fn write(tidb: Endpoint, db: &str, rows: u64, is_over: &AtomicBool) {
    let mut random = Rng::with_seed(1);
    let mut session = tidb.session().await;
    session.query(&format!("USE {db}")).await;
    while !is_over.load(Ordering::Relaxed) {
        let id = random.u64(QUIET_ROWS + 1..=rows);
        let i = random.u64(QUIET_ROWS + 1..=2 * QUIET_ROWS);
        let (table, _, key) = KEYS[random.usize(..KEYS.len())];
        let key = format!("SELECT {key} FROM (SELECT {i} AS i) one");
        let other = match random.bool() {
            true => format!("DELETE FROM {table} WHERE id = ({key})"),
            false => format!("REPLACE INTO {table} (id, n) VALUES (({key}), {id})"),
        };
        session.query(&format!("UPDATE every SET n = n + 1 WHERE id IN ({rows}, {id})")).await;
        session.query(&other).await;
    }
}

fn setting(variable: &str, default: u64) -> u64 {
    std::env::var(variable).map_or(default, |text| text.parse().expect("it is a number"))
}
