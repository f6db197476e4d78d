//! Transactions as `watch` prints them.

use spanfeed_testkit::Process;
use spanfeed_testkit::txn::CommitMode;

use super::*;

/// Each commit mode before the watch starts, so that it comes from a scan, and again live.
async fn check(api: Api) {
    let source = Cluster::start(on(api)).await;
    source.split("k/m").await;
    let (start, mut history) = (source.now().await.to_string(), Vec::new());
    let mut write = async |round: &str| {
        for mode in CommitMode::ALL {
            let (short, long) =
                (format!("{round} {mode:?}"), format!("{round} {mode:?}").repeat(40));
            let changes = [put("k/a", &short), put("k/b", long), put("k/c", "")];
            history.push(source.txn().commit_as(mode, &changes).await);
            history.push(source.txn().commit_as(mode, &[delete("k/a"), put("k/z", short)]).await);
        }
        let (mut lost, changes) = (source.txn().begin("k/a", HOUR).await, [put("k/a", "lost")]);
        lost.prewrite(&changes).await;
        lost.roll_back(&changes).await;
        source.txn().put("outside", round).await;
    };
    write("scanned").await;
    let flags = ["--mode", "txn", "--prefix", "k/", "--start-ts", &start];
    let json = Process::spawn(command("watch", &source, &flags).args(["--output", "json"]));
    json.wait_for_output("resolved").await;
    write("live").await;
    let end = source.now().await;
    let lines = eventually("the last mark", || async {
        let text = json.stdout();
        let lines = json_lines(&text[..text.rfind('\n').unwrap_or(0)]);
        lines.iter().any(|line| ts_in(&line["ts"]) >= end).then_some(lines).ok_or(text)
    })
    .await;
    assert_ordered(&lines);

    let (mut expected, mut values) = (Vec::new(), BTreeMap::new());
    for txn in &history {
        for change in &txn.changes {
            let text = |bytes: &Vec<u8>| String::from_utf8(bytes.clone()).unwrap();
            let (key, value) = (text(&change.key), change.value.as_ref().map(text));
            let old =
                values.insert(key.clone(), value.clone()).flatten().filter(|old| !old.is_empty());
            expected.push([
                Some(txn.commit_ts.to_string()),
                Some(txn.start_ts.to_string()),
                Some(key),
                value,
                old,
            ]);
        }
    }
    let fields = ["ts", "start_ts", "key", "value", "old_value"];
    let changes = lines.iter().filter(|line| line["op"] != "resolved");
    let actual: Vec<_> =
        changes.map(|line| fields.map(|name| line[name].as_str().map(String::from))).collect();
    assert_eq!(actual, expected);

    let text = run(command("watch", &source, &flags).args(["--target-ts", &end.to_string()])).await;
    assert!(
        text.assert_code(0).stdout.contains("delete k/a (was live TwoPhase)\n"),
        "{}",
        text.stdout
    );
}

#[tokio::test]
async fn every_commit_mode_on_api_v1() {
    check(Api::V1).await;
}

#[tokio::test]
async fn every_commit_mode_on_api_v2() {
    check(Api::V2).await;
}
