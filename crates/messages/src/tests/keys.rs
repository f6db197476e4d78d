//! Order, barriers, memory, large changes and transactions, shown with keys.

use std::collections::BTreeMap;
use std::time::Duration;

use spanfeed_codec::claim;
use spanfeed_core::{BatchBuilder, Budget, ChangeRef, Mode, Progress, Span, Ts};
use spanfeed_sink::Input;

use super::memory::*;
use crate::claim::{ClaimStore, fetch_claimed};

fn start(query: &str, brokers: Brokers) -> Running {
    Running::start(&options(Mode::Raw, &format!("protocol=json&{query}"), "{}"), brokers)
}

/// One batch of puts of `key@ts`, each with `size` bytes.
fn send(sink: &Running, changes: &str, size: usize) {
    let mut batch = BatchBuilder::default();
    for (key, ts) in changes.split(' ').map(|change| change.split_once('@').unwrap()) {
        batch.push(ChangeRef::put(key.as_bytes(), &vec![b'x'; size], Ts(ts.parse().unwrap())));
    }
    sink.outbox.send(Input::Changes(batch.finish(&Budget::new(1))));
}

/// A change as `key@ts`, a resolved message as `@ts`, and a checkpoint record in brackets.
fn show(record: &Record) -> String {
    if record.topic == CHECKPOINTS {
        return format!("[{}]", record.value.as_ref().unwrap().escape_ascii());
    }
    let json = record.json();
    format!("{}@{}", json["key"].as_str().unwrap_or_default(), json["ts"].as_str().unwrap())
}

/// The partitions of one batch go in any order, so the changes between two checkpoints are sorted.
fn shown(sink: &Running) -> String {
    let mut shown = Vec::from_iter(sink.brokers.records().iter().map(show));
    for changes in shown.split_mut(|text| text.starts_with('[')) {
        changes.sort();
    }
    shown.join(" ")
}

#[tokio::test(start_paused = true)]
async fn a_key_keeps_its_partition_and_its_order_through_many_batches_and_encoders() {
    let sink = start("encoder-concurrency=4", Brokers::default());
    let changes = Vec::from_iter((1..=5000).map(|ts| format!("k{}@{ts}", ts % 7)));
    for batch in changes.chunks(1500) {
        send(&sink, &batch.join(" "), 300);
    }
    sink.flush(5000).await;

    let records = sink.brokers.records();
    let mut last = BTreeMap::new();
    for record in &records {
        let ts: u64 = record.json()["ts"].as_str().unwrap().parse().unwrap();
        if let Some(before) = last.insert(&record.key, (record.partition, ts)) {
            assert_eq!(before, (record.partition, ts - 7));
        }
    }
    assert_eq!(records.len(), 5000);
    assert!(records.iter().any(|record| record.partition == 1));
}

#[tokio::test(start_paused = true)]
async fn no_barrier_is_confirmed_over_a_gap() {
    let sink = start("", Brokers::default());
    sink.brokers.stall();
    send(&sink, "a@1", 1);
    let mut first = sink.barrier(1);
    send(&sink, "b@2", 1);
    let mut second = sink.barrier(2);
    idle().await;
    assert_eq!(shown(&sink), "a@1 b@2");

    sink.brokers.acknowledge_newest();
    assert!(!is_confirmed(&mut first).await && !is_confirmed(&mut second).await);
    sink.brokers.acknowledge_newest();
    assert!(is_confirmed(&mut first).await && is_confirmed(&mut second).await);
}

#[tokio::test(start_paused = true)]
async fn a_stalled_sink_keeps_to_its_budget_and_a_failed_one_confirms_nothing() {
    let mut sink = start("", Brokers::default());
    sink.brokers.stall();
    for ts in 1..=100 {
        send(&sink, &format!("k@{ts}"), 50_000);
    }
    let mut receipt = sink.barrier(100);
    idle().await;
    assert!((BUDGET_BYTES / 2..=BUDGET_BYTES).contains(&sink.budget.used()));
    assert!(sink.brokers.records().len() < 60);

    sink.brokers.fail();
    assert_eq!(sink.error().await, "the brokers refuse");
    sink.brokers.resume();
    assert!(!receipt.confirmed().await);
    assert_eq!(sink.budget.used(), 0);
}

