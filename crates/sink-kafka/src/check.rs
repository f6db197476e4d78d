//! `spanfeed check`: what opening a sink would find, learned without making anything.

use bytesize::ByteSize;
use spanfeed_core::Uri;
use spanfeed_sink::Context;
use spanfeed_sink::check::{CONNECTION, FeedInfo, Report, TLS, certificates};

use crate::config::KafkaConfig;
use crate::survey::survey;

pub async fn check(
    uri: &Uri,
    config: &KafkaConfig,
    context: &Context,
    feed: &FeedInfo<'_>,
    report: &Report,
) {
    let next = "correct the URI's parameters, or the brokers' settings and ACLs";
    let Some(kafka) = report.attempt(CONNECTION, next, survey(uri, config, context)).await else {
        return;
    };
    if kafka.has_tls && !kafka.verifies {
        let next = "give ca in place of insecure-skip-verify";
        report.warn(TLS, "on, but any broker's certificate is accepted", next);
    } else {
        certificates::check(report, TLS, kafka.has_tls, kafka.ca.as_deref(), kafka.cert.as_deref());
    }
    let login = kafka.sasl_mechanism.map_or("no".into(), |it| format!("a {it}"));
    report.pass(CONNECTION, format_args!("Kafka at {}, with {login} login", kafka.brokers));
    let verb = if kafka.topic_exists { "exists" } else { "may be created" };
    let (topic, partitions, replicas) = (kafka.topic, kafka.partitions, kafka.replicas);
    report.pass(
        "sink topic",
        format_args!("{topic} {verb}: {partitions} partitions, replication factor {replicas}"),
    );
    let limit = ByteSize(kafka.message_bytes_max as u64);
    if kafka.takes_any_size {
        let found = format!("{limit}, and large-message-handle takes what is larger");
        report.pass("sink size limit", found);
    } else {
        let next =
            "raise the topic's max.message.bytes or add a claim check, unless all are smaller";
        feed.check_size(report, limit, 1, next);
    }
    if let Some(storage) = &kafka.claim_check {
        let probe = storage.try_without_trace(storage.probe());
        report.storage("claim storage", storage.root(), probe).await;
    }
}
