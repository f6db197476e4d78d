//! An archive of tables that sheds its old changes. The SQL scripts' path `folded` has real DDL.

use spanfeed_testkit::mysql::Mariadb;
use spanfeed_testkit::sim::tidb::{self, add_column, id_of, put_row, record_key};

use super::*;

const RETENTION_MS: u64 = 2000;

#[tokio::test(flavor = "multi_thread")]
async fn a_restore_inside_the_window_is_the_source_and_one_before_it_is_refused() {
    let ((source, db), server) = tokio::join!(crate::tables::tidb(), Mariadb::start());
    let log = Log::local(&format!("retention = '{RETENTION_MS}ms'"));
    let file = log.dir.path().join("feed.toml");
    let settings = std::fs::read_to_string(&file).unwrap();
    std::fs::write(&file, format!("force-replicate = true\n{settings}")).unwrap();

    let mut item = db.create("item", "id int, s varchar").await;
    let scratch = db.create("scratch", "id int, s varchar").await;
    let mut keyless = tidb::table("keyless", "n int");
    keyless["pk_is_handle"] = false.into();
    keyless["cols"][0]["type"]["Flag"] = 0.into();
    db.ddl(3, &keyless, "CREATE TABLE keyless (n INT)").await;
    db.put(&item, 1, &["copied".into()]).await;
    db.put(&item, 2, &["gone".into()]).await;
    db.put(&scratch, 1, &["gone".into()]).await;
    db.commit((1..=3).map(|id| put_row(id_of(&keyless), id, &[(1, 7.into())]))).await;
    let mut feed = started(log.archive(&source).args(&["--mode=table"])).await;

    add_column(&mut item, "n int");
    let early_ts = db.ddl(5, &item, "ALTER TABLE item ADD n INT").await;
    db.commit([(record_key(id_of(&item), 2), None), (record_key(id_of(&keyless), 2), None)]).await;
    let written_ts = db.ddl(4, &scratch, "DROP TABLE scratch").await;
    let mut counter_ts = Vec::new();
    while counter_ts.is_empty() || ts_in(&log.meta().await["earliest"]) < written_ts {
        assert!(counter_ts.len() < 500, "nothing is ever removed");
        let count = counter_ts.len() as i64 + 1;
        counter_ts.push(db.put(&item, 3, &["counter".into(), count.into()]).await);
        feed.catch_up(&source).await;
        if count == 2 {
            feed.kill();
            feed.start().await;
        }
    }
    feed.stop().await;

    assert!(log.redo(&["verify"]).await.assert_code(0).stdout.starts_with("sound"));
    assert!(!log.redo(&["dump"]).await.assert_code(0).stdout.contains("gone"));
    let restore = async |ts: u64| {
        log.redo(&["apply", "--sink-uri", &server.uri(), "--until", &ts.to_string()]).await
    };
    restore(early_ts).await.assert_refused(&["reaches back only to"]);
    let skip_drop = format!("--skip-ddl={written_ts}");
    let rescue =
        log.redo(&["apply", "--sink-uri", &server.uri(), "--until=latest", &skip_drop]).await;
    rescue.assert_refused(&["cannot be skipped"]);
    assert_eq!(server.sql("SHOW DATABASES LIKE 'd'"), "");

    let meta = log.meta().await;
    let window_start = ts_in(&meta["resolved"]) - (RETENTION_MS << 18);
    for ts in [ts_in(&meta["earliest"]), window_start, ts_in(&meta["cut"])] {
        restore(ts).await.assert_code(0);
        let mut expected = "1\tcopied\tNULL\n".to_owned();
        if let count @ 1.. = counter_ts.partition_point(|&commit_ts| commit_ts <= ts) {
            expected += &format!("3\tcounter\t{count}\n");
        }
        assert_eq!(server.sql("SELECT * FROM d.item ORDER BY id"), expected);
        assert_eq!(server.sql("SELECT * FROM d.keyless"), "7\n7\n");
        assert_eq!(server.sql("SHOW TABLES IN d"), "item\nkeyless\n");
    }
}
