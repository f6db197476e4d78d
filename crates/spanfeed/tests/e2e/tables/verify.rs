//! `verify --mode table`, against a real MySQL or MariaDB. The `sql` suite has every column type.

use std::cell::Cell;
use std::process::Command;
use std::time::Duration;

use serde_json::{Value, json};
use spanfeed_testkit::mysql::{DisconnectProxy, Mariadb, Mysql};
use spanfeed_testkit::sim::tidb::{Datum, Write, add_column, id_of, put_row};
use spanfeed_testkit::sql::Endpoint;
use spanfeed_testkit::{Cluster, Exit, Feed, Nodes, Process, until};

use super::{Tidb, api_v1, config, make_unique, no_row, path, row, simulated_tidb, tidb};
use crate::common::{BINARY, command, run};

const FORCE: &str = "force-replicate = true";
/// For servers at rest, where no difference needs time to settle.
const AT_ONCE: &str = "--settle=0s";
const NOT_NULL: u64 = 1;
const DATE: u8 = 10;

fn verify(source: &Cluster, uri: &str, args: &[&str]) -> Command {
    let mut verify = command("verify", source, &["--mode=table", "--sink-uri", uri]);
    verify.args(args);
    verify
}

/// `expected` is in order, and has no backquotes.
#[track_caller]
fn assert_finds(exit: &Exit, code: i32, expected: &[&str]) {
    let stdout = exit.assert_code(code).stdout.replace('`', "");
    let mut found = Vec::from_iter(stdout.lines());
    found.sort_unstable();
    assert_eq!(found, expected, "{}", exit.stderr);
}

/// A table whose record keys hold a hidden row id.
fn without_primary_key(name: &str, columns: &str) -> Value {
    let mut table = tidb::table(name, columns);
    table["pk_is_handle"] = false.into();
    table["cols"][0]["type"]["Flag"] = 0.into();
    table
}

/// `n int, k varchar`, of which `k` is the key.
pub(super) fn keyed_by_text(name: &str) -> Value {
    let mut table = without_primary_key(name, "n int, k varchar");
    make_unique(&mut table);
    table["cols"][1]["type"]["Flag"] = NOT_NULL.into();
    table["cols"][1]["type"]["Collate"] = "utf8mb4_general_ci".into();
    table
}

pub(super) fn hidden_row(table: &Value, row_id: i64, n: i64, text: &str) -> Write {
    put_row(id_of(table), row_id, &[(1, Datum::Int(n)), (2, text.into())])
}

async fn copy(source: &Cluster, uri: &str, args: &[&str]) -> Feed {
    let mut feed = Feed::new(BINARY, source, uri).args(&["--mode=table", "--copy"]).args(args);
    feed.start().await;
    feed.catch_up(source).await;
    feed
}

