//! The judge itself: it must notice each way in which a target can be wrong.

use std::collections::BTreeSet;

use super::{Snapshot, Target, differences, drop_databases};

const SETUP: [&str; 5] = [
    "CREATE DATABASE judged",
    "USE judged",
    "CREATE TABLE t (id INT PRIMARY KEY, a VARCHAR(9) COLLATE utf8mb4_bin DEFAULT 'x', f FLOAT, j JSON, \
     up INT, g INT AS (id + 1) STORED, KEY by_a (a), KEY by_up (up), \
     CONSTRAINT positive CHECK (id > 0), CONSTRAINT tree FOREIGN KEY (up) REFERENCES t (id))",
    "INSERT INTO t (id, a, f, j) VALUES (1, '', 1.0000001, '[1]'), (2, 'b', NULL, NULL)",
    "CREATE VIEW v AS SELECT id FROM t",
];

/// Each with a part of what the judge must say.
const MISTAKES: [(&str, &str); 17] = [
    ("UPDATE t SET a = NULL WHERE id = 1", "a IS NULL"),
    ("UPDATE t SET a = 'b ' WHERE id = 2", "\"b \""),
    ("UPDATE t SET f = 1 WHERE id = 1", "f=1.0,"),
    ("UPDATE t SET j = '[\"1\"]' WHERE id = 1", "j=[\"1\"]"),
    ("DELETE FROM t WHERE id = 2", "rows of judged.t: 1 of 2 missing"),
    ("ALTER TABLE t MODIFY a VARCHAR(9) COLLATE utf8mb4_general_ci DEFAULT 'x'", "general_ci"),
    ("ALTER TABLE t ALTER a SET DEFAULT 'y'", "DEFAULT 'y'"),
    ("ALTER TABLE t MODIFY f FLOAT FIRST", "column 1 is f"),
    ("ALTER TABLE t MODIFY g INT", "GENERATED"),
    ("ALTER TABLE t ALTER INDEX by_a INVISIBLE", "INVISIBLE"),
    ("ALTER TABLE t DROP CHECK positive", "CHECK"),
    ("ALTER TABLE t DROP FOREIGN KEY tree", "foreign key"),
    ("ALTER TABLE t COMMENT 'c'", "COMMENT"),
    ("RENAME TABLE t TO T", "judged.T"),
    ("ALTER VIEW v AS SELECT id FROM t WHERE id > 1", "rows of judged.v"),
    ("CREATE TABLE extra (id INT)", "judged.extra"),
    ("ALTER DATABASE judged COLLATE utf8mb4_bin", "judged utf8mb4_bin"),
];

#[tokio::test(flavor = "multi_thread")]
async fn the_judge_names_each_mistake_in_a_target() {
    let databases = BTreeSet::from(["judged".to_owned()]);
    let mut session = Target::Mysql.session().await;
    for (mistake, words) in MISTAKES {
        drop_databases(&mut session, &databases).await;
        for sql in SETUP {
            session.query(sql).await;
        }
        let source = Snapshot::read(&mut session, &databases).await;
        assert_eq!(differences(&source, Target::Mysql, &databases).await, [""; 0]);
        session.query(mistake).await;
        let found = differences(&source, Target::Mysql, &databases).await.join("\n");
        assert!(found.contains(words), "after {mistake}, the judge said: {found}");
    }
}
