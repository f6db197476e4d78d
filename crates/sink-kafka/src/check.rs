//! `spanfeed check`: what opening a sink would find, learned without making anything.

use bytesize::ByteSize;
use spanfeed_core::Keyspace;
use spanfeed_sink::Context;
use spanfeed_sink::check::{CONNECTION, FeedInfo, Report, TLS, certificates};

use crate::connection::Connection;
use crate::reach::reach;
use crate::settings::Settings;

pub async fn check(settings: &Settings, feed: &FeedInfo<'_>, report: &Report) {
    let keyspace = Keyspace::raw(0).in_mode(settings.mode);
    let context = Context::standalone("check", feed.span.clone(), keyspace, feed.delivery, 0);
    let dry_run = async {
        let reached = reach(settings, &context, true).await?;
        let topic_exists = reached.cluster.shape(&settings.topic).await?.is_some();
        Ok((reached, topic_exists))
    };
    let next = "correct the URI's parameters, or the brokers' settings and ACLs";
    let Some((reached, topic_exists)) = report.attempt(CONNECTION, next, dry_run).await else {
        return;
    };
    check_connection(&reached.cluster.connection, report);

    let topic = &reached.topic;
    let verb = if topic_exists { "exists" } else { "may be created" };
    let found = format!(
        "{} {verb}: {} partitions, replication factor {}",
        topic.name, topic.shape.partitions, topic.shape.replicas
    );
    report.pass("sink topic", found);

    let limit = ByteSize(topic.message_bytes_max() as u64);
    if settings.driver.takes_any_size() {
        let found = format!("{limit}, and large-message-handle takes what is larger");
        report.pass("sink size limit", found);
    } else {
        let next =
            "raise the topic's max.message.bytes or add a claim check, unless all are smaller";
        feed.check_size(report, limit, 1, next);
    }
    if let Some(claim_check) = &reached.claim_check {
        let storage = claim_check.store.storage();
        let probe = storage.probe_and_clean_up(storage.probe());
        report.storage("claim storage", storage.root(), probe).await;
    }
}

fn check_connection(connection: &Connection, report: &Report) {
    let config = &connection.config;
    let has_tls = config.get("security.protocol").is_some_and(|it| it.ends_with("ssl"));
    if has_tls && config.get("enable.ssl.certificate.verification") == Some("false") {
        let next = "give ca in place of insecure-skip-verify";
        report.warn(TLS, "on, but any broker's certificate is accepted", next);
    } else {
        // A folder of authorities has no one end.
        let ca = connection.ca.as_deref().filter(|path| !path.is_dir());
        certificates::check(report, TLS, has_tls, ca, connection.cert.as_deref());
    }
    let login = config.get("sasl.mechanism").map_or("no".into(), |it| format!("a {it}"));
    report.pass(CONNECTION, format_args!("Kafka at {}, with {login} login", connection.brokers));
}