#[tokio::test(flavor = "multi_thread")]
async fn each_difference_is_named_and_repaired_whatever_orders_the_rows() {
    let ((source, db), server) = tokio::join!(tidb(), Mysql::start());
    // In the least memory these take several ranges, and files. The rows alternate between partitions.
    let mut ranged = tidb::table("ranged", "id int, n int, s varchar");
    let partitions = [tidb::new_id(), tidb::new_id()];
    let definitions = partitions.map(|id| json!({"id": id, "name": format!("p{id}")}));
    ranged["partition"] =
        json!({"enable": true, "type": 2, "expr": "`id`", "definitions": definitions});
    let named = keyed_by_text("named");
    let keyless = without_primary_key("keyless", "n int, s varchar");
    for table in [&ranged, &named, &keyless] {
        db.ddl(3, table, "").await;
    }
    let ranged_row =
        |id: i64| put_row(partitions[id as usize % 2], id, &[(2, id.into()), (3, "s".into())]);
    db.commit((-1000..2500).map(ranged_row)).await;
    db.commit((1..=2500).map(|n| hidden_row(&named, -n, n, &format!("k{n}")))).await;
    db.commit([1, 2, 3].map(|row_id| hidden_row(&keyless, row_id, 7, "same"))).await;
    server.sql(
        "CREATE DATABASE d; USE d; SET cte_max_recursion_depth = 4000; \
         CREATE TABLE ranged (s TEXT, id BIGINT PRIMARY KEY, n DECIMAL(12,2), own INT DEFAULT 0); \
         CREATE TABLE named (n INT, k VARCHAR(255) COLLATE utf8mb4_general_ci NOT NULL UNIQUE); \
         CREATE TABLE keyless (n INT, s VARCHAR(255)); \
         INSERT INTO ranged WITH RECURSIVE up (n) AS (SELECT -1000 UNION SELECT n + 1 FROM up WHERE n < 2499) \
           SELECT 's', n, n, 5 FROM up; \
         INSERT INTO named SELECT id + 1, CONCAT('k', id + 1) FROM ranged WHERE id >= 0; \
         INSERT INTO keyless VALUES (7, 'same'), (7, 'same'), (7, 'same'); \
         SET GLOBAL sql_select_limit = 100",
    );
    let file = config(FORCE);
    let check = async |args: &[&str]| {
        let common = [AT_ONCE, "--memory=4MiB", "--config", path(&file)];
        run(verify(&source, &server.uri(), &common).args(args)).await
    };
    let equal = check(&[]).await;
    assert_finds(&equal, 0, &[]);
    assert!(equal.stderr.contains("equal: 6003 rows of 3 tables"), "{}", equal.stderr);
    let cutter =
        DisconnectProxy::before(server.addr, &["SET net_write_timeout", "SELECT `id` FROM"]).await;
    let cut = run(&mut verify(&source, &cutter.uri, &[AT_ONCE, "--config", path(&file)])).await;
    assert!(cut.assert_code(0).stderr.contains("equal: 6003 rows of 3 tables"), "{cut:?}");
    assert!(cutter.has_made_every_cut());

    server.sql(
        "USE d; UPDATE ranged SET n = 2000.01, s = 'S' WHERE id = 2000; DELETE FROM ranged WHERE id = -1000; \
         INSERT INTO ranged VALUES ('s', 9000000000, 1, 0); UPDATE named SET n = NULL WHERE k = 'k5'; \
         UPDATE named SET k = 'K9' WHERE k = 'k9'; INSERT INTO named VALUES (0, 'zz'); \
         DELETE FROM keyless LIMIT 1",
    );
    let expected = [
        r#"differs d.named (k="k5"): n"#,
        "differs d.ranged (id=2000): n, s",
        r#"extra d.named (k="K9")"#,
        r#"extra d.named (k="zz")"#,
        "extra d.ranged (id=9000000000)",
        r#"missing d.keyless (n=7, s="same"): 3 in the source, 2 in the target"#,
        r#"missing d.named (k="k9")"#,
        "missing d.ranged (id=-1000)",
    ];
    assert_finds(&check(&[]).await, 1, &expected);
    let partial = check(&["--repair"]).await;
    assert_finds(&partial, 1, &expected);
    for reason in
        ["3 of them are extra", "1 of them stays since another", "1 of them stays since the table"]
    {
        assert!(partial.stderr.contains(reason), "{partial:?}");
    }
    assert_eq!(server.sql("SELECT n, s, own FROM d.ranged WHERE id = 2000"), "2000.00\ts\t5\n");
    server.sql("INSERT INTO d.keyless VALUES (7, 'same')");
    assert_finds(
        &check(&["--repair", "--delete-extra"]).await,
        0,
        &[2, 3, 4, 6].map(|at| expected[at]),
    );
    assert_finds(&check(&[]).await, 0, &[]);

    // The limit would keep this query open for most of an hour.
    let slow = ["--rate-limit=1", AT_ONCE];
    let only_named = config("[filter]\nrules = ['d.named']");
    let slow =
        Process::spawn(verify(&source, &server.uri(), &slow).args(["--config", path(&only_named)]));
    until("a GC hold", || async { source.gc_holds().await.keys().any(|id| id.contains("verify")) })
        .await;
    let mut wider = named.clone();
    add_column(&mut wider, "added int");
    db.ddl(5, &wider, "ALTER TABLE named ADD added INT").await;
    assert_finds(&slow.exit().await, 1, &["definition d.named: column added is missing"]);
    assert!(source.gc_holds().await.keys().all(|id| !id.starts_with("spanfeed")));
}

