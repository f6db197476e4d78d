//! The ways in which TiDB's rows and jobs are known to mislead a reader.

use std::time::Duration;

use serde_json::{Value, json};
use spanfeed_testkit::sim::tidb::{
    Datum, add_column, id_of, job, name, new_id, put_history, put_job, put_row, put_table,
    record_key,
};
use spanfeed_testkit::{Api, Cluster, Options, Process, TxnClient};

use super::{
    Tidb, events, make_unique, no_row, row, simulated_tidb, tidb, try_watch, watch, watch_copy,
};
use crate::common::{command, keyspaces, run};

fn partitioned(table_name: &str, ids: &[i64]) -> Value {
    let mut table = tidb::table(table_name, "id int");
    let definitions = Vec::from_iter(
        ids.iter().zip(0..).map(|(id, at)| json!({"id": id, "name": name(&format!("p{at}"))})),
    );
    table["partition"] =
        json!({"enable": true, "type": 2, "expr": "`id`", "definitions": definitions});
    table
}

fn changed(value: &Value, member: &str, to: impl Into<Value>) -> Value {
    let mut value = value.clone();
    value[member] = to.into();
    value
}

#[tokio::test]
async fn trap_1_2_3_22_a_missing_column_takes_its_original_default_in_its_own_type() {
    let (source, db) = tidb().await;
    let mut table = db.create("t", "id int, a int").await;
    db.put(&table, 1, &[1.into()]).await;
    let start = source.now().await;
    let column = add_column(&mut table, "c int");
    (column["origin_default"], column["default"]) = (5.into(), "9".into());
    add_column(&mut table, "at timestamp")["origin_default"] = "2020-01-01 20:00:00".into();
    let column = add_column(&mut table, "e enum");
    (column["type"]["Elems"], column["type"]["Flag"]) = (json!(["x", "y"]), 1.into());
    db.ddl(
        61,
        &table,
        "ALTER TABLE t ADD c INT DEFAULT 5, ADD at TIMESTAMP DEFAULT CURRENT_TIMESTAMP",
    )
    .await;
    db.put(&table, 1, &[1.into(), Datum::Null, Datum::Null, 2.into()]).await;

    let events = watch(&source, start, "time-zone = 'Asia/Tokyo'").await;
    assert_eq!(
        events[1..],
        ["d.t a=1 at=2020-01-02 05:00:00 c=5 e=x id=1 -> a=1 at=NULL c=NULL e=y id=1"]
    );
}

#[tokio::test]
async fn trap_4_5_floats_are_narrowed_and_unsigned_numbers_keep_their_top_bit() {
    let (source, db) = tidb().await;
    let mut table = tidb::table("t", "id bigint, f float, u tinyint");
    (table["cols"][0]["type"]["Flag"], table["cols"][2]["type"]["Flag"]) =
        (0x23.into(), 0x20.into());
    let start = db.ddl(3, &table, "").await;
    let float = (f64::from(0.1f32).to_bits() | 1 << 63).to_be_bytes();
    db.put(&table, -1, &[Datum::Bytes(float.into()), Datum::Bytes(vec![200])]).await;
    assert_eq!(watch(&source, start, "").await, ["d.t -> f=0.1 id=18446744073709551615 u=200"]);
}

#[tokio::test]
async fn trap_6_a_clustered_string_comes_from_the_value_and_failing_that_from_the_key() {
    let (source, db) = tidb().await;
    let mut table = changed(
        &changed(&tidb::table("t", "k varchar"), "pk_is_handle", false),
        "is_common_handle",
        true,
    );
    table["index_info"] = json!([{"idx_name": "PRIMARY", "idx_cols": [{"offset": 0, "length": -1}], "state": 5, "is_primary": true}]);
    let start = db.ddl(3, &table, "").await;
    let key = |handle: &[u8]| [&record_key(id_of(&table), 0)[..11], handle].concat();
    db.commit([
        (key(b"\x01\0A\0B\0\0\0\0\xfb"), Some(tidb::row(&[(1, "Ab ".into())]))),
        (key(b"\x01Cd \0\0\0\0\0\xfa"), Some(tidb::row(&[]))),
    ])
    .await;
    assert_eq!(watch(&source, start, "").await, ["d.t -> k=Ab ", "d.t -> k=Cd "]);
}

