//! Under chaos the cluster must still keep its own promises, or it would fail a correct client.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use spanfeed_proto::cdcpb::{self, ChangeDataRequest, KvApi, OpType, RowType, event};
use spanfeed_proto::metapb::RegionEpoch;
use spanfeed_sim::{Cluster, DEFAULT, Version};
use tokio::time::{sleep, timeout};

use crate::client::*;

const KEYS: u8 = 8;

#[tokio::test]
async fn a_subscriber_that_resumes_at_its_resolved_timestamp_misses_nothing() {
    futures::future::join_all(
        Version::ALL.into_iter().zip(1..).map(|(version, seed)| survive(version, seed)),
    )
    .await;
}

async fn survive(version: Version, seed: u64) {
    let cluster = start(|config| {
        (config.version, config.seed, config.chaos, config.timestamp_lag) =
            (version, seed, true, QUIET)
    })
    .await;
    let finished = std::cell::Cell::new(u64::MAX);
    let write = async {
        let mut rng = fastrand::Rng::with_seed(seed);
        while cluster.stats().chaos_faults < 25 {
            match (rng.u8(..KEYS), rng.u32(..)) {
                (key, value) if value % 5 == 0 => cluster.delete(DEFAULT, [key]),
                (key, value) => cluster.put(DEFAULT, [key], value.to_string()),
            };
            sleep(Duration::from_millis(5)).await;
        }
        cluster.set_chaos(false);
        finished.set(cluster.now());
    };
    let followers =
        futures::future::join_all((0..KEYS).map(|key| follow(&cluster, key, &finished)));
    let ((), followed) =
        timeout(TIMEOUT * 2, async { tokio::join!(write, followers) }).await.unwrap();

    let stored: BTreeMap<_, _> =
        cluster.dump(DEFAULT).into_iter().map(|(key, stored)| (key[0], stored.value)).collect();
    assert_eq!(
        (0..)
            .zip(followed)
            .filter_map(|(key, value)| Some((key, value?)))
            .collect::<BTreeMap<_, _>>(),
        stored,
        "{version}"
    );
    assert!(cluster.stats().registrations > u64::from(KEYS) * 2, "chaos disturbed nothing");
    assert_eq!(cluster.violations(), [""; 0]);
}

/// Follows one key until `finished` is resolved, and returns its last value.
async fn follow(cluster: &Cluster, key: u8, finished: &std::cell::Cell<u64>) -> Option<Bytes> {
    let (mut resolved, mut newest) = (0, (0, None));
    while resolved < finished.get() {
        let (region, checkpoint_ts) = (cluster.region_of(DEFAULT, [key]), resolved);
        let mut feed = Feed::open(cluster.store_addr(region.leader));
        feed.send(ChangeDataRequest {
            header: Some(cdcpb::Header {
                cluster_id: cluster.cluster_id(),
                ticdc_version: "7.5.0".into(),
            }),
            region_id: region.id,
            region_epoch: Some(RegionEpoch { conf_ver: 0, version: region.version }),
            checkpoint_ts,
            kv_api: KvApi::RawKv.into(),
            ..Default::default()
        });
        let mut initialized = false;
        while resolved < finished.get() {
            match timeout(Duration::from_secs(1), feed.item()).await {
                Ok(Item::Resolved(mark)) => {
                    assert!(initialized, "a resolved timestamp came before INITIALIZED");
                    resolved = resolved.max(mark.ts);
                }
                Ok(Item::Event(cdcpb::Event {
                    event: Some(event::Event::Entries(rows)), ..
                })) => {
                    initialized |=
                        rows.entries.iter().any(|row| row.r#type() == RowType::Initialized);
                    for row in rows.entries.into_iter().filter(|row| row.key.get(4) == Some(&key)) {
                        assert!(
                            row.commit_ts > resolved,
                            "a row came behind its resolved timestamp"
                        );
                        newest = newest.max((
                            row.commit_ts,
                            (row.op_type() == OpType::Put).then_some(row.value),
                        ));
                    }
                }
                _ => break,
            }
        }
        sleep(Duration::from_millis(20)).await;
    }
    newest.1
}
