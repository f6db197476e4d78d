//! Feeds of tables that the first release began go on.
//!
//! `testdata/table-feeds-v1` is what 6db7544 left of two runs of `run --copy` on the recording `table-ddl`,
//! each stopped in the middle of it.

use std::fs;
use std::process::Command;

use spanfeed_testkit::Relay;
use spanfeed_testkit::mysql::Mariadb;
use tempfile::TempDir;

use super::recovery::{compare, redo};
use super::{Played, config};
use crate::common::{run, testdata};

/// The dump of the target holds the journal.
#[tokio::test(flavor = "multi_thread")]
async fn a_data_directory_and_a_journal_go_on_and_take_their_identity() {
    let (played, server, other) =
        tokio::join!(Played::start("table-ddl"), Mariadb::start(), Mariadb::start());
    played.player.finish().await;
    let (sample, expected) = (testdata("table-feeds-v1/mysql"), played.json("final"));
    server.sql(&fs::read_to_string(sample.join("target.sql")).unwrap());
    compare(&server, &expected).unwrap_err();
    let (file, relay) = (config(&played.filter()), Relay::to(server.addr).await);
    let uri = server.uri().replace(&server.addr.to_string(), &relay.addr.to_string());
    let mut feed = played.copy(&uri, &file);
    fs::copy(sample.join("checkpoint.json"), feed.checkpoint_file()).unwrap();

    // Its log, if it had one, is not begun again in silence.
    let empty = TempDir::new().unwrap();
    let log =
        format!("[consistent]\nlevel = 'eventual'\nstorage = 'file://{}'", empty.path().display());
    let with_log = config(&(played.filter() + &log));
    let mut logging = played.copy(&uri, &with_log);
    fs::copy(sample.join("checkpoint.json"), logging.checkpoint_file()).unwrap();
    logging.run(&[]).await.assert_refused(&["redo log", "is gone"]);

    assert!(feed.run(&[]).await.assert_code(0).stderr.contains("resuming"));
    compare(&server, &expected).unwrap();

    // It lacks the rows of tables without a key, so it goes on without them, or must copy them.
    let forced = config(&format!("force-replicate = true\n{}", played.filter()));
    let mut forcing = played.copy(&uri, &forced);
    for name in ["checkpoint.json", "pins.json"] {
        fs::copy(feed.data_dir().join(name), forcing.data_dir().join(name)).unwrap();
    }
    forcing.run(&[]).await.assert_refused(&["tables are to be copied", "target-ts"]);
    feed.run(&[]).await.assert_code(0);

    relay.switch(other.addr);
    feed.run(&[]).await.assert_refused(&["another feed", "its sink is mysql"]);
}

/// A checkpoint names its archive's place, so the sample's is a path that every process has.
#[tokio::test(flavor = "multi_thread")]
async fn a_redo_log_goes_on_and_restores_all_of_its_history() {
    let (played, server) = tokio::join!(Played::start("table-ddl"), Mariadb::start());
    played.player.finish().await;
    let (sample, storage) = (testdata("table-feeds-v1/archive"), TempDir::new().unwrap());
    let mut copy = Command::new("cp");
    run(copy.arg("-R").arg(sample.join("log/.")).arg(storage.path())).await.assert_code(0);
    let file = config(&(played.filter() + "[consistent]\nflush-interval = 100"));
    let feed = played.copy("redo://file:///proc/self/cwd", &file);
    fs::copy(sample.join("checkpoint.json"), feed.checkpoint_file()).unwrap();
    let elsewhere = TempDir::new().unwrap();
    run(feed.command().current_dir(elsewhere.path()))
        .await
        .assert_refused(&["redo log", "is gone"]);
    let exit = run(feed.command().current_dir(storage.path())).await;
    assert!(exit.assert_code(0).stderr.contains("resuming"));

    let bookmark = TempDir::new().unwrap();
    let mut restore = redo("apply", &storage, &["--until=latest", "--sink-uri", &server.uri()]);
    run(restore.arg("--data-dir").arg(bookmark.path())).await.assert_code(0);
    compare(&server, &played.json("final")).unwrap();
}
