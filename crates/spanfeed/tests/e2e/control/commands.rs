//! The command line itself, and what it can do with no node.

use spanfeed_testkit::until;

use super::*;

#[tokio::test]
async fn the_binary_answers_as_tikv_cdc_under_that_name() {
    let dir = tempfile::tempdir().unwrap();
    let program = dir.path().join("tikv-cdc");
    std::os::unix::fs::symlink(BINARY, &program).unwrap();
    let call = async |line: &str| run(Command::new(&program).args(line.split(' '))).await;

    let version = call("version").await;
    let names: Vec<_> = version
        .assert_code(0)
        .stdout
        .lines()
        .map(|line| line.split(": ").next().unwrap())
        .collect();
    let theirs = [
        "Release Version",
        "Git Commit Hash",
        "Git Branch",
        "UTC Build Time",
        "Go Version",
        "Failpoint Build",
        "",
    ];
    assert_eq!(names, theirs);
    assert!(
        call("cli changefeed")
            .await
            .assert_code(0)
            .stdout
            .contains("Usage: tikv-cdc cli changefeed")
    );
    assert!(!call("cli --help").await.assert_code(0).stdout.contains("unsafe"));
    for (line, words) in [
        ("version extra", "extra"),
        ("cli changefeed pause", "--changefeed-id"),
        ("cli changefeed list --colour", "--colour"),
        ("cli changefeed statistics -c a -I 0", "--interval"),
        ("cli changefeed create kafka://b:1/t?sasl-password=hunter2", "sasl-password=xxxxx"),
    ] {
        let exit = call(line).await;
        assert_failed(&exit, words);
        assert!(!format!("{exit:?}").contains("hunter2"));
    }
}

#[tokio::test]
async fn feeds_are_managed_with_no_node_and_run_once_there_is_one() {
    let (mut nodes, target) = tokio::join!(nodes(0), cluster());
    let created =
        accepted(&nodes, "--sink-uri=blackhole:// create --no-confirm=true --ca '' --tz=UTC").await;
    assert!(created.stderr.contains("no node is running"), "{created:?}");
    let id = created.stdout.lines().rev().nth(1).unwrap().strip_prefix("ID: ").unwrap();
    assert_eq!(id.len(), 36);
    nodes.source.client().put("early", "1").await;

    let update = format!("changefeed update -c={id} --sink-uri {}", target.uri());
    assert!(
        typed(&nodes, &update, "no\n")
            .await
            .assert_code(0)
            .stdout
            .ends_with("No update to changefeed.\n")
    );
    assert_failed(&typed(&nodes, &update, "").await, "EOF");
    assert_eq!(query(&nodes, id).await["info"]["sink-uri"], BLACKHOLE);
    typed(&nodes, &update, " Y\r\n").await.assert_code(0);

    accepted(&nodes, "create -c gone --sink-uri blackhole:// --start-ts -25h --no-confirm").await;
    accepted(&nodes, "--changefeed-id gone pause").await;
    let resume = typed(&nodes, "changefeed resume -c gone", "n\n").await;
    assert_failed(&resume, "abort changefeed create or resume");
    assert!(resume.stdout.starts_with("Replicate lag (25h"), "{resume:?}");
    assert_eq!(query(&nodes, "gone").await["status"]["admin-job-type"], 1);
    let lines = "changefeed remove -c 'gone' -f\n\nnonsense\nchangefeed query -s -c gone\nexit\ntso query\n";
    let shell = typed(&nodes, "-i", lines).await;
    assert!(shell.assert_code(0).stdout.ends_with(
        "{\n \"state\": \"\",\n \"tso\": 0,\n \"checkpoint\": \"\",\n \"error\": null\n}\n"
    ));
    assert!(shell.stderr.contains("Error: unrecognized subcommand 'nonsense'"), "{shell:?}");
    for verb in ["pause", "resume", "remove"] {
        assert_eq!(accepted(&nodes, &format!("{verb} -c gone")).await.stdout, "");
    }
    assert_eq!(nodes.cli(&["capture", "list"]).await, "[]\n");
    assert_eq!(nodes.source.gc_holds().await.len(), 1);

    nodes.start(1).await;
    accepted(&nodes, &format!("wait -c {id}")).await;
    assert_eq!(listing(target.client()).await, "early=1");

    // TiKV-CDC's keys are not ours to delete.
    nodes.etcd.put("/tikv/cdc/job/theirs", "{}").await;
    let reset = typed(&nodes, "unsafe reset", "y\n").await;
    assert!(reset.assert_code(0).stdout.ends_with("reset and all metadata truncated in PD!\n"));
    assert_eq!(nodes.cli(&["changefeed", "list"]).await, "[]\n");
    assert_eq!(nodes.etcd.read("/tikv/cdc").await.len(), 1);
    until("the holds to end", || async {
        !nodes.source.gc_holds().await.keys().any(|id| is_hold(id))
    })
    .await;
}

#[tokio::test]
async fn w22_a_refused_create_holds_no_garbage_and_a_hold_can_be_deleted() {
    let nodes = nodes(0).await;
    let collected =
        nodes.source.pd().collect_garbage(nodes.source.now().await - (60_000 << 18)).await;
    let create = "create --sink-uri blackhole:// -c";
    for (flags, words) in [
        (format!("a --start-ts {}", collected - 1), "[CDC:ErrStartTsBeforeGC]"),
        (format!("a --start-ts {} --disable-gc-check", collected - 1), "[CDC:ErrStartTsBeforeGC]"),
        ("a --start-key 62 --end-key 61".into(), "larger or equal"),
        ("a --sort-dir /tmp".into(), "--sort-dir"),
        ("a --tz Mars/Olympus".into(), "timezone"),
        ("a--b".into(), "ErrInvalidChangefeedID"),
    ] {
        refused(&nodes, &format!("{create} {flags}"), words).await;
    }
    assert!(
        nodes.source.gc_holds().await.is_empty() && nodes.etcd.read("/spanfeed/").await.is_empty()
    );

    accepted(&nodes, &format!("{create} a --start-ts {collected}")).await;
    refused(&nodes, &format!("{create} a"), "already exists").await;
    assert_eq!(nodes.source.gc_holds().await.into_values().collect::<Vec<_>>(), [collected]);
    let said = nodes.cli(&["unsafe", "--no-confirm", "delete-service-gc-safepoint"]).await;
    assert_eq!(said, "CDC service GC safepoint truncated in PD!\n");
    assert!(nodes.source.gc_holds().await.is_empty());
}
