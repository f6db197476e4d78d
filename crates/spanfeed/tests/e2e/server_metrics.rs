//! A node's `/metrics`, against what TiKV-CDC's dashboard and alerts expect of it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io;

use flate2::read::GzDecoder;
use spanfeed_testkit::{Api, Cluster, Node, Nodes, Options, eventually, ms_of_ts, until, workload};

use crate::common::{BINARY, cluster, testdata};

/// Exported by TiKV-CDC, and read by no panel or alert. The last is read only with Go's own series.
const UNREAD: [&str; 10] = [
    "kvclient_channel_size",
    "kvclient_scan_regions_duration_seconds",
    "processor_keyspan_resolved_ts",
    "puller_event_chan_size",
    "puller_output_chan_size",
    "puller_resolved_ts",
    "sorter_merger_start_ts_gauge",
    "sorter_open_file_count_gauge",
    "sorter_resolved_ts_gauge",
    "server_go_gc",
];
const A: &str = "changefeed=\"a\"";

#[derive(Debug, Default)]
struct Family {
    kind: String,
    /// The values seen under each label.
    labels: BTreeMap<String, BTreeSet<String>>,
}

fn families(text: &str) -> BTreeMap<String, Family> {
    let (mut families, mut current) = (BTreeMap::<_, Family>::new(), "");
    for line in text.lines() {
        if let Some((name, kind)) = line.strip_prefix("# TYPE ").and_then(|it| it.split_once(' ')) {
            families.entry(name.to_owned()).or_default().kind = kind.into();
            current = name;
        } else if !line.starts_with('#')
            && let Some(labels) = line.split(['{', '}']).nth(1)
        {
            for (name, value) in labels.split("\",").map(|pair| pair.split_once('=').unwrap()) {
                let known = families.get_mut(current).unwrap().labels.entry(name.into());
                known.or_default().insert(value.trim_matches('"').into());
            }
        }
    }
    families
}

async fn peer_metric(node: &Node, name: &str, labels: &[&str]) -> Option<f64> {
    node.metric(&format!("tikv_cdc_{name}"), labels).await
}

async fn wait_for(node: &Node, name: &str, labels: &[&str], holds: impl Fn(f64) -> bool) -> f64 {
    eventually(&format!("{name}{labels:?}"), || async {
        let value = peer_metric(node, name, labels).await;
        value.filter(|&value| holds(value)).ok_or(value)
    })
    .await
}

async fn wait_for_growth(node: &Node, name: &str, labels: &[&str]) {
    let first = wait_for(node, name, labels, |_| true).await;
    wait_for(node, name, labels, |value| value > first + 1.0).await;
}

