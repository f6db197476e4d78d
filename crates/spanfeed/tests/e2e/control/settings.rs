//! What `create` and `update` take and refuse, from the command line and over HTTP.

use serde_json::json;
use spanfeed_testkit::{Cluster, Put, free_addr};

use super::*;

#[tokio::test]
async fn w15_w17_what_could_never_run_is_refused_by_create_and_by_update() {
    let nodes = nodes(1).await;
    nodes.create("paused", BLACKHOLE, &[]).await;
    // A feed that has delivered nothing may be given any sink.
    nodes.catch_up("paused").await;
    accepted(&nodes, "pause -c paused").await;
    let before = query(&nodes, "paused").await["info"].clone();
    let (nobody, tikv, kafka) = (free_addr(), "ErrTiKVInvalidConfig", "ErrKafkaInvalidConfig");
    let uri = |text: String| ("sink_uri", text);
    for ((field, value), code, words) in [
        (uri(format!("tikv://{nobody}?concurrency=0")), tikv, "concurrency must be"),
        (uri(format!("tikv://{nobody}?concurrency=-1")), tikv, "concurrency must be"),
        (uri(format!("tikv://{nobody}")), tikv, &*nobody.to_string()),
        (uri(nodes.source.uri()), tikv, "overlaps the source"),
        (uri(format!("kafka://{nobody}/t")), kafka, "needs a protocol"),
        (uri(format!("kafka://{nobody}/t?protocol=canal-json")), kafka, "canal-json"),
        (uri(format!("kafka://{nobody}/t?protocol=json")), kafka, "cannot reach Kafka"),
        (uri("127.0.0.1".into()), "ErrSinkURIInvalid", "scheme"),
        (("sort_engine", "quick".into()), "ErrIllegalSorterParameter", "quick"),
        (("rate_limit", "fast".into()), "ErrAPIInvalidParam", "a rate is"),
        (("delivery", "soon".into()), "ErrAPIInvalidParam", "eager"),
    ] {
        let flag = format!("--no-confirm --{} '{value}'", field.replace('_', "-"));
        let mut body = json!({"changefeed_id": "new", "sink_uri": BLACKHOLE});
        body[field] = value.into();
        let (create, update) = (
            format!("create -c new --sink-uri {BLACKHOLE} {flag}"),
            format!("update -c paused {flag}"),
        );
        let (_, _, created, updated) = tokio::join!(
            refused(&nodes, &create, words),
            refused(&nodes, &update, words),
            send(&nodes, "POST", "", body.clone()),
            send(&nodes, "PUT", "/paused", body),
        );
        assert_mistake(&created, code, words);
        assert_mistake(&updated, "ErrChangefeedUpdateRefused", words);
    }
    for (flags, words) in [
        ("--key-pattern '('", "invalid key-pattern"),
        ("--target-ts 5", "target-ts 5"),
        ("--keyspace other", "cannot change"),
        ("--sink-uri tikv://nobody:1 --no-check", "--target-has-data"),
    ] {
        refused(&nodes, &format!("update -c paused --no-confirm {flags}"), words).await;
    }
    refused(&nodes, "create -c new --sink-uri blackhole:// --keyspace missing", "does not exist")
        .await;
    assert_eq!(query(&nodes, "paused").await["info"], before);
    assert_eq!(nodes.api("changefeeds?state=all").await.as_array().unwrap().len(), 1);

    // What the URI gave to `opts` goes when the URI drops it.
    let update = format!(
        "update -c paused --no-confirm --no-check --target-has-data --sink-uri tikv://{nobody}"
    );
    assert!(
        accepted(&nodes, &format!("{update}?concurrency=2"))
            .await
            .stderr
            .contains("only the syntax")
    );
    assert_eq!(query(&nodes, "paused").await["info"]["opts"], json!({"concurrency": "2"}));
    accepted(&nodes, &update).await;
    assert_eq!(query(&nodes, "paused").await["info"]["opts"], json!({}));
    refused(&nodes, &format!("{update} --opts a=b,concurrency=0"), "concurrency must be").await;
}

