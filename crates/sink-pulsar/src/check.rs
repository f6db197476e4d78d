//! `spanfeed check`: what opening a sink would find, learned without making anything.

use std::sync::Arc;

use bytesize::ByteSize;
use spanfeed_core::{Result, excerpt};
use spanfeed_sink::check::{CONNECT_ADVICE, CONNECTION, FeedInfo, Report, TLS, certificates};

use crate::client::{Client, Creation};
use crate::connection::Connection;
use crate::pinned::try_producer;
use crate::settings::Settings;
use crate::transport::message_bytes_max;

const TOPIC: &str = "sink topic";

/// `None` if it could not connect.
pub async fn check(settings: &Arc<Settings>, feed: &FeedInfo<'_>, report: &Report) -> Option<()> {
    let connect = async {
        let client = Client::connect(settings.clone(), None).await?;
        let service = client.service().await?;
        Ok((client, service, settings.driver.reach(true).await?))
    };
    let (client, service, claim_check) =
        report.attempt(CONNECTION, CONNECT_ADVICE, connect).await?;
    report_connection(settings, &service, report);
    check_topic(&client, &service, report).await;

    let limit = ByteSize(message_bytes_max(settings, service.entry_bytes_max()) as u64);
    if settings.driver.takes_any_size() {
        let found = format!("{limit}, and large-message-handle takes what is larger");
        report.pass("sink size limit", found);
    } else {
        let next = "raise the brokers' maxMessageSize or add a claim check, unless all are smaller";
        feed.check_size(report, limit, 1, next);
    }
    if let Some(claim_check) = &claim_check {
        let storage = claim_check.store.storage();
        let probe = storage.probe_and_clean_up(storage.probe());
        report.storage("claim storage", storage.root(), probe).await;
    }
    Some(())
}

fn report_connection(settings: &Settings, service: &Connection, report: &Report) {
    let tls = settings.tls.as_ref();
    let ca = tls.and_then(|tls| tls.ca.as_deref());
    let cert = tls.and_then(|tls| tls.identity.as_ref()).map(|(cert, _)| cert.as_path());
    certificates::check(report, TLS, tls.is_some(), ca, cert);
    let login = match settings.login.method() {
        "none" => "no".into(),
        method => format!("a {method}"),
    };
    let version = excerpt(&service.greeting.server_version);
    let addresses = settings.addresses.join(",");
    report.pass(CONNECTION, format_args!("{version} at {addresses}, with {login} login"));
}

async fn check_topic(client: &Client, service: &Connection, report: &Report) {
    let topic = &client.settings.topic;
    let features = service.greeting.feature_flags.unwrap_or_default();
    if !features.supports_get_partitioned_metadata_without_auto_creation() {
        let found = format!("{topic} was not tried, since this broker might create it when asked");
        return report.warn(TOPIC, found, "see that it exists, and has a subscription");
    }
    let next = "check the tenant, the namespace, and this role's permission to produce";
    match report.attempt(TOPIC, next, try_topic(client)).await {
        Some(Some(0)) => report.pass(TOPIC, format_args!("{topic} exists, without partitions")),
        Some(Some(count)) => report.pass(TOPIC, format_args!("{topic} exists: {count} partitions")),
        Some(None) => report.warn(
            TOPIC,
            format_args!("{topic} does not exist, and the brokers will create it if they may"),
            "create it with a subscription or a retention policy, or Pulsar keeps no message",
        ),
        None => {}
    }
}

/// Its count of partitions, if it exists and takes a producer.
async fn try_topic(client: &Client) -> Result<Option<u32>> {
    let topic = &client.settings.topic;
    let count = client.partition_count(topic, Creation::Forbidden).await?;
    match count {
        Some(count) => try_producer(client, topic, count).await?,
        // This fails if its namespace is missing too.
        None => drop(client.owner_of(topic.as_str()).await?),
    }
    Ok(count)
}