#[tokio::test]
async fn trap_7_large_checksummed_empty_and_older_rows_all_decode() {
    let (source, db) = tidb().await;
    let mut table = tidb::table("t", "id int, a longtext, b int");
    table["cols"][2]["id"] = 256.into();
    let (start, id, long) = (db.ddl(3, &table, "").await, id_of(&table), "x".repeat(70_000));
    let stored = |handle, value: &[u8]| (record_key(id, handle), Some(value.to_vec()));
    db.commit([
        put_row(id, 1, &[(256, 7.into())]),
        put_row(id, 2, &[(2, long.as_str().into())]),
        stored(3, b"\x80\x02\x01\0\0\0\x02\x03\0pen\x02\x04\x8d\x32\x93"),
        stored(4, b"\0"),
        stored(5, b"\x08\x04\x02\x06old"),
    ])
    .await;
    db.commit([put_row(id, 5, &[(2, "new".into())])]).await;
    let expected = [
        "-> a=NULL b=7 id=1",
        "-> a=long b=NULL id=2",
        "-> a=pen b=NULL id=3",
        "-> a=NULL b=NULL id=4",
        "-> a=old b=NULL id=5",
        "a=old b=NULL id=5 -> a=new b=NULL id=5",
    ];
    assert_eq!(
        Vec::from_iter(
            watch(&source, start, "").await.iter().map(|it| it[4..].replace(&long, "long"))
        ),
        expected
    );
}

#[tokio::test]
async fn trap_8_9_a_row_at_a_ddls_ts_precedes_it_and_jobs_go_by_commit_order() {
    let (source, db) = tidb().await;
    let mut table = db.create("t", "id int").await;
    let (start, mut later) =
        (source.now().await, job(5, &db.db, &table, "ALTER TABLE t ADD b INT"));
    add_column(&mut table, "a int");
    db.commit(tidb::ddl(5, &db.db, &table, "ALTER TABLE t ADD a INT").into_iter().chain([row(
        &table,
        1,
        &[1.into()],
    )]))
    .await;
    add_column(&mut table, "b int");
    later["binlog"]["TableInfo"] = table.clone();
    db.commit([put_job(&later)]).await;
    // Its row is written again before it moves to the history.
    db.commit([put_job(&changed(&later, "row_count", 1)), row(&table, 2, &[1.into(), 2.into()])])
        .await;
    assert_eq!(
        watch(&source, start, "").await,
        [
            "d.t -> id=1",
            "ALTER TABLE t ADD a INT",
            "ALTER TABLE t ADD b INT",
            "d.t -> a=1 b=2 id=2"
        ]
    );
}

#[tokio::test]
async fn trap_10_a_new_table_is_sent_once_whichever_job_tables_show_it() {
    let (source, db) = tidb().await;
    let (start, [both, fast, faster]) =
        (source.now().await, ["both", "fast", "faster"].map(|name| tidb::table(name, "id int")));
    let created = job(3, &db.db, &both, "CREATE TABLE both (id INT)");
    db.commit([put_job(&created)]).await;
    db.commit([put_history(&changed(&created, "state", 6))]).await;
    let mut batch = changed(
        &job(
            60,
            &db.db,
            &fast,
            "CREATE TABLE fast (id INT COMMENT ';');CREATE TABLE faster (id INT);",
        ),
        "state",
        6,
    );
    batch["binlog"]["MultipleTableInfos"] = json!([fast, faster]);
    db.commit([put_history(&batch)]).await;
    db.put(&faster, 1, &[]).await;
    let expected = [
        "CREATE TABLE both (id INT)",
        "CREATE TABLE fast (id INT COMMENT ';')",
        "CREATE TABLE faster (id INT)",
        "d.faster -> id=1",
    ];
    assert_eq!(watch(&source, start, "").await, expected);
}