#[tokio::test(start_paused = true)]
async fn each_partition_is_told_of_each_new_resolved_ts() {
    let sink = start("resolved-messages=true", Brokers::default());
    assert!(sink.capabilities.whole_span);
    send(&sink, "a@1", 1);
    for ts in [2, 2, 3] {
        sink.flush(ts).await;
    }
    let records = sink.brokers.records();
    assert_eq!(Vec::from_iter(records.iter().map(show)), ["a@1", "@2", "@2", "@3", "@3"]);
    assert_eq!(Vec::from_iter(records[1..].iter().map(|it| it.partition)), [0, 1, 0, 1]);
}

#[tokio::test(start_paused = true)]
async fn a_change_that_is_too_large_is_named_and_what_came_before_it_is_confirmed() {
    let mut sink = start("", Brokers::default());
    send(&sink, "a@1", 1);
    let mut before = sink.barrier(1);
    send(&sink, "giant@2", MESSAGE_BYTES_MAX);
    let mut after = sink.barrier(2);
    let error = sink.error().await;
    assert!(error.starts_with("the change to key \"giant\" at 2 is too large"), "{error}");
    let advice = "Raise the topic's size, or set large-message-handle-option=claim-check";
    assert!(error.ends_with(advice), "{error}");
    assert!(before.confirmed().await && !after.confirmed().await);
}

#[tokio::test]
async fn a_claim_check_stands_in_its_changes_place() {
    let folder = tempfile::tempdir().unwrap();
    let storage = format!("file://{}", folder.path().display());
    let option = "max-message-bytes=500&large-message-handle-option=claim-check";
    let sink = start(&format!("{option}&claim-check-storage-uri={storage}"), Brokers::default());
    send(&sink, "k@1", 1);
    send(&sink, "k@2", 500);
    send(&sink, "k@3", 1);
    sink.flush(3).await;

    let records = sink.brokers.records();
    assert_eq!(Vec::from_iter(records.iter().map(show)), ["k@1", "k@2", "k@3"]);
    let location = records[1].json()["claim_check"].as_str().unwrap().to_owned();
    let store = ClaimStore::open(&storage).unwrap();
    let object = fetch_claimed(Some(&store), &location).await.unwrap();
    let [key, value, _] = claim::unwrap(&object).unwrap();
    let whole = Record { key, value, ..records[1].clone() };
    assert_eq!(whole.json()["value"], "x".repeat(500));
}

#[tokio::test(start_paused = true)]
async fn what_a_committed_transaction_had_is_not_sent_again() {
    let mut position = Progress::new(Span::all(), Ts::ZERO);
    position.forward(&Span::new("", "m"), Ts(1));
    let sink = start("", Brokers::transactional(Some(position.clone())));
    assert_eq!(sink.capabilities.position, Some(position));
    sink.outbox.send(Input::Begin(Span::new("", "m")));
    send(&sink, "a@1 b@2", 1);
    sink.outbox.send(Input::Begin(Span::all()));
    send(&sink, "a@1 n@1 b@2 c@3", 1);
    sink.flush(4).await;
    assert_eq!(shown(&sink), "b@2 [..m@2 m..@0] c@3 n@1 [..@4]");
    assert_eq!(sink.brokers.calls(), "begin@0 commit@2 begin@2 commit@5");
}

#[tokio::test(start_paused = true)]
async fn a_large_or_old_transaction_ends_at_the_next_timestamp_and_not_before() {
    let sink = start("", Brokers::transactional(None));
    let wide = ["p@5"; 20].join(" ");
    send(&sink, &format!("{wide} q@6"), 900_000);
    idle().await;
    assert_eq!(shown(&sink), format!("{wide} [..@5] q@6"));

    tokio::time::sleep(Duration::from_secs(1)).await;
    send(&sink, "r@6 s@7", 1);
    idle().await;
    assert_eq!(shown(&sink), format!("{wide} [..@5] q@6 r@6 [..@6] s@7"));
}

#[tokio::test(start_paused = true)]
async fn a_commit_waits_for_every_acknowledgement_and_a_failure_aborts() {
    let mut sink = start("", Brokers::transactional(None));
    sink.brokers.stall();
    send(&sink, "a@1", 1);
    let mut receipt = sink.barrier(1);
    assert!(!is_confirmed(&mut receipt).await);
    assert_eq!(shown(&sink), "a@1");
    sink.brokers.acknowledge_newest();
    assert!(!is_confirmed(&mut receipt).await);
    assert_eq!(shown(&sink), "a@1 [..@1]");

    sink.brokers.fail();
    sink.error().await;
    assert!(!receipt.confirmed().await);
    assert_eq!(sink.brokers.calls(), "begin@0 abort@2");
}
