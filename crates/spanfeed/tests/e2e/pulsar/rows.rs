//! Feeds of tables: their topics, their keys, and their copies.

use std::collections::BTreeSet;

use spanfeed_testkit::pulsar::{Broker, Message, OPEN};
use spanfeed_testkit::{Cluster, Feed};

use super::json;
use crate::common::BINARY;
use crate::tables::{config, path, row, tidb};

const CANAL: &str = "protocol=canal-json&enable-tidb-extension=true";
const COLUMNS: &str = "id int, body varchar";

async fn table_feed(source: &Cluster, uri: &str) -> Feed {
    let start_ts = source.now().await.to_string();
    Feed::new(BINARY, source, uri).args(&["--mode=table", "--start-ts", &start_ts])
}

async fn of_type(broker: &Broker, topic: &str, kind: &str) -> Vec<Message> {
    let mut messages = broker.read(topic).await;
    messages.retain(|message| json(message)["type"] == kind);
    messages
}

/// Each insert, as `id: key in partition`.
async fn places(broker: &Broker, topic: &str) -> Vec<String> {
    let place = |message: &Message| {
        let id = json(message)["data"][0]["id"].as_str().unwrap().to_owned();
        let key = str::from_utf8(message.key.as_ref().unwrap()).unwrap();
        format!("{id}: {key} in {}", message.partition)
    };
    let mut places = Vec::from_iter(of_type(broker, topic, "INSERT").await.iter().map(place));
    places.sort();
    places
}

/// The expected places are those that TiCDC 8.5.0 gave the same rows, in topics of seven partitions.
#[tokio::test]
#[ignore = "slow; run scripts/test-slow"]
async fn each_rule_gives_the_keys_and_partitions_that_ticdc_does() {
    let broker = Broker::shared().await;
    let (source, tidb) = tidb().await;
    let cases = [
        ("whole", "partition = 'table'", ["1: d.whole in 2", "2: d.whole in 2"]),
        ("таблица", "partition = 'default'", ["1: d.таблица in 1", "2: d.таблица in 1"]),
        ("by_row", "partition = 'index-value'", ["1: 1400646782 in 1", "2: 3396697540 in 0"]),
        (
            "by_body",
            "partition = 'columns'\ncolumns = ['body']",
            ["1: 2351642801 in 3", "2: 354576651 in 0"],
        ),
        ("fixed", "partition = 'My Own Key'", ["1: My Own Key in 0", "2: My Own Key in 0"]),
    ];
    let mut rules = String::new();
    let mut topics = Vec::new();
    for (table, rule, _) in cases {
        let topic = broker.create_topic(OPEN, "rule", 7).await;
        rules +=
            &format!("[[sink.dispatchers]]\nmatcher = ['d.{table}']\ntopic = '{topic}'\n{rule}\n");
        topics.push(topic);
    }
    let rules = config(&(rules + "[[sink.dispatchers]]\nmatcher = ['d.by_ts']\npartition = 'ts'"));
    let own_topic = broker.topic(OPEN, "own");
    let mut feed = table_feed(&source, &broker.uri(&own_topic, CANAL)).await;
    feed.start_with(&["--config", path(&rules)]).await;
    for (name, ..) in cases {
        let table = tidb.create(name, COLUMNS).await;
        tidb.commit([row(&table, 1, &["a".into()]), row(&table, 2, &["b".into()])]).await;
    }
    let ts = tidb.put(&tidb.create("by_ts", COLUMNS).await, 1, &["a".into()]).await;
    feed.catch_up(&source).await;

    for ((table, _, expected), topic) in cases.iter().zip(&topics) {
        assert_eq!(places(broker, topic).await, expected, "{table}");
        let ddl = of_type(broker, topic, "CREATE").await;
        assert_eq!(Vec::from_iter(ddl.iter().map(|it| (it.partition, &it.key))), [(0, &None)]);
    }
    assert_eq!(places(broker, &own_topic).await, [format!("1: {ts} in 0")]);
    feed.stop().await;
    let watermarks = of_type(broker, &topics[0], "TIDB_WATERMARK").await;
    assert_eq!(BTreeSet::from_iter(watermarks.iter().map(|it| it.partition)).len(), 7);
}

#[tokio::test]
#[ignore = "slow; run scripts/test-slow"]
async fn a_copy_goes_to_each_tables_topic_and_no_name_leaves_the_namespace() {
    let broker = Broker::shared().await;
    let (source, tidb) = tidb().await;
    for name in ["t", "../x/y", "own"] {
        let table = tidb.create(name, COLUMNS).await;
        tidb.commit((0..3000).map(|id| row(&table, id, &["a \"b\",\n\0".into()]))).await;
    }
    let stem = broker.topic(OPEN, "copy");
    // The first rule spells the sink's own topic in another way.
    let rules = config(&format!(
        "[[sink.dispatchers]]\nmatcher = ['d.own']\ntopic = '{}'
        [[sink.dispatchers]]\nmatcher = ['d.*']\ntopic = '{stem}-{{schema}}-{{table}}'",
        stem.rsplit('/').next().unwrap()
    ));
    let uri = broker.uri(&stem, &format!("{CANAL}&compression-type=zstd"));
    let mut feed = Feed::new(BINARY, &source, &uri);
    feed.start_with(&["--mode=table", "--copy", "--config", path(&rules)]).await;
    feed.catch_up(&source).await;

    for topic in [format!("{stem}-d-t"), format!("{stem}-d-.._x_y"), stem] {
        let rows = of_type(broker, &topic, "INSERT").await;
        assert_eq!(rows.len(), 3000, "{topic}");
        assert_eq!(json(&rows[2999])["data"][0]["body"], "a \"b\",\n\0");
        let entries = broker.internal_stats(&topic).await["entriesAddedCounter"].as_u64().unwrap();
        assert!(entries < 1000, "neighbours with one key share an entry: {entries}");
    }
}