#[tokio::test]
async fn trap_11_12_a_truncate_is_sent_from_just_before_its_ts_and_late_rows_are_dropped() {
    let (source, db) = tidb().await;
    let ids = [(); 4].map(|()| new_id());
    let (old, new) = (partitioned("t", &ids[..2]), partitioned("t", &ids[2..]));
    db.ddl(3, &old, "").await;
    let truncate = changed(&job(11, &db.db, &new, "TRUNCATE t"), "table_id", id_of(&old));
    let ts = db
        .commit([(put_table(&db.db, &old).0, None), put_table(&db.db, &new), put_job(&truncate)])
        .await;
    db.commit(ids.iter().zip(0..).map(|(id, handle)| put_row(*id, handle, &[]))).await;
    assert_eq!(watch(&source, ts - 1, "").await, ["TRUNCATE t", "d.t -> id=2", "d.t -> id=3"]);
    assert_eq!(watch(&source, ts, "").await, ["d.t -> id=2", "d.t -> id=3"]);
}

#[tokio::test]
async fn trap_13_14_renames_keep_partitions_and_need_no_excluded_database() {
    let (source, db) = tidb().await;
    let (other, partition) = (tidb::database("other"), new_id());
    let (plain, parted, outside) = (
        db.create("a", "id int").await,
        partitioned("p", &[partition]),
        tidb::table("x", "id int"),
    );
    let start = db
        .commit([
            tidb::put_database(&other),
            put_table(&other, &outside),
            put_table(&db.db, &parted),
        ])
        .await;
    let step = |table: &Value, to: &Value, new: &str| json!({"table_id": table["id"], "new_schema_id": to["id"], "new_table_name": name(new)});
    let mut rename =
        job(47, &db.db, &plain, "RENAME TABLE other.x TO other.y, p TO q, a TO other.a");
    rename["raw_args"] = json!({"rename_table_infos": [step(&outside, &other, "y"), step(&parted, &db.db, "q"), step(&plain, &other, "a")]});
    rename["binlog"]["MultipleTableInfos"] = json!([outside, parted, plain]);
    db.commit([put_job(&rename)]).await;
    db.commit([put_row(partition, 1, &[]), row(&plain, 2, &[]), row(&outside, 3, &[])]).await;
    let expected =
        ["RENAME TABLE `d`.`p` TO `d`.`q`", "RENAME TABLE `d`.`a` TO `other`.`a`", "d.q -> id=1"];
    assert_eq!(watch(&source, start, "filter.rules = ['d.*']").await, expected);

    db.ddl(14, &changed(&outside, "name", name("z")), "RENAME TABLE other.y TO d.z").await;
    let seen = watch_copy(&source, start, "filter.rules = ['d.*']").await;
    assert_eq!(seen[..3], expected);
    assert!(seen[3].starts_with("CREATE TABLE `d`.`z`"), "{seen:?}");
    assert_eq!(seen[4..], ["d.z -> id=3"]);
}

#[tokio::test]
async fn trap_15_a_rename_is_sent_once_at_the_step_that_changes_the_name() {
    let (source, db) = tidb().await;
    let (old, other) = (db.create("Old", "id int").await, tidb::database("other"));
    let new = changed(&old, "name", name("new"));
    let done = job(14, &other, &new, "ALTER TABLE Old RENAME TO other.new");
    let running = changed(&changed(&done, "state", 1), "raw_args", json!([db.db["id"]]));
    let start = db.commit([tidb::put_database(&other)]).await;
    db.put(&old, 0, &[]).await;
    let renamed = db
        .commit([(put_table(&db.db, &old).0, None), put_table(&other, &new), put_job(&running)])
        .await;
    db.put(&new, 1, &[]).await;
    db.commit([put_job(&done)]).await;
    db.put(&new, 2, &[]).await;
    let expected = [
        "d.Old -> id=0",
        "RENAME TABLE `d`.`Old` TO `other`.`new`",
        "other.new -> id=1",
        "other.new -> id=2",
    ];
    assert_eq!(watch(&source, start, "").await, expected);
    assert_eq!(watch(&source, renamed, "").await, expected[2..]);
}

