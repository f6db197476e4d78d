//! `spanfeed check --mode table`.

use spanfeed_testkit::mysql::Mariadb;

use super::*;
use crate::check::{assert_found, check};

#[tokio::test]
async fn a_mysql_targets_login_grants_limits_and_rows_are_checked() {
    let ((source, db), server) = tokio::join!(tidb(), Mariadb::start());
    db.create("t", "id int, n int").await;
    let with =
        async |uri: &str| check(&source, &["--mode=table", "--copy", "--sink-uri", uri]).await;
    let databases = server.sql("SHOW DATABASES");
    let lines = [
        ("ok", "sink version", "MariaDB"),
        ("ok", "sink clock", ""),
        ("ok", "sink permissions", ""),
        ("ok", "sink size limit", "16.0 MiB"),
        ("ok", "tables", "has 1 table,"),
    ];
    assert_found(&with(&server.uri()).await, 0, &lines);
    assert_eq!(server.sql("SHOW DATABASES"), databases);
    let file = config("[filter]\nrules = ['other.*']");
    let none = check(&source, &["--mode=table", "--config", path(&file)]).await;
    assert_found(&none, 0, &[("warn", "tables", "no table")]);

    let user = format!("mysql://poor:hunter2@{}/", server.addr);
    assert_found(&with(&user).await, 1, &[("FAIL", "sink connection", "Access denied")]);
    server.sql("CREATE USER poor IDENTIFIED BY 'hunter2'; SET GLOBAL max_allowed_packet = 1048576");
    for (change, verdict, words) in [
        ("GRANT SELECT ON d.* TO poor", "FAIL", "lacks INSERT, DELETE"),
        ("GRANT INSERT, DELETE, CREATE ON d.* TO poor", "warn", "lacks ALTER, DROP, INDEX"),
        ("GRANT ALL ON d.* TO poor", "warn", "tidb_cdc.spanfeed_ddl"),
        ("GRANT CREATE, SELECT, INSERT, DELETE ON tidb_cdc.* TO poor", "ok", ""),
        ("SET GLOBAL read_only = 1", "warn", "read-only"),
    ] {
        server.sql(change);
        let exit = with(&user).await;
        let lines = [(verdict, "sink permissions", words), ("warn", "sink size limit", "1.0 MiB")];
        assert_found(&exit, i32::from(verdict == "FAIL"), &lines);
        assert!(!format!("{exit:?}").contains("hunter2"));
    }

    server.sql("CREATE DATABASE d; CREATE TABLE d.t (id int); INSERT INTO d.t VALUES (1)");
    assert_found(&with(&server.uri()).await, 1, &[("FAIL", "tables", "is not empty")]);
}
