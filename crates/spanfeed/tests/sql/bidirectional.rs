//! `bdr-mode` between two live clusters.

use spanfeed_testkit::sql::{LiveSource, Session, new_live_source};
use spanfeed_testkit::{Feed, Pd};
use tempfile::NamedTempFile;

const BINARY: &str = env!("CARGO_BIN_EXE_spanfeed");
const SETTINGS: &str = "bdr-mode = true\nfilter.rules = ['twin.*']";
const ROUNDS: u32 = 150;

struct Side {
    session: Session,
    pd: Pd,
    /// From this side to the other.
    feed: Feed,
}

impl Side {
    async fn new(own: LiveSource, other: LiveSource, settings: &NamedTempFile) -> Self {
        let mut session = own.tidb.session().await;
        session.query("CREATE DATABASE twin").await;
        session.query("CREATE TABLE twin.keyed (id INT PRIMARY KEY, n INT)").await;
        session.query("CREATE TABLE twin.keyless (n INT)").await;
        let feed = Feed::with_source(BINARY, vec![format!("--pd={}", own.pd)], &other.tidb.uri())
            .args(&["--mode=table", "--config", settings.path().to_str().unwrap()]);
        Self { session, pd: Pd::new(vec![own.pd.to_string()], None), feed }
    }

    /// Each side has its own keys, from `first` on.
    async fn write(&mut self, first: u32) {
        for id in first..first + ROUNDS {
            self.session.query(&format!("INSERT INTO twin.keyed (id, n) VALUES ({id}, 0)")).await;
            let own = format!("id BETWEEN {first} AND {id}");
            self.session.query(&format!("UPDATE twin.keyed SET n = n + 1 WHERE {own}")).await;
            self.session.query(&format!("INSERT INTO twin.keyless VALUES ({first})")).await;
            if id == first + ROUNDS / 2 {
                self.feed.kill();
                self.feed.start().await;
            }
        }
        self.session.query(&format!("DELETE FROM twin.keyed WHERE id = {first}")).await;
    }

    async fn catch_up(&self) {
        self.feed.wait_for_checkpoint(self.pd.now().await).await;
    }

    async fn contents(&mut self) -> Vec<Vec<String>> {
        let mut rows = self.session.query("SELECT * FROM twin.keyed ORDER BY id").await;
        rows.extend(self.session.query("SELECT n FROM twin.keyless ORDER BY n").await);
        rows.extend(self.session.query("SHOW TABLES IN twin").await);
        rows
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a live TiDB"]
async fn two_clusters_that_feed_each_other_converge_and_echo_nothing() {
    let (one, other) = tokio::join!(new_live_source(), new_live_source());
    let settings = NamedTempFile::new().unwrap();
    std::fs::write(&settings, SETTINGS).unwrap();
    let mut primary = Side::new(one, other, &settings).await;
    let mut secondary = Side::new(other, one, &settings).await;
    tokio::join!(primary.feed.start(), secondary.feed.start());

    // Without a role, a DDL stays where it was given.
    primary.session.query("CREATE TABLE twin.local (id INT PRIMARY KEY)").await;
    primary.catch_up().await;
    assert_eq!(secondary.session.query("SHOW TABLES IN twin LIKE 'local'").await.len(), 0);
    primary.session.query("DROP TABLE twin.local").await;

    primary.session.query("ADMIN SET BDR ROLE PRIMARY").await;
    secondary.session.query("ADMIN SET BDR ROLE SECONDARY").await;
    primary.session.query("ALTER TABLE twin.keyed ADD COLUMN note INT DEFAULT 7").await;
    primary.session.query("CREATE TABLE twin.later (id INT PRIMARY KEY)").await;
    primary.catch_up().await;

    tokio::join!(primary.write(0), secondary.write(1000));
    // An echo would be under way after the first round, and have landed after the second.
    for _ in 0..2 {
        tokio::join!(primary.catch_up(), secondary.catch_up());
    }
    let contents = primary.contents().await;
    assert_eq!(contents, secondary.contents().await);
    assert_eq!(contents.len() as u32, 2 * (ROUNDS - 1) + 2 * ROUNDS + 3);
    assert_eq!(contents[0], ["1", &(ROUNDS - 1).to_string(), "7"]);
}
