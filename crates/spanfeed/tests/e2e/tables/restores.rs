//! `redo apply --until` into a SQL server that is not empty, or that has had a restore before.

use spanfeed_testkit::Feed;
use spanfeed_testkit::mysql::Mysql;
use tempfile::TempDir;

use super::recovery::redo;
use super::{config, path, tidb};
use crate::common::{BINARY, run};

#[tokio::test(flavor = "multi_thread")]
async fn a_restore_refuses_filled_tables_and_each_new_one_starts_afresh() {
    let ((source, db), server) = tokio::join!(tidb(), Mysql::start());
    let (storage, state) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    let a = db.create("a", "id int, n int").await;
    db.put(&a, 1, &[1.into()]).await;
    let file = config("[consistent]\nflush-interval = 100");
    let mut feed =
        Feed::new(BINARY, &source, &format!("redo://file://{}", storage.path().display())).args(&[
            "--mode=table",
            "--copy",
            "--config",
            path(&file),
        ]);
    feed.start().await;
    let b = db.create("b", "id int, n int").await;
    let middle = db.put(&b, 1, &[1.into()]).await.to_string();
    db.put(&b, 2, &[2.into()]).await;
    feed.catch_up(&source).await;
    feed.stop().await;
    let restore = async |until: &str, extra: &[&str]| {
        let mut command = redo("apply", &storage, &["--until", until, "--sink-uri", &server.uri()]);
        run(command.args(extra).env("XDG_STATE_HOME", state.path())).await
    };
    let rows = || server.sql("SELECT 'a', id FROM d.a UNION SELECT 'b', id FROM d.b ORDER BY 1, 2");
    let all = "a\t1\nb\t1\nb\t2\n";

    // The table in the way is one that the log creates late.
    server.sql("CREATE DATABASE other; CREATE TABLE other.t AS SELECT 1 AS id");
    server.sql("CREATE DATABASE d; CREATE TABLE d.b (id BIGINT PRIMARY KEY, n BIGINT); INSERT INTO d.b VALUES (9, 9)");
    restore("latest", &[]).await.assert_refused(&["`d`.`b` is not empty", "--existing keep"]);
    assert_eq!(server.sql("SHOW TABLES IN d"), "b\n");

    server.sql("DROP DATABASE d");
    restore(&middle, &[]).await.assert_code(0);
    assert_eq!(rows(), "a\t1\nb\t1\n");
    restore("latest", &[]).await.assert_code(0);
    assert_eq!(rows(), all);
    for emptying in ["DROP DATABASE d", "TRUNCATE d.a; TRUNCATE d.b"] {
        server.sql(emptying);
        restore("latest", &[]).await.assert_code(0);
        assert_eq!(rows(), all, "after {emptying}");
    }

    server.sql("DELETE FROM d.b WHERE id = 1");
    restore("latest", &[]).await.assert_refused(&["is not empty"]);
    server.sql("DROP TABLE d.b");
    restore("latest", &[]).await.assert_refused(&["`d`.`a` is not empty"]);
    restore("latest", &["--existing=keep"]).await.assert_code(0);
    assert_eq!(rows(), all);

    // The same backup is loaded twice.
    let load_backup = || server.sql("DELETE FROM d.b WHERE id = 2");
    load_backup();
    restore("latest", &["--start-ts", &middle]).await.assert_code(0);
    assert_eq!(rows(), all);
    load_backup();
    restore("latest", &["--start-ts", &middle]).await.assert_refused(&["has changed since"]);
}