#[tokio::test]
async fn trap_16_an_exchange_across_databases_swaps_only_the_ids() {
    let (source, db) = tidb().await;
    let (plain, other, partition) =
        (db.create("plain", "id int").await, tidb::database("other"), new_id());
    let mut parted = partitioned("parted", &[partition]);
    let start = db.commit([tidb::put_database(&other), put_table(&other, &parted)]).await;
    parted["partition"]["definitions"][0]["id"] = plain["id"].clone();
    let query =
        "ALTER TABLE other.parted EXCHANGE PARTITION p0 WITH TABLE plain WITHOUT VALIDATION";
    db.commit([put_job(&changed(&job(42, &db.db, &parted, query), "table_id", id_of(&plain)))])
        .await;
    db.commit([row(&plain, 1, &[]), put_row(partition, 2, &[])]).await;
    let expected = [
        "ALTER TABLE `other`.`parted` EXCHANGE PARTITION `p0` WITH TABLE `d`.`plain` WITHOUT VALIDATION",
        "other.parted -> id=1",
        "d.plain -> id=2",
    ];
    assert_eq!(watch(&source, start, "").await, expected);
    let expected = ["TRUNCATE TABLE `d`.`plain` /* spanfeed: copy begins */", "d.plain -> id=2"];
    assert_eq!(watch_copy(&source, start, "filter.rules = ['d.*']").await, expected);
}

#[tokio::test]
async fn trap_17_a_table_without_a_key_is_silent_only_if_ignored_and_a_sequence_always() {
    let (source, db) = tidb().await;
    let old = changed(&tidb::table("t", "n int"), "pk_is_handle", false);
    let (start, new) = (db.ddl(3, &old, "").await, changed(&old, "id", new_id()));
    db.commit([put_job(&changed(&job(11, &db.db, &new, "TRUNCATE t"), "table_id", id_of(&old)))])
        .await;
    db.ddl(3, &changed(&tidb::table("s", "n int"), "sequence", json!({})), "CREATE SEQUENCE s")
        .await;
    db.commit([put_row(id_of(&new), 1, &[(1, 5.into())])]).await;
    let ignore = "ignore-ineligible-table = true";
    assert_eq!(watch(&source, start, ignore).await, [""; 0]);
    for toml in [String::new(), format!("{ignore}\nforce-replicate = true")] {
        assert_eq!(watch(&source, start, &toml).await, ["TRUNCATE t", "d.t -> n=5"]);
    }
}

#[tokio::test]
async fn trap_18_19_backfills_and_failed_jobs_are_silent_and_a_drop_names_one_table() {
    let (source, db) = tidb().await;
    let (a, b) = (db.create("a", "id int, n int").await, db.create("b", "id int").await);
    let start = db.put(&a, 1, &[1.into()]).await;
    Tidb { client: source.txn().marked(0x100), db: db.db.clone() }
        .put(&a, 1, &[1.into(), "1".into()])
        .await;
    db.ddl(12, &a, "ALTER TABLE a MODIFY n TEXT").await;
    let mut idle = job(6, &db.db, &a, "ALTER TABLE a DROP COLUMN IF EXISTS x");
    idle["binlog"]["SchemaVersion"] = 0.into();
    db.commit([
        put_job(&idle),
        put_job(&changed(&job(7, &db.db, &a, "ALTER TABLE a ADD UNIQUE (n)"), "state", 3)),
    ])
    .await;
    for table in [&a, &b] {
        db.ddl(4, table, "DROP TABLE a, b").await;
    }
    assert_eq!(
        watch(&source, start, "").await,
        ["ALTER TABLE a MODIFY n TEXT", "DROP TABLE `d`.`a`", "DROP TABLE `d`.`b`"]
    );
}

