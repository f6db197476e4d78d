//! `/api/v1/watch?mode=table`.

use super::*;
use crate::tables::{Tidb, config, path, row};

#[tokio::test]
async fn the_route_gives_what_watch_prints_of_the_chosen_tables_and_resumes_after_a_ddl() {
    let mut nodes = Nodes::new(BINARY, on(Api::V1)).await;
    nodes.start(1).await;
    let node = &nodes[0];
    let db = Tidb::on(nodes.source.txn()).await;
    let query = "mode=table&rule=d.*&rule=!d.other";
    let mut events = EventSource::open(node, query, "").await;
    let (_, start_ts) = events.read_to(0).await;

    let other = db.create("other", "id int, s varchar").await;
    let mut table = db.create("t", "id int, s varchar").await;
    let text = "line\n\ndata: 1";
    db.commit([row(&table, 1, &[text.into()]), row(&other, 1, &["left out".into()])]).await;
    spanfeed_testkit::sim::tidb::add_column(&mut table, "n int");
    let ddl_ts = db.ddl(5, &table, "ALTER TABLE t ADD n INT").await;
    let (mut changes, id) = events.read_to(ddl_ts).await;
    drop(events);
    until("the hold to end", || async { nodes.source.gc_holds().await.is_empty() }).await;

    let end_ts = db.put(&table, 1, &["new".into(), 5.into()]).await;
    let mut events = EventSource::open(node, query, &id).await;
    changes.extend(events.read_to(end_ts).await.0);
    let ops = Vec::from_iter(changes.iter().map(|change| &change["op"]));
    assert_eq!(ops, ["ddl", "insert", "ddl", "update"]);
    assert_eq!(changes[3]["old"], json!({"id": "1", "s": text, "n": null}));

    let file = config("filter.rules = ['d.t']");
    let range = [format!("--start-ts={start_ts}"), format!("--target-ts={end_ts}")];
    let args = ["--mode=table", "--output=json", "--config", path(&file), &range[0], &range[1]];
    let printed = run(&mut command("watch", &nodes.source, &args)).await;
    let mut lines = json_lines(&printed.assert_code(0).stdout);
    lines.retain(|line| line["op"] != "resolved");
    assert_eq!(changes, lines);

    nodes.source.pd().force_gc_safepoint(nodes.source.now().await + (1 << 40)).await;
    while !events.next().await.starts_with("event: failure\n") {}
    for (query, words) in [
        (format!("mode=table&start_ts={id}"), "GC safepoint"),
        ("mode=table&rule=my-db.*".into(), "invalid rule"),
        ("mode=table&timezone=Mars/Base".into(), "Mars/Base"),
        ("mode=table&timezone=system".into(), "must name a zone"),
        ("mode=table&prefix=k".into(), "no key filter"),
        ("mode=table&start_key=61".into(), "no key range"),
        ("mode=txn&rule=d.*".into(), "need mode=table"),
    ] {
        let answer = node.get(&format!("/api/v1/watch?{query}")).await;
        assert!(answer.assert_status(400).body.contains(words), "{answer:?}");
    }
}
