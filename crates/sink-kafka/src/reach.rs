//! The steps of opening a sink that disturb no other writer, so that a feed can be checked by them.

use spanfeed_core::{Error, Result};
use spanfeed_messages::ClaimCheck;
use spanfeed_sink::Context;

use crate::admin::{Admin, Plan, Replicas, Topic};
use crate::cluster::Cluster;
use crate::connection::Connection;
use crate::pinned::PinnedTopics;
use crate::position::PositionStore;
use crate::settings::Settings;

const NEW_PARTITIONS: u32 = 3;

pub struct Reached {
    pub cluster: Cluster,
    pub topic: Topic,
    /// Nothing is pinned yet.
    pub pinned: PinnedTopics,
    pub claim_check: Option<ClaimCheck>,
    /// For exactly-once: where the position is kept, and that topic.
    pub positions: Option<(PositionStore, Topic)>,
}

/// Finds or creates the topics. A dry run makes no topic and stores no object.
pub async fn reach(settings: &Settings, context: &Context, is_dry_run: bool) -> Result<Reached> {
    let Settings { uri, config, topic: name, .. } = settings;
    settings.check_delivery(context.delivery)?;
    config.warn_of_idle_parameters(uri, settings.mode);
    let connection = Connection::read(uri, config, &format!("spanfeed-{}", context.feed_id))?;
    let claim_check = settings.driver.reach(is_dry_run).await?;

    let cluster = Cluster::reach(connection, name).await?;
    let admin = Admin::new(&cluster, is_dry_run)?;
    let pinned = PinnedTopics::new(context.pins.clone());
    let plan = Plan::new(settings.partitions.unwrap_or(NEW_PARTITIONS), settings.replicas);
    let topic = pinned.find(&admin, name, settings.create_topic.then_some(plan)).await?;
    let has = topic.shape.partitions;
    if let Some(partitions) = settings.partitions.filter(|&asked| asked > has) {
        return Err(Error::invalid(format!(
            "partition-num is {partitions}, but topic {name} has only {has}"
        )));
    }
    if topic.cleanup_policy().is_some_and(|policy| policy.contains("compact")) {
        settings.driver.check_compacted(name)?;
    }

    let mut positions = None;
    if let Some(transactions) = &settings.transactions {
        // The position must last as well as the changes do.
        let replicas = match settings.replicas {
            Replicas::Exactly(count) => Replicas::Exactly(count.max(topic.shape.replicas)),
            Replicas::AtLeast(count) => Replicas::AtLeast(count.max(topic.shape.replicas)),
        };
        let replicas = settings.create_topic.then_some(replicas);
        let found = PositionStore::find_topic(&admin, &pinned, transactions, replicas).await?;
        positions = Some((PositionStore::new(transactions, name, context), found));
    }
    drop(admin);
    Ok(Reached { cluster, topic, pinned, claim_check, positions })
}
