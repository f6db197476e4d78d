//! The state of each table, in the API and in `cli`.

use serde_json::{Value, json};
use spanfeed_testkit::mysql::Mariadb;
use spanfeed_testkit::sim::tidb::{self, add_column, id_of, record_key};
use spanfeed_testkit::sql::Endpoint;
use spanfeed_testkit::{Nodes, eventually};

use super::{Tidb, api_v1, config, path, row};
use crate::common::{BINARY, json_lines, ts_in};
use crate::verify::AT_ONCE;

/// Waits until each table's name and its `fields` read as `expected`, and returns the tables.
pub(super) async fn wait_for_tables(nodes: &Nodes, fields: &[&str], expected: &str) -> Value {
    let show = |table: &Value| {
        let field = |pointer: &&str| table.pointer(pointer).unwrap_or(&Value::Null).to_string();
        format!("{} {}", table["table"], Vec::from_iter(fields.iter().map(field)).join(" "))
    };
    eventually(expected, || async {
        let tables = nodes.api("changefeeds/f/tables").await["items"].take();
        let shown = Vec::from_iter(tables.as_array().unwrap().iter().map(show));
        let shown = shown.join(", ").replace('"', "");
        if shown == expected { Ok(tables) } else { Err(shown) }
    })
    .await
}

#[tokio::test(flavor = "multi_thread")]
async fn each_table_shows_its_state_through_a_copy_a_spread_a_ddl_and_the_loss_of_a_node() {
    let (nodes, server) = tokio::join!(Nodes::new(BINARY, api_v1()), Mariadb::start());
    let mut nodes = nodes.config("[scheduler]\nsplit-regions = 2");
    nodes.start(1).await;
    let db = Tidb::on(nodes.source.txn()).await;
    let mut first = db.create("first", "id int").await;
    let wide = db.create("wide", "id int").await;
    let mut keyless = tidb::table("keyless", "n int");
    keyless["pk_is_handle"] = false.into();
    db.ddl(3, &keyless, "").await;
    db.commit([row(&first, 1, &[]), row(&wide, 1, &[])]).await;
    db.commit((1000..1200).map(|id| row(&wide, id, &[]))).await;
    nodes.source.split(record_key(id_of(&wide), 1000)).await;
    let file = config(&format!("ignore-ineligible-table = true\n{AT_ONCE}"));
    let flags = ["--mode=table", "--copy", "--rate-limit=1", "--config", path(&file)];
    nodes.create("f", &server.uri(), &flags).await;

    let tables =
        wait_for_tables(&nodes, &["/state"], "first copying, keyless left-out, wide copying").await;
    assert!(tables[1]["reason"].as_str().unwrap().contains("no primary key"));
    assert!(tables[2]["copied"].as_u64().unwrap() < 100 && tables[2]["checkpoint"].is_null());
    nodes.changefeed("update", "f", &["--rate-limit=none", "--no-confirm"]).await;
    let fields = ["/state", "/rows_sent", "/verification/verdict", "/verification/compared"];
    let expected = "first replicating 1 equal 1, keyless left-out null null null, wide replicating 201 equal 201";
    wait_for_tables(&nodes, &fields, expected).await;

    // New spans count from zero, and each node counts its own half.
    nodes.start(1).await;
    let is_spread =
        |spans: &[spanfeed_testkit::Placed]| spans.len() == 2 && spans[0].node != spans[1].node;
    nodes.wait_for_spans("f", "be on both nodes", is_spread).await;
    nodes.catch_up("f").await;
    let written = db.commit([2, 3, 2000].map(|id| row(&wide, id, &[]))).await;
    nodes.catch_up("f").await;
    let expected = "first replicating 0 equal 1, keyless left-out null null null, wide replicating 3 equal 204";
    let tables = wait_for_tables(&nodes, &fields, expected).await;
    assert!(ts_in(&tables[2]["checkpoint"]) >= written);

    let page = nodes.api("changefeeds/f/tables?limit=2").await;
    let next = format!("changefeeds/f/tables?after={}", page["next"].as_str().unwrap());
    let last = nodes.api(&next).await;
    assert_eq!(
        json!([last["total"], last["items"][0]["table"], last["next"]]),
        json!([3, "wide", null])
    );
    nodes[0].get("/api/v1/changefeeds/f/tables?limit=0").await.assert_status(400);
    let chosen = json_lines(&nodes.changefeed("tables", "f", &["--table=WIDE", "-ojson"]).await);
    assert_eq!(Vec::from_iter(chosen.iter().map(|table| &table["rows_sent"])), [3]);

    server.sql("CREATE USER root; GRANT ALL ON *.* TO root");
    let mut reader = Endpoint { addr: server.addr }.session().await;
    reader.query("BEGIN").await;
    reader.query("SELECT * FROM d.first").await;
    add_column(&mut first, "n int");
    db.ddl(5, &first, "ALTER TABLE first ADD n INT").await;
    let tables =
        wait_for_tables(&nodes, &["/state"], "first held, keyless left-out, wide held").await;
    assert_eq!(tables[2]["reason"], "ALTER TABLE first ADD n INT");
    reader.query("COMMIT").await;

    // The first span compares the rows of the other too, and its successor knows what it has found.
    server.sql("DELETE FROM d.wide WHERE id = 2000");
    let is_different = |detail: &Value| detail["verification"]["verdict"] == "different";
    nodes.wait_for_detail("f", "find the difference", is_different).await;
    assert_eq!(nodes.metric("spanfeed_verify_differences", &[]).await, 1.0);
    let listing = nodes.changefeed("tables", "f", &[]).await;
    assert!(listing.contains("different (1)") && listing.contains("(`id`=2000)"), "{listing}");
    let checker = nodes.spans("f").await[0].node;
    nodes[checker].kill();
    nodes.changefeed("pause", "f", &[]).await;
    nodes.wait_for_members().await;
    wait_for_tables(&nodes, &["/state"], "first stopped, keyless left-out, wide stopped").await;
    let query: Value = nodes.changefeed("query", "f", &[]).await.parse().unwrap();
    assert_eq!(query["verification"]["detail"], "missing `d`.`wide` (`id`=2000)");

    server.sql("INSERT INTO d.wide VALUES (2000)");
    nodes.changefeed("resume", "f", &["--target-has-data"]).await;
    assert!(!is_different(&nodes.detail("f").await));
    nodes
        .wait_for_detail("f", "be equal", |detail| detail["verification"]["verdict"] == "equal")
        .await;
}
