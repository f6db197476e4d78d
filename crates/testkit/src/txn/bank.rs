//! Transfers between accounts, so that only a state that the source once had sums to the total.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use fastrand::Rng;
use tokio::task::JoinSet;

use super::{Change, CommitMode, Committed, Orphan, Txn, TxnClient, delete, put};
use crate::workload::{Progress, key};

const TELLERS: usize = 3;
const PAUSE: Duration = Duration::from_millis(50);
const ACCOUNTS: usize = 40;
const OPENING_BALANCE: u64 = 1000;

/// Tellers that work in the background, in every commit mode, and now and then die in the middle of a commit. The accounts
/// are `workload::key(0)` to `key(39)`. An empty one is deleted, and some values are long.
pub struct Bank {
    opening: Committed,
    tellers: JoinSet<Vec<Committed>>,
    progress: Arc<Progress>,
    /// The start ts of each teller's latest transfer.
    started: [Arc<AtomicU64>; TELLERS],
}

impl Bank {
    /// Creates all accounts in one transaction. Needs TiKV 8, for pipelined transactions.
    pub async fn open(client: &TxnClient, seed: u64) -> Self {
        Self::open_with(client, seed, &CommitMode::ALL).await
    }

    pub async fn open_with(client: &TxnClient, seed: u64, modes: &[CommitMode]) -> Self {
        let mut rng = Rng::with_seed(seed);
        let progress = Arc::<Progress>::default();
        let accounts: Vec<_> =
            (0..ACCOUNTS).map(|nth| account(&mut rng, nth, OPENING_BALANCE)).collect();
        let opening = client.commit(&accounts).await;
        let started: [Arc<AtomicU64>; TELLERS] = Default::default();
        let teller =
            |started| serve(client.clone(), modes.to_vec(), rng.fork(), progress.clone(), started);
        Self { opening, tellers: started.iter().cloned().map(teller).collect(), progress, started }
    }

    /// No teller will read below this, so garbage may be collected up to it.
    pub fn oldest_start_ts(&self) -> u64 {
        self.started.iter().map(|ts| ts.load(Relaxed)).min().unwrap()
    }

    /// Waits until `count` more transfers have been made.
    pub async fn advance(&self, count: u64) {
        self.progress.advance(count).await;
    }

    /// Every transaction that has committed, or must when its locks are resolved, in commit order.
    pub async fn stop(self) -> Vec<Committed> {
        self.progress.stopping.store(true, Relaxed);
        let mut history = self.tellers.join_all().await.concat();
        history.push(self.opening);
        history.sort();
        history
    }

    /// Reads one snapshot, and returns whether it has the accounts yet.
    ///
    /// # Panics
    /// If they do not sum to the total.
    pub async fn audit(client: &TxnClient) -> bool {
        let pairs = client.scan().await;
        let values = (0..ACCOUNTS).filter_map(|nth| pairs.get(key(nth).as_bytes()));
        let balances: Vec<u64> = values.map(|value| balance(value)).collect();
        let sum = balances.iter().sum::<u64>();
        let total = ACCOUNTS as u64 * OPENING_BALANCE;
        assert!(balances.is_empty() || sum == total, "a snapshot sums to {sum}: {balances:?}");
        !balances.is_empty()
    }
}

async fn serve(
    client: TxnClient,
    modes: Vec<CommitMode>,
    mut rng: Rng,
    progress: Arc<Progress>,
    started: Arc<AtomicU64>,
) -> Vec<Committed> {
    let mut history = Vec::new();
    while !progress.stopping.load(Relaxed) {
        let start_ts = client.now().await;
        let from = rng.usize(..ACCOUNTS);
        started.store(start_ts, Relaxed);
        let to = (from + rng.usize(1..ACCOUNTS)) % ACCOUNTS;
        let mut balances = [0; 2];
        for (slot, nth) in balances.iter_mut().zip([from, to]) {
            *slot = client
                .get_at(key(nth).as_bytes(), start_ts)
                .await
                .map_or(0, |value| balance(&value));
        }
        let amount = balances[0].min(rng.u64(1..OPENING_BALANCE));
        let changes = [
            account(&mut rng, from, balances[0] - amount),
            account(&mut rng, to, balances[1] + amount),
        ];
        let txn = Txn::at(&client, start_ts, &changes);
        let made = if rng.u8(..12) == 0 {
            txn.die(Orphan::ALL[rng.usize(..Orphan::ALL.len())], &changes).await
        } else {
            txn.run(modes[rng.usize(..modes.len())], &changes).await.map(Some)
        };
        // A transfer that lost a conflict is not made.
        if let Ok(Some(committed)) = made {
            history.push(committed);
            progress.writes.fetch_add(1, Relaxed);
        }
        tokio::time::sleep(PAUSE).await;
    }
    history
}

fn account(rng: &mut Rng, nth: usize, balance: u64) -> Change {
    let width = if rng.bool() { 0 } else { 300 };
    if balance == 0 { delete(key(nth)) } else { put(key(nth), format!("{balance:<width$}")) }
}

fn balance(value: &[u8]) -> u64 {
    let text = String::from_utf8_lossy(value);
    text.trim_end().parse().unwrap_or_else(|_| panic!("{text:?} was never committed as a balance"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::txn::state_at;
    use crate::{Api, Cluster, Options, sim};

    /// Tells a fault of the servers or of this crate from one of the product.
    async fn check(cluster: Cluster, disturb: impl AsyncFnOnce(&Cluster)) {
        let client = cluster.txn();
        let bank = Bank::open(client, 1).await;
        disturb(&cluster).await;
        for _ in 0..5 {
            bank.advance(20).await;
            assert!(Bank::audit(client).await);
        }
        let history = bank.stop().await;
        for txn in history.iter().rev().step_by(10) {
            assert_eq!(client.snapshot(txn.commit_ts).await, state_at(&history, txn.commit_ts));
        }
    }

    #[tokio::test]
    async fn every_snapshot_follows_from_the_history_through_changes_of_regions() {
        let options = Options { stores: 3, api: Api::V1, txn: true, ..Options::default() };
        check(Cluster::start(options).await, async |cluster| {
            cluster.split(key(10)).await;
            cluster.split(key(20)).await;
            cluster.move_leader(key(10)).await;
            cluster.merge(key(0), key(10)).await;
        })
        .await;
    }

    #[tokio::test]
    async fn every_snapshot_follows_from_the_history_under_chaos() {
        let config =
            sim::Config { transactional: true, chaos: true, seed: 3, ..Default::default() };
        check(Cluster::simulated(config).await, async |_| ()).await;
    }
}