#[tokio::test]
async fn trap_20_a_swap_of_unique_values_deletes_all_before_it_inserts_any_however_large() {
    const ROWS: i64 = 4000;
    let (source, db) = tidb().await;
    let (mut table, padding) =
        (tidb::table("t", "id int, u int, pad varchar"), Datum::Bytes(vec![b'x'; 200]));
    make_unique(&mut table);
    db.ddl(3, &table, "").await;
    let start = db.commit((0..ROWS).map(|id| row(&table, id, &[id.into(), padding.clone()]))).await;
    let swapped = (2..ROWS).map(|id| row(&table, id, &[(id ^ 1).into(), padding.clone()]));
    db.commit(swapped.chain([row(&table, 0, &[0.into(), "new".into()]), no_row(&table, 1)])).await;

    let events = watch(&source, start, "").await;
    let kind = |event: &String| {
        usize::from(event.starts_with("d.t ->")) + usize::from(!event.ends_with("->"))
    };
    let runs = Vec::from_iter(
        events.chunk_by(|a, b| kind(a) == kind(b)).map(|run| (kind(&run[0]), run.len())),
    );
    assert_eq!(runs, [(0, 3999), (1, 1), (2, 3998)]);
    assert!(events[7997].starts_with("d.t -> id=3999 ") && events[7997].ends_with(" u=3998"));
}

#[tokio::test]
async fn hazard_a_shift_of_a_unique_column_applies_without_conflict_in_whatever_order_it_arrives() {
    let ((source, db), mut table) = (tidb().await, tidb::table("t", "id int, u int"));
    make_unique(&mut table);
    db.ddl(3, &table, "").await;
    // Rows arrive by key, so each of these puts three neighbouring values in another order.
    let orders = [[1, 2, 3], [1, 3, 2], [2, 1, 3], [2, 3, 1], [3, 1, 2], [3, 2, 1]];
    let groups =
        Vec::from_iter((0..).step_by(10).zip(orders).map(|(base, order): (i64, [i64; 3])| {
            [0, 1, 2].map(|at| (base + at as i64, base + order[at]))
        }));
    let start =
        db.commit(groups.iter().flatten().map(|&(id, u)| row(&table, id, &[u.into()]))).await;
    for group in &groups {
        db.commit(group.map(|(id, u)| row(&table, id, &[(u + 1).into()]))).await;
    }

    let events = watch(&source, start, "").await;
    assert_eq!(events.len(), 6 * groups.len());
    for (group, events) in groups.iter().zip(events.chunks(6)) {
        let deletes = group.map(|(id, u)| format!("d.t id={id} u={u} ->"));
        let inserts = group.map(|(id, u)| format!("d.t -> id={id} u={}", u + 1));
        assert_eq!(events, [deletes, inserts].concat());
    }
}

#[tokio::test]
async fn trap_21_garbage_collection_waits_for_the_jobs_or_the_feed_says_that_it_has_not() {
    let (source, db) = simulated_tidb().await;
    let (start, created) = (
        source.now().await,
        job(3, &db.db, &tidb::table("t", "id int"), "CREATE TABLE t (id INT)"),
    );
    db.commit([put_job(&created)]).await;
    db.commit([(put_job(&created).0, None)]).await;

    source.sim().pause_scans(true);
    let process = Process::spawn(&mut command(
        "watch",
        &source,
        &["--mode=table", "--start-ts", &start.to_string()],
    ));
    spanfeed_testkit::until("the jobs to be asked for", || async {
        !source.sim().registrations().is_empty()
    })
    .await;
    assert!(source.sim().collect_garbage(Duration::ZERO) <= start);
    source.sim().pause_scans(false);
    process.wait_for_output("CREATE TABLE t").await;

    source.sim().collect_garbage_carelessly();
    try_watch(&source, start, "").await.assert_refused(&["garbage collection"]);
}