#[tokio::test]
async fn our_options_work_from_both_sides_and_an_update_keeps_them() {
    let spaces = || keyspaces(&["a", "b"]);
    let (nodes, target) = tokio::join!(nodes_on(spaces(), 1), Cluster::start(spaces()));
    let source = nodes.source.keyspace("a").await;
    put_each(&source, "k1=yes k2=no k3x=yes j1=yes").await;
    let [by_cli, by_api] = ["a", "b"].map(|name| target.uri_with(&format!("keyspace={name}")));
    let replicas = [target.keyspace("a").await, target.keyspace("b").await];
    for replica in &replicas {
        put_each(replica, "k9=stale z=foreign").await;
    }

    let create = format!(
        "create -c cli --sink-uri '{by_cli}' --mode raw --keyspace a --copy --delivery ordered --rate-limit 1MiB \
         --key-prefix k --key-pattern '[0-9]$' --value-pattern yes --on-mismatch delete"
    );
    refused(&nodes, &format!("{create} --no-check"), "--existing").await;
    accepted(&nodes, &format!("{create} --existing replace")).await;
    let mut body = json!({
        "changefeed_id": "api", "sink_uri": by_api, "mode": "raw", "keyspace": "a", "copy": true,
        "delivery": "ordered", "rate_limit": "1MiB", "config": {"Filter": {"key-prefix": "k"}},
        "filter": {"key_pattern": "[0-9]$", "value_pattern": "yes", "on_mismatch": "delete"},
    });
    assert_mistake(
        &send(&nodes, "POST", "", body.clone()).await,
        "ErrTiKVInvalidConfig",
        "not empty",
    );
    body["existing"] = "replace".into();
    send(&nodes, "POST", "", body).await.assert_status(202);

    let options = async |feed| {
        let detail = nodes.detail(feed).await;
        Value::from_iter(
            ["mode", "keyspace", "copy", "delivery", "rate_limit", "filter"]
                .map(|name| detail[name].clone()),
        )
    };
    let filter = json!({"key_prefix": "k", "key_pattern": "[0-9]$", "value_pattern": "yes", "on_mismatch": "delete"});
    let mut expected = json!(["raw", "a", true, "ordered", "1MiB", filter]);
    for (feed, replica) in ["cli", "api"].into_iter().zip(&replicas) {
        nodes.catch_up(feed).await;
        assert_eq!(
            (options(feed).await, &*listing(replica).await),
            (expected.clone(), "k1=yes z=foreign")
        );
        accepted(&nodes, &format!("pause -c {feed}")).await;
    }

    // Keys that a wider prefix lets in are delivered from the checkpoint on.
    let updated = accepted(&nodes, "update -c cli --no-confirm --key-prefix '' --target-has-data")
        .await
        .stdout;
    assert_eq!(
        updated.lines().nth(1),
        Some("{Type:update Path:[Config Filter KeyPrefix] From:k To:}")
    );
    send(&nodes, "PUT", "/api", json!({"filter": {"key_prefix": ""}, "target_has_data": true}))
        .await
        .assert_status(202);
    expected[5]["key_prefix"] = "".into();
    put_each(&source, "j2=yes k1=no").await;
    for (feed, replica) in ["cli", "api"].into_iter().zip(&replicas) {
        accepted(&nodes, &format!("resume -c {feed}")).await;
        nodes.catch_up(feed).await;
        assert_eq!(
            (options(feed).await, &*listing(replica).await),
            (expected.clone(), "j2=yes z=foreign")
        );
    }
}

#[tokio::test]
async fn w21_keys_and_patterns_name_any_byte() {
    let (nodes, target) = tokio::join!(nodes(1), cluster());
    let create = format!("create -c bytes --sink-uri {}", target.uri());
    refused(&nodes, &format!(r"{create} --format escaped --start-key '\xzz'"), "bad escape").await;
    let range = r#"--format raw --start-key "$(printf '\376')" --end-key "$(printf '\377')""#;
    accepted(&nodes, &format!(r"{create} {range} --key-pattern '\x85|中'")).await;
    let keys: [&[u8]; 5] =
        [b"\xfd\x85", b"\xfe\x85", b"\xfe\x86", b"\xfe\xe4\xb8\xad", b"\xff\x85"];
    nodes.source.client().put_all(keys.map(|key| Put::new(key, "1"))).await;
    nodes.catch_up("bytes").await;
    assert_eq!(listing(target.client()).await, r"\xfe\x85=1 \xfe\xe4\xb8\xad=1");
}

#[tokio::test]
async fn a_finished_feed_goes_on_once_its_target_is_lifted() {
    let (nodes, target) = tokio::join!(nodes(1), cluster());
    nodes.create("finite", &target.uri(), &["--target-ts", "now"]).await;
    nodes.wait_for_state("finite", "finished").await;
    refused(&nodes, "wait -c finite", "it is finished").await;
    refused(&nodes, "resync -c finite", "target-ts has passed").await;
    nodes.source.client().put("later", "1").await;
    accepted(&nodes, "update -c finite --target-ts 0 --no-confirm").await;
    accepted(&nodes, "resume -c finite").await;
    accepted(&nodes, "wait -c finite").await;
    assert_eq!(listing(target.client()).await, "later=1");
    accepted(&nodes, "pause -c finite").await;
    let passed = nodes.checkpoint("finite").await - 1;
    refused(&nodes, &format!("update -c finite --target-ts {passed} --no-confirm"), "has passed")
        .await;
}

#[tokio::test]
async fn an_archive_that_has_not_started_can_be_given_other_storage() {
    let nodes = nodes(0).await;
    let folder = tempfile::TempDir::new().unwrap();
    let uri = |name: &str| format!("redo://file://{}/{name}", folder.path().display());
    nodes.create("archive", &uri("mistyped"), &["--copy", "--no-check"]).await;
    accepted(&nodes, "pause -c archive").await;
    let update =
        |uri: &str| format!("update -c archive --sink-uri '{uri}' --no-confirm --no-check");
    refused(&nodes, &update(BLACKHOLE), "needs --copy too").await;
    accepted(&nodes, &update(&uri("right"))).await;
    assert_eq!(query(&nodes, "archive").await["info"]["sink-uri"], uri("right"));
}

#[tokio::test]
async fn an_archive_whose_storage_cannot_be_opened_here_is_given_no_identity() {
    const ACCOUNT: &str =
        r#"{"disable_oauth":true,"client_email":"","private_key":"","private_key_id":""}"#;
    let nodes = nodes(0).await;
    let folder = tempfile::TempDir::new().unwrap();
    let account = folder.path().join("account.json");
    std::fs::write(&account, ACCOUNT).unwrap();
    let parameters =
        format!("endpoint=http://{}&credentials-file={}", free_addr(), account.display());
    nodes
        .create("archive", &format!("redo://gcs://bucket/log?{parameters}"), &["--no-check"])
        .await;
    accepted(&nodes, "pause -c archive").await;
    std::fs::remove_file(&account).unwrap();
    refused(&nodes, "resume -c archive --target-has-data", "account.json").await;
}
