//! The steps of opening a sink that disturb no other writer, so that a feed can be checked by them.

use spanfeed_codec::Protocol;
use spanfeed_codec::claim::Layout;
use spanfeed_core::{Error, Progress, Result, Uri};
use spanfeed_sink::Context;

use crate::KafkaConfig;
use crate::admin::{Admin, Plan, Replicas, Topic};
use crate::claim::Store;
use crate::cluster::Cluster;
use crate::config::given;
use crate::connection::Connection;
use crate::pinned::PinnedTopics;
use crate::position::Place;
use crate::settings::{self, Carries, Settings};

const NEW_PARTITIONS: u32 = 3;

/// What a sink's settings promise its consumers, beyond delivery at least once.
#[derive(Clone, Copy, Debug, Default)]
pub struct Promises {
    pub resolved_messages: bool,
    pub exactly_once: bool,
    /// Its position is kept under a name that an earlier feed may have had.
    pub inherits_position: bool,
}

pub(crate) struct Reached {
    pub settings: Settings,
    pub cluster: Cluster,
    pub topic: Topic,
    /// Nothing is pinned yet.
    pub pinned: PinnedTopics,
    pub claim_check: Option<(Store, Layout)>,
    /// For exactly-once: where the position is kept, and that topic.
    pub place: Option<(Place, Topic)>,
}

/// Checks the settings, and reaches nothing. Afterwards `uri` knows every parameter of the sink.
pub fn check(uri: &Uri, config: &KafkaConfig, context: &Context) -> Result<Promises> {
    let config = config.merged(uri)?;
    let settings = Settings::read(uri, &config, context)?;
    Connection::parse(uri, &config, "spanfeed")?;
    let exactly_once = settings.transactions.is_some();
    Ok(Promises {
        resolved_messages: settings.resolved_messages,
        exactly_once,
        inherits_position: exactly_once && given(&config.transactional_id).is_some(),
    })
}

/// The same where the feed is to run, and so has the files that its storage names.
pub fn check_here(uri: &Uri, config: &KafkaConfig, context: &Context) -> Result<()> {
    let settings = Settings::read(uri, &config.merged(uri)?, context)?;
    match &settings.claim_check {
        Some((storage, _)) => Store::open(storage).map(drop),
        None => Ok(()),
    }
}

/// The id that the Kafka cluster gave itself when it was formatted. This creates nothing.
pub async fn cluster_id(uri: &Uri, config: &KafkaConfig) -> Result<String> {
    let connection = Connection::read(uri, &config.merged(uri)?, "spanfeed")?;
    let cluster = Cluster::reach(connection, &settings::topic(uri)?).await?;
    Ok(cluster.id().await)
}

/// Finds or creates the topics, and reads an exactly-once feed's position. It fences nobody, so a
/// live writer may take the position further.
pub async fn probe(uri: &Uri, config: &KafkaConfig, context: &Context) -> Result<Option<Progress>> {
    let Reached { settings, cluster, place, .. } = reach(uri, config, context).await?;
    match settings.transactions.zip(place) {
        Some((transactions, (place, _))) => {
            place.read(&cluster, &transactions.id, &context.span).await
        }
        None => Ok(None),
    }
}

pub(crate) async fn reach(uri: &Uri, config: &KafkaConfig, context: &Context) -> Result<Reached> {
    reach_as(uri, config, context, false).await
}

/// A rehearsal makes no topic and stores no object.
pub(crate) async fn reach_as(
    uri: &Uri,
    config: &KafkaConfig,
    context: &Context,
    is_rehearsal: bool,
) -> Result<Reached> {
    let config = config.merged(uri)?;
    let settings = Settings::read(uri, &config, context)?;
    config.warn_of_idle_parameters(uri);
    let connection = Connection::read(uri, &config, &format!("spanfeed-{}", context.feed_id))?;
    let mut claim_check = None;
    if let Some((storage, layout)) = &settings.claim_check {
        let (store, _) = claim_check.insert((Store::open(storage)?, *layout));
        if !is_rehearsal {
            store.0.probe().await.map_err(|error| error.context("the claim-check storage"))?;
        }
    }

    if let Carries::Rows(rows) = &settings.carries {
        rows.reach_registry().await?;
    }
    let (name, create) = (&settings.topic, settings.create_topic);
    let cluster = Cluster::reach(connection, name).await?;
    let mut admin = Admin::new(&cluster)?;
    admin.is_rehearsal = is_rehearsal;
    let pinned = PinnedTopics::new(context.pins.clone());
    let plan = Plan::new(settings.partitions.unwrap_or(NEW_PARTITIONS), settings.replicas);
    let topic = pinned.find(&admin, name, create.then_some(plan)).await?;
    let has = topic.shape.partitions;
    if let Some(partitions) = settings.partitions.filter(|&asked| asked > has) {
        return Err(Error::invalid(format!(
            "partition-num is {partitions}, but topic {name} has only {has}"
        )));
    }
    let compacted = topic.cleanup_policy().is_some_and(|policy| policy.contains("compact"));
    if let Carries::Changes(protocol) = settings.carries
        && compacted
        && settings.resolved_messages
        && protocol != Protocol::Open
    {
        return Err(Error::invalid(format!(
            "topic {name} is compacted, so it takes no resolved-messages in {protocol}: they have no key"
        )));
    }
    let mut place = None;
    if let Some(transactions) = &settings.transactions {
        let writer = context.writer.as_ref().map(|writer| writer.id);
        // The position must last as well as the changes do.
        let replicas = match settings.replicas {
            Replicas::Exactly(count) => Replicas::Exactly(count.max(topic.shape.replicas)),
            Replicas::AtLeast(count) => Replicas::AtLeast(count.max(topic.shape.replicas)),
        };
        let replicas = create.then_some(replicas);
        place = Some(Place::prepare(&admin, &pinned, transactions, writer, name, replicas).await?);
    }
    drop(admin);
    Ok(Reached { settings, cluster, topic, pinned, claim_check, place })
}