#[tokio::test]
async fn a_dropped_database_comes_back_and_a_rewound_cluster_stops_the_feed() {
    let (source, db) = tidb().await;
    let (table, start) = (db.create("t", "id int").await, source.now().await);
    db.commit([put_job(&job(2, &db.db, &Value::Null, "DROP DATABASE d"))]).await;
    db.put(&table, 1, &[]).await;
    db.ddl(63, &Value::Null, "FLASHBACK DATABASE d").await;
    db.put(&table, 2, &[]).await;
    let seen = watch_copy(&source, start, "").await;
    assert_eq!(seen[..2], ["DROP DATABASE d", "CREATE DATABASE IF NOT EXISTS `d`"]);
    assert!(seen[2].starts_with("CREATE TABLE `d`.`t`"), "{seen:?}");
    assert_eq!(seen[3..], ["d.t -> id=1", "d.t -> id=2"]);

    let start = source.now().await;
    db.put(&table, 3, &[]).await;
    db.ddl(62, &Value::Null, "FLASHBACK CLUSTER TO TSO 1").await;
    db.put(&table, 4, &[]).await;
    let exit = try_watch(&source, start, "").await;
    exit.assert_refused(&["FLASHBACK CLUSTER", "--copy"]);
    assert_eq!(events(&exit.stdout), ["d.t -> id=3"]);
}

#[tokio::test]
async fn malformed_rows_schemas_and_jobs_are_named_by_table_and_key() {
    let (source, db) = tidb().await;
    let (table, start) = (db.create("t", "id int, n int").await, source.now().await);
    let start_2 = db.put(&table, 7, &[Datum::Bytes(vec![1, 2, 3])]).await;
    try_watch(&source, start, "").await.assert_refused(&[
        "table `d`.`t`",
        r#"_r\x80\x00\x00\x00\x00\x00\x00\x07""#,
        "column n",
    ]);

    let odd_job = changed(&job(5, &db.db, &table, ""), "binlog", "none");
    let start_3 =
        db.commit([put_job(&odd_job), put_table(&db.db, &changed(&table, "cols", 5))]).await;
    try_watch(&source, start_2, "").await.assert_refused(&["mysql.tidb_ddl_job", "at key"]);
    try_watch(&source, start_3, "").await.assert_refused(&["table `d`.`t`", "at key \"mDB:"]);
}

#[tokio::test]
async fn on_api_v2_tables_are_found_with_or_without_a_keyspace() {
    let source = Cluster::start(Options { txn: true, ..keyspaces(&["shop"]) }).await;
    run(&mut command("watch", &source, &["--mode=table"]))
        .await
        .assert_refused(&["no TiDB schema"]);
    for (api, keyspace) in [(Api::V1, "DEFAULT"), (Api::V2, "shop")] {
        let db = Tidb::on(&TxnClient::new(
            source.pd().clone(),
            api,
            source.pd().keyspace_id(keyspace).await,
        ))
        .await;
        let end = db.put(&db.create(keyspace, "id int").await, 1, &[]).await.to_string();
        let args =
            ["--mode=table", "-o", "json", "--copy", "--keyspace", keyspace, "--target-ts", &end];
        let events =
            events(&run(&mut command("watch", &source, &args)).await.assert_code(0).stdout);
        assert_eq!(events[2..], [format!("d.{keyspace} -> id=1")]);
    }
}

#[tokio::test]
async fn a_source_whose_jobs_leave_the_job_table_is_refused() {
    let (source, db) = tidb().await;
    let start = db.commit([tidb::put_concurrent_ddl(true)]).await;
    let table = db.create("t", "id int").await;
    db.put(&table, 1, &[]).await;
    let off = db.commit([tidb::put_concurrent_ddl(false)]).await;
    db.put(&table, 2, &[]).await;
    let on = db.commit([tidb::put_concurrent_ddl(true)]).await;
    db.put(&table, 3, &[]).await;

    let exit = try_watch(&source, start, "").await;
    assert!(exit.code != Some(0) && exit.stderr.contains("tidb_enable_concurrent_ddl"), "{exit:?}");
    assert_eq!(events(&exit.stdout)[1..], ["d.t -> id=1"]);
    let exit = try_watch(&source, off, "").await;
    assert!(exit.code != Some(0) && exit.stderr.contains("tidb_enable_concurrent_ddl"), "{exit:?}");
    assert_eq!(watch(&source, on, "").await, ["d.t -> id=3"]);

    let system = tidb::database("mysql");
    let settings = put_table(&system, &tidb::table("tidb", "id int"));
    let old = db.commit([tidb::put_database(&system), settings]).await;
    try_watch(&source, old, "").await.assert_refused(&["mysql.tidb_ddl_job", "6.5"]);
}