#[tokio::test(flavor = "multi_thread")]
async fn ten_times_the_rows_of_one_range_take_no_more_memory() {
    let ((source, db), server) = tokio::join!(tidb(), Mariadb::start());
    db.ddl(3, &keyed_by_text("named"), "").await;
    server.sql(
        "CREATE DATABASE d COLLATE utf8mb4_general_ci; \
         CREATE TABLE d.named (n INT, k VARCHAR(255) PRIMARY KEY)",
    );
    // The source has deleted them all, which spares the test its time to write them.
    let file = config("[[filter.event-filters]]\nmatcher = ['d.*']\nignore-event = ['delete']");
    let peak_memory = async |rows: u64| {
        server.sql(&format!(
            "USE d; INSERT IGNORE INTO named SELECT seq, LPAD(seq, 200, 'k') FROM seq_1_to_{rows}"
        ));
        let args = ["--memory=4MiB", "--config", path(&file)];
        let process = Process::spawn(&mut verify(&source, &server.uri(), &args));
        let peak = Cell::new(0);
        until("the end", || async { process.try_peak_memory().map(|it| peak.set(it)).is_none() })
            .await;
        let exit = process.exit().await;
        assert!(
            exit.assert_code(0).stderr.contains(&format!("; {rows} rows differ as")),
            "{exit:?}"
        );
        peak.get()
    };
    let small = peak_memory(10_000).await;
    let large = peak_memory(100_000).await;
    assert!(large < small + (12 << 20), "{small} and {large} bytes, for 20 MB of keys");
}

