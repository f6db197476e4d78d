//! Where a consumer group starts in each partition, and which errors stop it. These calls block.

use std::collections::BTreeMap;
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::{Message, Offset, TopicPartitionList};
use spanfeed_core::{Error, Result};

/// An offset for each of some partitions.
pub type Offsets = BTreeMap<i32, i64>;

pub struct Start {
    pub partition: i32,
    pub offset: i64,
    /// What was committed with the offset. `None` if the group has no offset here, and so this is
    /// that of the oldest record.
    pub metadata: Option<String>,
}

/// Every start is a number, so that Kafka refuses it if its record is deleted meanwhile.
pub fn starts<C: ConsumerContext>(
    consumer: &BaseConsumer<C>,
    topic: &str,
    partitions: &[i32],
    timeout: Duration,
) -> KafkaResult<Vec<Start>> {
    let mut starts = Vec::new();
    if partitions.is_empty() {
        return Ok(starts);
    }
    let mut uncommitted = Vec::new();
    let wanted = list(topic, partitions.iter().map(|&partition| (partition, Offset::Invalid)))?;
    for each in consumer.committed_offsets(wanted, timeout)?.elements() {
        each.error()?;
        let partition = each.partition();
        match each.offset() {
            Offset::Offset(offset) => {
                starts.push(Start { partition, offset, metadata: Some(each.metadata().into()) });
            }
            _ => uncommitted.push(partition),
        }
    }
    for (partition, offset) in look_up(consumer, topic, &uncommitted, Offset::Beginning, timeout)? {
        starts.push(Start { partition, offset, metadata: None });
    }
    starts.sort_by_key(|start| start.partition);
    Ok(starts)
}

/// Kafka forgets the offsets of a group that has been away, and that group then looks like a new one.
pub fn refuse_gap(topic: &str, group: &str, starts: &[Start]) -> Result<()> {
    let has_gap = |start: &&Start| start.metadata.is_none() && start.offset > 0;
    let Some(Start { partition, offset, .. }) = starts.iter().find(has_gap) else { return Ok(()) };
    Err(Error::lost(format!(
        "Kafka has deleted the records below offset {offset} of partition {partition} of topic {topic}, and \
         group {group} has no offset there: it is new, or its offsets have expired. Copy the source \
         again, or make sure that the target has those changes. Then start once with --target-has-data"
    )))
}

/// The number of each partition's [`Offset::Beginning`] or [`Offset::End`].
pub fn look_up<C: ConsumerContext>(
    consumer: &BaseConsumer<C>,
    topic: &str,
    partitions: &[i32],
    which: Offset,
    timeout: Duration,
) -> KafkaResult<Offsets> {
    let mut offsets = Offsets::new();
    if partitions.is_empty() {
        return Ok(offsets);
    }
    let wanted = list(topic, partitions.iter().map(|&partition| (partition, which)))?;
    for each in consumer.offsets_for_times(wanted, timeout)?.elements() {
        each.error()?;
        let Offset::Offset(offset) = each.offset() else {
            return Err(KafkaError::OffsetFetch(RDKafkaErrorCode::OffsetNotAvailable));
        };
        offsets.insert(each.partition(), offset);
    }
    Ok(offsets)
}

pub fn assignment(topic: &str, starts: &[Start]) -> KafkaResult<TopicPartitionList> {
    list(topic, starts.iter().map(|start| (start.partition, Offset::Offset(start.offset))))
}

pub fn list(
    topic: &str,
    offsets: impl IntoIterator<Item = (i32, Offset)>,
) -> KafkaResult<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for (partition, offset) in offsets {
        list.add_partition_offset(topic, partition, offset)?;
    }
    Ok(list)
}

/// Fails if Kafka will never take a commit. Going on would leave a restart to apply all again.
pub fn check_commit_error(group: &str, error: &KafkaError) -> Result<()> {
    use RDKafkaErrorCode::*;
    match error.rdkafka_error_code() {
        Some(
            code @ (GroupAuthorizationFailed
            | TopicAuthorizationFailed
            | InvalidGroupId
            | InvalidCommitOffsetSize
            | OffsetMetadataTooLarge),
        ) => Err(Error::invalid(format!("cannot commit the offsets of group {group}: {code}"))),
        _ => Ok(()),
    }
}

/// Fails for an error that is not retryable, although librdkafka retries them all.
pub fn check_read_error(topic: &str, error: &KafkaError) -> Result<()> {
    use RDKafkaErrorCode::*;
    match (error, error.rdkafka_error_code()) {
        (_, Some(AutoOffsetReset)) => Err(Error::lost(format!(
            "topic {topic} no longer holds this group's next record, so changes are missing. Copy the \
                 source again, and read that with a new consumer-group-id and --target-has-data"
        ))),
        (KafkaError::MessageConsumptionFatal(code), _) => {
            Err(Error::invalid(format!("Kafka: {code}")))
        }
        (
            _,
            Some(
                code @ (TopicAuthorizationFailed
                | GroupAuthorizationFailed
                | InvalidGroupId
                | InvalidSessionTimeout
                | InconsistentGroupProtocol
                | BadMessage
                | BadCompression
                | NotImplemented),
            ),
        ) => Err(Error::invalid(format!("cannot read topic {topic}: {code}"))),
        _ => Ok(()),
    }
}

/// Says which record an error is about.
pub fn at_record(error: Error, record: &impl Message) -> Error {
    error.context(format_args!(
        "offset {} of partition {} of topic {}",
        record.offset(),
        record.partition(),
        record.topic()
    ))
}