#[tokio::test]
async fn every_series_that_the_dashboard_reads_has_the_recorded_type_and_labels() {
    let (mut nodes, target) = tokio::join!(Nodes::new(BINARY, Options::default()), cluster());
    nodes.start(1).await;
    nodes.create("a", &target.uri(), &["--delivery", "ordered"]).await;
    nodes.create("b", "blackhole://", &[]).await;
    // A write that meets the first scan comes twice, and some series count both.
    nodes.catch_up("a").await;
    nodes.source.client().put_all(workload::pairs(1, 30, 10)).await;
    nodes.catch_up("a").await;
    nodes.catch_up("b").await;
    let (node, text) = (&nodes[0], nodes[0].get("/metrics").await.body);

    let recording = File::open(testdata("recordings/peer-interface/metrics.txt.gz")).unwrap();
    let (ours, theirs) =
        (families(&text), families(&io::read_to_string(GzDecoder::new(recording)).unwrap()));
    let is_read =
        |name: &&String| name.strip_prefix("tikv_cdc_").is_some_and(|it| !UNREAD.contains(&it));
    // The recording keeps the buckets of only a few histograms.
    let shape = |family: &Family| {
        let labels = family.labels.keys().filter(|label| *label != "le");
        format!("{} {:?}", family.kind, labels.collect::<Vec<_>>())
    };
    assert_eq!(theirs.keys().filter(is_read).count(), 46);
    for name in theirs.keys().filter(is_read) {
        assert_eq!(ours.get(name).map(shape), Some(shape(&theirs[name])), "{name}");
    }
    // These double 17 times from the first bound, in TiKV-CDC's source.
    for (name, first) in
        [("tikv_cdc_sink_txn_exec_duration", 0.002), ("tikv_cdc_sink_txn_batch_size", 1.0)]
    {
        let bounds = (0..18).map(|step| (first * f64::from(1 << step)).to_string());
        assert_eq!(ours[name].labels["le"], bounds.chain(["+Inf".into()]).collect(), "{name}");
    }
    // TiKV has series with the same prefix, which its panels would mix with ours.
    let added =
        ours.keys().filter(|name| name.starts_with("tikv_cdc_") && !theirs.contains_key(*name));
    assert_eq!(added.collect::<Vec<_>>(), ["tikv_cdc_kvclient_cached_region"]);
    for name in ["start_time_seconds", "cpu_seconds_total", "resident_memory_bytes", "open_fds"] {
        assert!(ours.contains_key(&format!("process_{name}")), "{name}");
    }

    let capture = format!("capture=\"{}\"", node.addr);
    for (name, labels, value) in [
        ("owner_status", &[A][..], 0.0),
        ("owner_maintain_keyspan_num", &[A, &capture, "type=\"total\""], 1.0),
        ("owner_maintain_keyspan_num", &[A, "type=\"wip\""], 0.0),
        ("processor_num_of_keyspans", &[A, &capture], 1.0),
        ("processor_exit_with_error_count", &[A], 0.0),
        ("kvclient_event_feed_count", &[], 2.0),
        ("kvclient_pull_event_count", &[A, "type=\"COMMITTED\""], 30.0),
        ("puller_output_event_count", &[A, "type=\"kv\""], 30.0),
        ("sorter_event_count", &["type=\"kv\""], 30.0),
        ("sink_total_flushed_rows_count", &[A], 30.0),
        ("sink_txn_batch_size_sum", &[A, "type=\"TiKV\""], 30.0),
        ("sink_txn_batch_size_sum", &["type=\"blackhole\""], 30.0),
    ] {
        assert_eq!(peer_metric(node, name, labels).await, Some(value), "{name}{labels:?}");
    }
    let earlier = ms_of_ts(nodes.checkpoint("a").await) as f64;
    for name in [
        "owner_checkpoint_ts",
        "owner_resolved_ts",
        "processor_checkpoint_ts",
        "processor_resolved_ts",
    ] {
        let ms = wait_for(node, name, &[A], |ms| ms >= earlier).await;
        assert!(ms <= ms_of_ts(nodes.source.now().await) as f64, "{name}");
        // The margin alone is 3 s.
        wait_for(node, &format!("{name}_lag"), &[A], |seconds| (3.0..120.0).contains(&seconds))
            .await;
    }
    for name in [
        "etcd_request_count",
        "etcd_worker_tick_reactor_duration_count",
        "server_etcd_health_check_duration_count",
    ] {
        assert!(peer_metric(node, name, &[&capture]).await > Some(0.0), "{name}");
    }

    let manual = fs::read_to_string(testdata("../docs/metrics.md")).unwrap();
    for name in
        ours.keys().filter_map(|it| it.strip_prefix("spanfeed_").or(it.strip_prefix("tikv_cdc_")))
    {
        assert!(manual.contains(&format!("`{name}`")), "docs/metrics.md lacks {name}");
    }
}

