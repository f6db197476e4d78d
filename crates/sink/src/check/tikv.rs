//! What is asked of any TiKV cluster, be it the source or the target.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use bytesize::ByteSize;
use futures::future::join_all;
use spanfeed_core::{Keyspace, Mode};
use spanfeed_tikv::{Client, ListedStore, Pd};

use super::clock;
use super::report::Report;

pub const REACH: &str = "check PD's address, the firewall, and the CA, certificate and key";
const VERSIONS: RangeInclusive<(u32, u32)> = (6, 5)..=(8, 5);

/// `side` is `source` or `sink`. Returns the largest write that the cluster takes, if it tells.
pub async fn check(report: &Report, side: &str, pd: &Pd) -> Option<ByteSize> {
    report.pass(&format!("{side} connection"), format_args!("PD of cluster {}", pd.cluster_id()));
    let reading = async { Ok(pd.now().await?.unix_ms()) };
    clock::check(report, &format!("{side} clock"), reading).await;

    let name = format!("{side} stores");
    let stores = report.attempt(&name, "look at PD's log", pd.list_stores()).await?;
    let answers = join_all(stores.iter().map(|store| pd.reach_store(store))).await;
    let silent =
        Vec::from_iter(answers.iter().filter_map(|it| Some(it.as_ref().err()?.to_string())));
    match (stores.len(), silent.len()) {
        (0, _) => report.fail(&name, "PD lists none", "start TiKV"),
        (count, 0) => report.pass(&name, format_args!("{count} of {count} answer")),
        _ => report.fail(
            &name,
            format_args!("no answer from {}", silent.join(", ")),
            "start the store, or let this machine reach its advertised address",
        ),
    }
    check_versions(report, &format!("{side} version"), &stores);

    let (store, _) = stores.iter().zip(&answers).find(|(_, answer)| answer.is_ok())?;
    let limit = pd.write_limit(store).await;
    limit.inspect_err(|error| tracing::debug!(%error, "no write limit")).ok()?.parse().ok()
}

pub fn describe_api(client: &Client, mode: Mode) -> String {
    match (client.keyspace(), mode) {
        (keyspace @ Keyspace::V2(_), _) => {
            format!("API V2, keyspace {}, {mode} mode", keyspace.id())
        }
        (_, Mode::Table) => "TiDB's keys outside any keyspace, table mode".into(),
        _ => format!("API V1, {mode} mode"),
    }
}

fn check_versions(report: &Report, name: &str, stores: &[ListedStore]) {
    let versions = BTreeSet::from_iter(stores.iter().map(|store| store.version));
    let names = Vec::from_iter(versions.iter().map(|(major, minor)| format!("{major}.{minor}")));
    let found = format!("TiKV {}", names.join(" and "));
    if !versions.iter().all(|version| VERSIONS.contains(version)) {
        let next =
            "use TiKV 6.5 to 8.5, which spanfeed is written for, or compare with `spanfeed verify`";
        report.warn(name, found, next);
    } else if !versions.is_empty() {
        report.pass(name, found);
    }
}
