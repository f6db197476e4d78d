//! A feed of tables compares its target with its source by itself. The `sql` suite has every column type.

use std::cell::Cell;

use serde_json::{Value, json};
use spanfeed_testkit::mysql::Mariadb;
use spanfeed_testkit::sim::tidb::{add_column, id_of, record_key};
use spanfeed_testkit::{Feed, eventually, until};

use super::verify::{hidden_row, keyed_by_text};
use super::{config, no_row, path, row, tidb};
use crate::common::{BINARY, is_hold};
use crate::verify::{AT_ONCE, wait_for_rounds, wait_for_verdict};

/// Each table's name, verdict and count of differences.
async fn verdicts(feed: &Feed) -> String {
    let page: Value = feed.get("/tables").await.1.parse().unwrap();
    let show = |table: &Value| {
        let verification = &table["verification"];
        format!("{} {} {}", table["table"], verification["verdict"], verification["differences"])
    };
    Vec::from_iter(page["items"].as_array().unwrap().iter().map(show)).join(", ").replace('"', "")
}

async fn wait_for_verdicts(feed: &Feed, expected: &str) {
    eventually(expected, || async {
        let found = verdicts(feed).await;
        if found == expected { Ok(()) } else { Err(found) }
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_feed_finds_each_difference_and_no_other_and_repairs_only_when_told_to() {
    let ((source, db), server) = tokio::join!(tidb(), Mariadb::start());
    let mut busy = db.create("busy", "id int, n int").await;
    let kept = db.create("kept", "id int").await;
    let quiet = db.create("quiet", "id int, n int").await;
    db.commit((0..300).map(|id| row(&quiet, id, &[id.into()]))).await;
    db.put(&kept, 1, &[]).await;
    let filter = "[[filter.event-filters]]\nmatcher = ['d.kept']\nignore-event = ['delete']";
    let file = config(&format!("{filter}\n{AT_ONCE}"));
    let mut feed = Feed::new(BINARY, &source, &server.uri()).args(&["--mode=table", "--copy"]);
    // The limit draws the copy out.
    feed.start_with(&["--config", path(&file), "--rate-limit=200"]).await;
    db.commit([no_row(&kept, 1)]).await;

    let written = Cell::new(0);
    for step in 0..2 {
        let table = busy.clone();
        let write = async {
            loop {
                let n = written.replace(written.get() + 1);
                db.commit([row(&table, 0, &[n.into()]), row(&table, n % 7 + 1, &[n.into()])]).await;
                tokio::time::sleep(std::time::Duration::from_millis(20)).await;
            }
        };
        tokio::select! {
            () = write => {}
            () = wait_for_rounds(&feed, 2) => {}
        }
        add_column(&mut busy, &format!("added{step} int"));
        db.ddl(5, &busy, &format!("ALTER TABLE busy ADD added{step} INT")).await;
    }
    wait_for_rounds(&feed, 2).await;
    wait_for_verdicts(&feed, "busy equal 0, kept equal 0, quiet equal 0").await;
    assert!(!feed.process().stderr().contains("differs"), "{}", feed.process().stderr());
    let equal_time = "spanfeed_verify_table_equal_time_seconds{table=\"d.quiet\"";
    assert!(feed.get("/metrics").await.1.contains(equal_time));

    server.sql(
        "USE d; BEGIN; UPDATE quiet SET n = 281 WHERE id = 280; DELETE FROM quiet WHERE id = 7; \
         INSERT INTO quiet VALUES (9000, 0); COMMIT",
    );
    wait_for_verdicts(&feed, "busy equal 0, kept equal 0, quiet different 3").await;
    let found = wait_for_verdict(&feed, "different", 3).await;
    assert!(found["detail"].as_str().unwrap().contains("`d`.`quiet` (`id`="), "{found}");
    assert!(found["equal_at"].is_string());

    // The feed's own connections keep their privileges. What is not read is not forgotten.
    server.sql("REVOKE SELECT ON *.* FROM feed");
    wait_for_verdicts(&feed, "busy not-checked 0, kept not-checked 0, quiet different 3").await;
    feed.catch_up(&source).await;
    server.sql("GRANT SELECT ON *.* TO feed");
    wait_for_verdicts(&feed, "busy equal 0, kept equal 0, quiet different 3").await;
    feed.stop().await;

    let repair = config(&format!("{filter}\n{AT_ONCE}\nrepair = true"));
    feed.start_with(&["--config", path(&file)]).await;
    assert_eq!(feed.health().await["verification"]["verdict"], "different");
    feed.stop().await;
    assert_eq!(server.sql("SELECT n FROM d.quiet WHERE id IN (7, 280, 9000)"), "281\n0\n");
    feed.start_with(&["--config", path(&repair)]).await;
    feed.wait_for_metric("verify_repaired_total", 2.0).await;
    wait_for_verdicts(&feed, "busy equal 0, kept equal 0, quiet different 1").await;
    assert_eq!(server.sql("SELECT n FROM d.quiet WHERE id IN (7, 280, 9000)"), "7\n280\n0\n");
    feed.stop().await;

    let delete = config(&format!("{filter}\n{AT_ONCE}\nrepair = true\ndelete-extra = true"));
    feed.start_with(&["--config", path(&delete)]).await;
    wait_for_verdict(&feed, "equal", 0).await;
    assert_eq!(server.sql("SELECT COUNT(*) FROM d.quiet UNION SELECT id FROM d.kept"), "300\n1\n");
    until("only the feed's own hold", || async {
        source.gc_holds().await.keys().filter(|id| is_hold(id)).count() == 1
    })
    .await;
}

/// Its stored position says that the table is too large for one range, which spares the test a million rows.
#[tokio::test(flavor = "multi_thread")]
async fn a_round_goes_on_inside_a_table_that_is_too_large_to_be_read_at_once() {
    let ((source, db), server) = tokio::join!(tidb(), Mariadb::start());
    let named = keyed_by_text("named");
    db.ddl(3, &named, "").await;
    db.commit((1..=600).map(|n| hidden_row(&named, n, n, &format!("k{n}")))).await;
    let mut feed = Feed::new(BINARY, &source, &server.uri()).args(&["--mode=table", "--copy"]);
    feed.start().await;
    feed.catch_up(&source).await;
    feed.stop().await;

    server.sql(
        "USE d; UPDATE named SET n = 0 WHERE k IN ('k5', 'k599'); DELETE FROM named WHERE k = 'k200'",
    );
    let pins_file = feed.data_dir().join("pins.json");
    let mut pins: Value = std::fs::read_to_string(&pins_file).unwrap().parse().unwrap();
    let keys = [hex::encode(record_key(id_of(&named), 100)), String::new()];
    let round =
        json!({"ts": source.now().await, "position": {"table": id_of(&named), "keys": keys}});
    pins["pins"]["verify"] = json!({"version": 1, "record": {"round": round}}).to_string().into();
    std::fs::write(&pins_file, pins.to_string()).unwrap();

    let file = config("[verify]\ndelay = '0s'\ncpu-percent = 100");
    feed.start_with(&["--config", path(&file)]).await;
    feed.wait_for_metric("verify_round_time_seconds", 1.0).await;
    let found = wait_for_verdict(&feed, "different", 2).await;
    assert_eq!(found["detail"], "missing `d`.`named` (`k`=\"k200\")");
    assert_eq!([&found["compared"], &found["unchecked"]], [501, 1]);
}
