//! `spanfeed consume`.

use spanfeed_testkit::{Workload, eventually, silent_addr, until};

use super::*;

fn put(partition: i32, key: &str, value: &str) -> Record {
    let object = serde_json::json!({ "op": "put", "key": key, "value": value, "ts": "1" });
    Record {
        partition,
        key: Some(key.into()),
        value: Some(object.to_string().into()),
        ..Record::default()
    }
}

async fn wait_for_value(target: &Cluster, key: &str, value: &str) {
    until("the value", || async {
        target.client().get(key).await.as_deref() == Some(value.as_bytes())
    })
    .await;
}

/// The partitions that a consumer was given last.
fn assigned(consumer: &Process) -> usize {
    let log = consumer.stderr();
    let last = log
        .lines()
        .rfind(|line| line.contains("partitions assigned"))
        .and_then(|line| line.rsplit_once('['));
    last.map_or(0, |(_, list)| list.chars().filter(char::is_ascii_digit).count())
}

#[tokio::test]
async fn offsets_wait_for_the_sink_and_a_restart_continues_from_them() {
    let (broker, target) = tokio::join!(Broker::shared(), Cluster::simulated(quick()));
    let (topic, group) = (broker.topic("offsets"), broker.topic("group"));
    let uri = broker.uri(&topic, &format!("consumer-group-id={group}"));
    // It starts before its topic exists.
    let first = consume(&uri, &target.uri(), &[]);
    broker.create_topic(&topic, 1, &[]).await;
    broker.write(&topic, &[put(0, "a", "1")]).await;
    until("the first offset", || async { broker.committed(&group, &topic).await == 1 }).await;

    target.sim().refuse_writes(Some(sim::Refusal::ServerIsBusy));
    let tried = target.sim().stats().write_requests;
    broker.write(&topic, &[put(0, "b", "1")]).await;
    until("several refused writes", || async { target.sim().stats().write_requests >= tried + 6 })
        .await;
    first.kill();
    assert_eq!(broker.committed(&group, &topic).await, 1);

    target.sim().refuse_writes(None);
    target.client().put("a", "ours").await;
    let second = consume(&uri, &target.uri(), &[]);
    wait_for_value(&target, "b", "1").await;
    stop(&second).await;
    assert_eq!(broker.committed(&group, &topic).await, 2);
    assert_eq!(target.client().get("a").await.unwrap(), b"ours");
}

#[tokio::test]
async fn members_with_a_slow_sink_come_and_go_without_undoing_one_another() {
    let (broker, source) = tokio::join!(Broker::shared(), small_source());
    let (topic, target) = (broker.topic("members"), Cluster::simulated(quick()).await);
    let mut feed = feed(&source, &broker.uri(&topic, "protocol=raw&partition-num=4"));
    feed.start_with(&["--delivery", "eager"]).await;
    target.sim().slow_writes(Duration::from_millis(500), None);
    let writes = Workload::start(source.client(), 6);
    let join =
        || consume(&broker.uri(&topic, &format!("consumer-group-id={topic}")), &target.uri(), &[]);
    let mut older = join();
    for _ in 0..2 {
        until("one member to have it all", || async { assigned(&older) == 4 }).await;
        writes.advance(30).await;
        let newer = join();
        until("the members to share", || async { (assigned(&older), assigned(&newer)) == (2, 2) })
            .await;
        writes.advance(30).await;
        stop(&older).await;
        older = newer;
    }
    writes.stop().await;
    Contents::read(source.client()).await.wait_for(target.client()).await;
    eventually("every offset to be committed", || async {
        let (committed, records) =
            (broker.committed(&topic, &topic).await, broker.read(&topic).await.len());
        if committed == records as i64 { Ok(()) } else { Err((committed, records)) }
    })
    .await;
    stop(&older).await;
    feed.stop().await;
}

