//! What a user gets without asking: TLS to MySQL, masked passwords, and an honest verdict.

mod mysql_tls;

use spanfeed_testkit::{Feed, Nodes, Options, silent_addr};

use crate::common::*;

#[tokio::test]
async fn verify_says_when_it_has_not_read_ttls() {
    let (source, target) = pair().await;
    source.client().put_with_ttl("a", "1", 1000).await;
    target.client().put("a", "1").await;
    let args = ["--sink-uri", &target.uri(), "--settle=1s"];
    let without = run(&mut command("verify", &source, &args)).await;
    let verdict = "equal: 1 keys compared; TTLs were not read, which takes --ttl\n";
    assert!(without.assert_code(0).stderr.ends_with(verdict), "{without:?}");
    let with = run(command("verify", &source, &args).arg("--ttl")).await;
    assert!(with.assert_code(1).stderr.ends_with("different: 1 of 1 keys\n"), "{with:?}");
}

#[tokio::test]
async fn a_password_with_a_question_mark_and_an_equals_sign_shows_nowhere() {
    let mut nodes = Nodes::new(BINARY, Options::default()).await;
    nodes.start(1).await;
    let (_listener, addr) = silent_addr();
    for password in ["hunter?secret=word", &format!("x@{addr}/hunter?secret=word")] {
        let uri = &format!("mysql://me:{password}@{addr}/");
        let create = ["changefeed", "create", "--mode=table", "--sink-uri", uri];
        let exits = [
            Feed::new(BINARY, &nodes.source, uri).run(&["--mode=table"]).await,
            run(&mut command("check", &nodes.source, &["--mode=table", "--sink-uri", uri])).await,
            run(&mut command("watch", &nodes.source, &[uri])).await,
            nodes.try_cli(&create).await,
        ];
        for exit in &exits {
            let shown = format!("{}{}{}", exit.stdout, exit.stderr, nodes[0].log());
            assert_ne!(exit.code, Some(0), "{shown}");
            assert!(!shown.contains("hunter") && !shown.contains("secret="), "{shown}");
        }
        exits[0].assert_refused(&["mysql://xxxxx", "%3F"]);
    }
}