#[tokio::test(flavor = "multi_thread")]
async fn under_load_a_healthy_feed_passes_and_a_wrong_row_or_a_stopped_feed_does_not() {
    let ((source, db), server) = tokio::join!(tidb(), Mysql::start());
    let counters = db.create("counters", "id int, n int").await;
    let named = keyed_by_text("named");
    let keyless = without_primary_key("keyless", "n int, s varchar");
    db.ddl(3, &named, "").await;
    db.ddl(3, &keyless, "").await;
    db.put(&counters, 0, &[0.into()]).await;
    let file = config(FORCE);
    let feed = copy(&source, &server.uri(), &["--config", path(&file)]).await;

    // Row 1 never rests, rows come and go, and the key `moving` gets a new row id each time.
    let round = Cell::new(1);
    let load = async {
        loop {
            let n = round.get();
            db.commit([
                row(&counters, 1, &[n.into()]),
                row(&counters, n + 10, &[n.into()]),
                no_row(&counters, n + 5),
                hidden_row(&named, n, n, "moving"),
                no_row(&named, n - 1),
                hidden_row(&keyless, n, n % 2, "repeated"),
            ])
            .await;
            round.set(n + 1);
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    let check = async |args: &[&str]| {
        run(verify(&source, &server.uri(), &["--config", path(&file)]).args(args)).await
    };
    let checks = async {
        until("some writes", || async { round.get() > 20 }).await;
        for _ in 0..2 {
            assert_finds(&check(&["--settle=60s"]).await, 0, &[]);
        }
        server.sql("UPDATE d.counters SET n = 1 WHERE id = 0");
        assert_finds(
            &check(&["--settle=5s", "--repair"]).await,
            0,
            &["differs d.counters (id=0): n"],
        );
        assert_eq!(server.sql("SELECT n FROM d.counters WHERE id = 0"), "0\n");

        feed.stop().await;
        let goal = round.get() + 2;
        until("more writes", || async { round.get() > goal }).await;
        let behind = check(&[AT_ONCE]).await;
        assert!(
            behind.assert_code(1).stdout.contains("differs `d`.`counters` (`id`=1)"),
            "{behind:?}"
        );
    };
    tokio::select! {
        () = load => {}
        () = checks => {}
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn trap_a_repair_never_commits_a_value_older_than_the_feeds() {
    let ((source, db), server) = tokio::join!(tidb(), Mysql::start());
    let table = db.create("t", "id int, n int").await;
    db.create("u", "id int, n int").await;
    db.commit([1, 2].map(|id| row(&table, id, &[10.into()]))).await;
    let feed = copy(&source, &server.uri(), &[]).await;
    server.sql(
        "CREATE USER root; GRANT ALL ON *.* TO root; UPDATE d.t SET n = 0; CREATE TABLE d.log (id INT, n INT); \
         CREATE TRIGGER d.logged AFTER INSERT ON d.t FOR EACH ROW INSERT INTO d.log VALUES (NEW.id, NEW.n)",
    );
    // The repair has read both rows, and waits at the first while the feed writes the second.
    let mut blocker = Endpoint { addr: server.addr }.session().await;
    blocker.query("BEGIN").await;
    blocker.query("SELECT n FROM d.t WHERE id = 1 FOR UPDATE").await;
    let repair = Process::spawn(&mut verify(&source, &server.uri(), &[AT_ONCE, "--repair"]));
    let waiting = "SELECT COUNT(*) FROM information_schema.processlist WHERE info LIKE 'DELETE%'";
    until("the repair to wait", || async { server.sql(waiting) == "1\n" }).await;
    db.put(&table, 2, &[11.into()]).await;
    feed.catch_up(&source).await;
    blocker.query("COMMIT").await;

    repair.exit().await.assert_code(0);
    assert_eq!(server.sql("SELECT id, n FROM d.t ORDER BY id"), "1\t10\n2\t11\n");
    assert_eq!(server.sql("SELECT n FROM d.log WHERE id = 2"), "11\n");

    // The row that is written comes out right, and yet the target does not.
    server.sql(
    "DELETE FROM d.t WHERE id = 1; \
         CREATE TRIGGER d.spread BEFORE INSERT ON d.t FOR EACH ROW INSERT INTO d.u VALUES (NEW.id, 0)",
);
    let repair = run(&mut verify(&source, &server.uri(), &[AT_ONCE, "--repair"])).await;
    assert_finds(&repair, 1, &["extra d.u (id=1)", "missing d.t (id=1)"]);
    assert!(repair.stderr.contains("1 row differs; 1 of them differs after the"), "{repair:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn what_cannot_be_compared_is_never_equal_and_changes_nothing() {
    let ((source, db), server) = tokio::join!(simulated_tidb(), Mysql::start());
    let uri = server.uri();
    let check = async |uri: &str, toml: &str, args: &[&str]| {
        run(verify(&source, uri, &[AT_ONCE, "--config", path(&config(toml))]).args(args)).await
    };
    check(&uri, "", &[]).await.assert_code(2).assert_refused(&["no table", "filter.rules"]);
    let table = db.create("t", "id int, n int").await;
    db.commit((1..=30).map(|id| row(&table, id, &[id.into()]))).await;
    db.create("u", "id int, n int").await;
    server.sql("CREATE DATABASE d; CREATE TABLE d.t (id INT PRIMARY KEY, n INT)");
    for args in [&[][..], &["--repair"]] {
        let only_u = if args.is_empty() { "[filter]\nrules = ['d.u']" } else { "" };
        check(&uri, only_u, args).await.assert_code(2).assert_refused(&["has no table `d`.`u`"]);
    }

    server
        .sql("CREATE TABLE d.u LIKE d.t; CREATE USER blind; GRANT INSERT, DELETE ON d.* TO blind");
    let blind = format!("mysql://blind@{}/", server.addr);
    check(&blind, "", &["--repair"])
        .await
        .assert_code(2)
        .assert_refused(&["SELECT command denied"]);
    check("blackhole://", "", &[]).await.assert_code(2).assert_refused(&["mysql://"]);

    let slow =
        Process::spawn(&mut verify(&source, &uri, &[AT_ONCE, "--repair", "--rate-limit=15"]));
    let is_reading = || async { source.gc_holds().await.keys().any(|id| id.contains("verify")) };
    until("a GC hold", is_reading).await;
    while slow.status().is_none() {
        source.sim().collect_garbage_carelessly();
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    slow.exit().await.assert_code(2);
    assert!(
        slow.stderr().contains("garbage collection has passed its snapshot"),
        "{}",
        slow.stderr()
    );
    assert_eq!(server.sql("SELECT COUNT(*) FROM d.t"), "0\n");

    check(&uri, "", &["--repair"]).await.assert_code(0);
    db.ddl(3, &without_primary_key("keyless", "n int"), "").await;
    let keyless = check(&uri, "", &[]).await;
    keyless.assert_code(2).assert_refused(&["has no table `d`.`keyless`"]);
    assert!(keyless.stdout.starts_with("unchecked `d`.`keyless`"), "{keyless:?}");
    let without = "ignore-ineligible-table = true";
    assert_finds(&check(&uri, without, &[]).await, 0, &[]);

    server.sql("ALTER TABLE d.u MODIFY n TINYINT");
    let narrow = "definition d.u: column n is tinyint there, and int in the source";
    assert_finds(&check(&uri, without, &[]).await, 1, &[narrow]);
    server.sql("GRANT SELECT ON d.t TO blind; DELETE FROM d.t WHERE id = 1");
    check(&blind, without, &["--repair"])
        .await
        .assert_code(2)
        .assert_refused(&["nothing was repaired"]);

    let filtered = "[filter]\nrules = ['d.t']\n\
                    [[filter.event-filters]]\nmatcher = ['d.t']\nignore-event = ['insert', 'delete']";
    check(&uri, filtered, &[]).await.assert_code(2).assert_refused(&["explain any difference"]);
    let no_rows = filtered.replace("'insert', 'delete'", "'all dml'");
    check(&uri, &no_rows, &[]).await.assert_code(2).assert_refused(&["ignore all rows"]);

    let mut computed = tidb::table("computed", "id int, twice int");
    computed["cols"][1]["generated_expr_string"] = "`id` * 2".into();
    computed["cols"][1]["generated_stored"] = true.into();
    db.ddl(3, &computed, "").await;
    server.sql("CREATE TABLE d.computed (id INT PRIMARY KEY)");
    let lacking = check(&uri, "[filter]\nrules = ['d.computed']", &[]).await;
    assert_finds(&lacking, 1, &["definition d.computed: column twice is missing"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_filter_a_ddl_under_way_and_a_default_of_today_are_no_difference() {
    let ((source, db), server) = tokio::join!(tidb(), Mariadb::start());
    let mut table = db.create("t", "id int, n int").await;
    db.commit((1..=20).map(|id| row(&table, id, &[id.into()]))).await;
    let file = config("[[filter.event-filters]]\nmatcher = ['d.t']\nignore-event = ['delete']");
    let feed = copy(&source, &server.uri(), &["--config", path(&file)]).await;
    db.commit([no_row(&table, 1)]).await;
    feed.catch_up(&source).await;
    let filtered = |args: &[&str]| {
        verify(&source, &server.uri(), &[&["--config", path(&file)], args].concat())
    };
    assert_finds(
        &run(&mut verify(&source, &server.uri(), &[AT_ONCE])).await,
        1,
        &["extra d.t (id=1)"],
    );
    server.sql("DELETE FROM d.t WHERE id = 2");
    let repair = run(&mut filtered(&[AT_ONCE, "--repair", "--delete-extra"])).await;
    assert_finds(&repair, 0, &["missing d.t (id=2)"]);
    let by_text = config("[[filter.event-filters]]\nmatcher = ['d.t']\nignore-sql = ['^TRUNCATE']");
    let args = [AT_ONCE, "--repair", "--delete-extra", "--config", path(&by_text)];
    assert_finds(&run(&mut verify(&source, &server.uri(), &args)).await, 1, &["extra d.t (id=1)"]);
    assert_eq!(server.sql("SELECT COUNT(*) FROM d.t"), "20\n");

    // Only a comparison by the new definition can find this row equal.
    server.sql("UPDATE d.t SET n = 0 WHERE id = 3");
    let waiting = Process::spawn(&mut filtered(&["--settle=60s", "--log-level=info"]));
    // It follows the changes of a range once it has a suspect there.
    waiting.wait_for_output("history: feed started").await;
    add_column(&mut table, "added int");
    db.ddl(5, &table, "ALTER TABLE t ADD added INT").await;
    db.put(&table, 3, &[3.into(), 4.into()]).await;
    assert_finds(&waiting.exit().await, 0, &[]);

    // The source shows today for a row from before the column, and the target keeps the day of the DDL.
    feed.stop().await;
    let mut dated = tidb::table("dated", "id int, n int, day int");
    dated["cols"][2]["type"]["Tp"] = DATE.into();
    dated["cols"][2]["origin_default"] = "CURRENT_DATE".into();
    db.ddl(3, &dated, "").await;
    db.commit([1, 2, 3].map(|id| row(&dated, id, &[1.into()]))).await;
    server.sql(
        "CREATE TABLE d.dated (id INT PRIMARY KEY, n INT, day DATE); \
         INSERT INTO d.dated VALUES (1, 1, '2020-01-01'), (2, 2, '2020-01-01'), (3, 1, NULL)",
    );
    assert_finds(
        &run(&mut filtered(&[AT_ONCE])).await,
        1,
        &["differs d.dated (id=2): n", "differs d.dated (id=3): day"],
    );

    let mut keyless = without_primary_key("keyless", "n int, day int");
    keyless["cols"][1]["type"]["Tp"] = DATE.into();
    keyless["cols"][1]["origin_default"] = "CURRENT_DATE".into();
    db.ddl(3, &keyless, "").await;
    db.commit([put_row(id_of(&keyless), 1, &[(1, Datum::Int(1))])]).await;
    server.sql(
        "CREATE TABLE d.keyless (n INT, day DATE); INSERT INTO d.keyless VALUES (1, '2020-01-01')",
    );
    let file = config("force-replicate = true\n[filter]\nrules = ['d.keyless']");
    let unpaired =
        run(&mut verify(&source, &server.uri(), &[AT_ONCE, "--config", path(&file)])).await;
    unpaired.assert_code(2).assert_refused(&["cannot be paired"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_clusters_feed_gives_its_settings_and_its_checkpoint() {
    let (mut nodes, server) = tokio::join!(Nodes::new(BINARY, api_v1()), Mariadb::start());
    nodes.start(1).await;
    let db = Tidb::on(nodes.source.txn()).await;
    let table = db.create("t", "id int, n int").await;
    db.create("other", "id int").await;
    db.put(&table, 1, &[1.into()]).await;
    let file = config("[filter]\nrules = ['d.t']");
    nodes.create("f", &server.uri(), &["--mode=table", "--copy", "--config", path(&file)]).await;
    let check =
        async |args: &[&str]| run(command("verify", &nodes.source, &[AT_ONCE]).args(args)).await;

    // Nothing has time to settle, and yet the copy that is under way is no difference.
    assert_finds(&check(&["-c", "f"]).await, 0, &[]);
    let mut in_a_feeds_shell = command("verify", &nodes.source, &[AT_ONCE, "-c", "f"]);
    in_a_feeds_shell.env("SPANFEED_SINK_URI", "blackhole://").env("SPANFEED_MODE", "raw");
    assert_finds(&run(&mut in_a_feeds_shell).await, 0, &[]);
    server.sql("UPDATE d.t SET n = 2");
    assert_finds(&check(&["-c", "f"]).await, 1, &["differs d.t (id=1): n"]);
    nodes.changefeed("pause", "f", &[]).await;
    check(&["-c", "f", "--repair"])
        .await
        .assert_code(2)
        .assert_refused(&["its feed is behind", "stopped"]);
    server.sql("UPDATE tidb_cdc.spanfeed_server SET id = 'another'");
    check(&["-c", "f", "--repair"])
        .await
        .assert_code(2)
        .assert_refused(&["lead elsewhere", "another"]);
    assert_eq!(server.sql("SELECT n FROM d.t"), "2\n");
    check(&["-c", "unknown"]).await.assert_code(2).assert_refused(&["unknown"]);
    check(&["-c", "f", "--mode=table"])
        .await
        .assert_code(2)
        .assert_refused(&["cannot be used with"]);
}