#[tokio::test]
async fn a_bad_record_or_a_gap_stops_the_consumer_and_is_never_skipped() {
    let (broker, target) = tokio::join!(Broker::shared(), Cluster::simulated(quick()));
    let topic = broker.topic("damaged");
    broker.create_topic(&topic, 1, &[]).await;
    let bad = Record { value: Some("{\"op\":".into()), ..put(0, "b", "1") };
    broker.write(&topic, &[put(0, "a", "1"), bad, put(0, "c", "1"), put(0, "d", "1")]).await;
    let uri = broker.uri(&topic, &format!("consumer-group-id={topic}"));
    let run = async || consume(&uri, &target.uri(), &[]).exit().await;
    run().await.assert_refused(&["offset 1 of partition 0", "not a valid json message"]);
    assert_eq!(broker.committed(&topic, &topic).await, 1);
    broker.delete_records(&topic, 3).await;
    run().await.assert_refused(&["no longer holds", "consumer-group-id"]);
    assert_eq!(Vec::from_iter(target.client().scan().await.into_keys()), [b"a"]);
}

#[tokio::test]
async fn a_missing_topic_and_a_wrong_uri_are_refused() {
    let broker = Broker::shared().await;
    let absent =
        consume(&broker.uri(&broker.topic("absent"), ""), "blackhole://", &["--wait-topic", "1s"]);
    absent.exit().await.assert_refused(&["does not exist", "1s"]);
    consume("blackhole://", "blackhole://", &[]).exit().await.assert_refused(&["kafka://"]);
}

#[tokio::test]
async fn an_unknown_parameter_is_refused_before_any_connection() {
    let (listener, addr) = silent_addr();
    let upstream = format!("kafka://{addr}/t?version=2.4.0&consumer-grup-id=g");
    for (mode, downstream) in
        [("raw", format!("tikv://{addr}")), ("table", format!("mysql://{addr}/"))]
    {
        let exit = consume(&upstream, &downstream, &["--mode", mode]).exit().await;
        exit.assert_refused(&["consumer-grup-id", "did you mean consumer-group-id?"]);
    }
    listener.set_nonblocking(true).unwrap();
    assert!(listener.accept().is_err());
}

#[tokio::test]
async fn without_a_named_group_each_target_gets_all_and_a_restart_continues() {
    let (broker, one, other) =
        tokio::join!(Broker::shared(), Cluster::simulated(quick()), Cluster::simulated(quick()));
    let topic = broker.topic("unnamed");
    broker.create_topic(&topic, 2, &[]).await;
    broker.write(&topic, &[put(0, "a", "1"), put(1, "b", "1")]).await;
    let start = |target: &Cluster| consume(&broker.uri(&topic, ""), &target.uri(), &[]);
    let consumers = [start(&one), start(&other)];
    for (target, consumer) in [&one, &other].into_iter().zip(&consumers) {
        wait_for_value(target, "a", "1").await;
        wait_for_value(target, "b", "1").await;
        stop(consumer).await;
    }

    one.client().put("a", "ours").await;
    broker.write(&topic, &[put(0, "c", "1")]).await;
    let again = start(&one);
    wait_for_value(&one, "c", "1").await;
    stop(&again).await;
    assert_eq!(one.client().get("a").await.unwrap(), b"ours");
}

#[tokio::test]
async fn records_that_were_deleted_after_the_offsets_expired_are_not_jumped_over() {
    let (broker, target) = tokio::join!(Broker::shared(), Cluster::simulated(quick()));
    let topic = broker.topic("expired");
    broker.create_topic(&topic, 2, &[]).await;
    broker.write(&topic, &[put(0, "a", "1")]).await;
    let uri = broker.uri(&topic, &format!("consumer-group-id={topic}"));
    let apply = async |key: &str, flags: &[&str]| {
        let consumer = consume(&uri, &target.uri(), flags);
        wait_for_value(&target, key, "1").await;
        stop(&consumer).await;
    };
    apply("a", &[]).await;

    broker.write(&topic, &[put(0, "lost", "1"), put(1, "b", "1")]).await;
    broker.delete_records(&topic, 2).await;
    broker.expire_offsets(&topic).await;
    let exit = consume(&uri, &target.uri(), &[]).exit().await;
    exit.assert_refused(&["below offset 2 of partition 0", "--target-has-data"]);
    assert_eq!(target.client().get("b").await, None);

    // The flag is needed only once, although the first partition stays idle.
    apply("b", &["--target-has-data"]).await;
    broker.write(&topic, &[put(1, "c", "1")]).await;
    apply("c", &[]).await;
}