#[tokio::test]
async fn counts_outlast_a_feeds_spans_and_its_series_go_with_the_feed() {
    let mut nodes = Nodes::new(BINARY, Options::default()).await;
    nodes.start(1).await;
    let (node, client) = (&nodes[0], nodes.source.client());
    let sent = || node.metric("spanfeed_changes_sent_total", &["feed=\"a\""]);
    let open_streams = async || {
        let count = |name| node.metric(name, &["grpc_method=\"EventFeed\""]);
        count("grpc_client_started_total").await.unwrap()
            - count("grpc_client_handled_total").await.unwrap()
    };
    nodes.create("a", "blackhole://", &[]).await;
    nodes.create("stays", "blackhole://", &["--start-key", "00", "--end-key", "01"]).await;
    client.put_all(workload::pairs(1, 20, 10)).await;
    nodes.catch_up("a").await;
    assert_eq!(sent().await, Some(20.0));
    until("a stream for each feed", || async { open_streams().await == 2.0 }).await;

    nodes.changefeed("pause", "a", &[]).await;
    wait_for(node, "processor_num_of_keyspans", &[A], |spans| spans == 0.0).await;
    assert_eq!(sent().await, Some(20.0));
    assert_eq!(open_streams().await, 1.0);
    assert_eq!(peer_metric(node, "owner_status", &[A]).await, Some(3.0));
    assert_eq!(node.metric("spanfeed_feed_state", &["feed=\"a\"", "stopped"]).await, Some(1.0));
    assert_eq!(node.metric("spanfeed_regions", &["feed=\"a\""]).await, None);
    assert_eq!(peer_metric(node, "processor_checkpoint_ts_lag", &[A]).await, None);
    assert!(peer_metric(node, "processor_resolved_ts", &[A]).await.is_some());
    wait_for_growth(node, "owner_checkpoint_ts_lag", &[A]).await;

    client.put("one more", "value").await;
    nodes.changefeed("resume", "a", &[]).await;
    nodes.catch_up("a").await;
    assert_eq!(sent().await, Some(21.0));

    nodes.changefeed("pause", "stays", &[]).await;
    let received = || peer_metric(node, "kvclient_event_size_bytes_count", &[]);
    let before = received().await;
    nodes.changefeed("remove", "a", &[]).await;
    wait_for(node, "kvclient_event_feed_count", &[], |spans| spans == 0.0).await;
    let text = node.get("/metrics").await.body;
    assert!(!text.contains("feed=\"a\"") && text.contains("changefeed=\"stays\""), "{text}");
    assert!(before > Some(0.0) && received().await >= before);

    let target_ts = nodes.source.now().await.to_string();
    nodes
        .create(
            "a",
            "blackhole://",
            &["--start-key", "00", "--end-key", "01", "--target-ts", &target_ts],
        )
        .await;
    wait_for(node, "owner_status", &[A], |status| status == 4.0).await;
    assert_eq!(sent().await, Some(0.0));
    assert_eq!(peer_metric(node, "owner_checkpoint_ts_lag", &[A]).await, Some(0.0));
}

#[tokio::test]
async fn a_feed_that_keeps_failing_keeps_the_series_that_raise_the_alerts() {
    let without_ttls = Cluster::start(Options { api: Api::V1, ..Options::default() });
    let (mut nodes, target) = tokio::join!(Nodes::new(BINARY, Options::default()), without_ttls);
    nodes.start(2).await;
    nodes.create("a", &target.uri(), &[]).await;
    // `changes()` needs a sample from before the failure, on whichever node that happens.
    for index in 0..2 {
        wait_for(&nodes[index], "processor_exit_with_error_count", &[A], |count| count == 0.0)
            .await;
    }
    nodes.source.client().put_with_ttl("mortal", "value", 3600).await;
    nodes.wait_for_state("a", "error").await;
    assert!(nodes.metric("tikv_cdc_processor_exit_with_error_count", &[A]).await >= 3.0);
    assert!(nodes.metric("tikv_cdc_sink_execution_error", &[A, "type=\"TiKV\""]).await >= 3.0);

    for _ in 0..2 {
        let index = nodes.owner().await;
        let (owner, other) = (&nodes[index], &nodes[1 - index]);
        wait_for(owner, "owner_status", &[A], |status| status == 1.0).await;
        assert_eq!(peer_metric(other, "owner_status", &[A]).await, None);
        let idle = peer_metric(other, "owner_ownership_counter", &[]).await.unwrap();
        for name in
            ["owner_checkpoint_ts_lag", "processor_checkpoint_ts_lag", "processor_resolved_ts_lag"]
        {
            assert!(peer_metric(owner, name, &[A]).await.is_some(), "{name}");
        }
        wait_for_growth(owner, "processor_checkpoint_ts_lag", &[A]).await;
        wait_for_growth(owner, "owner_ownership_counter", &[]).await;
        assert_eq!(peer_metric(other, "owner_ownership_counter", &[]).await, Some(idle));

        owner.request("POST", "/api/v1/owner/resign", "").await.assert_status(202);
        until("another owner", || async { nodes.owner().await != index }).await;
    }
}
