//! Writing transactions: whole, step by step, or only in part.

use std::time::Duration;

use bytes::Bytes;
use spanfeed_proto::kvrpcpb::*;

use super::{Change, Committed, TxnClient};
use crate::{eventually, ms_of_ts};

/// Long enough for a loaded machine.
const TTL: Duration = Duration::from_secs(30);
const ORPHAN_TTL: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CommitMode {
    TwoPhase,
    Async,
    /// Falls back to two phases if the keys do not fit one request to one region.
    OnePhase,
    Pessimistic,
    /// Writes each key twice, first with a value that must never show. Needs TiKV 8.
    Pipelined,
}

/// How far a client came before it died. Its primary is the first key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Orphan {
    PrimaryCommitted,
    PrimaryExpired,
    PrimaryMissing,
    AsyncWhole,
    /// The last key was never written.
    AsyncPartial,
}

/// A transaction taken step by step. Dropping it abandons its locks.
pub struct Txn {
    pub start_ts: u64,
    client: TxnClient,
    primary: Change,
    ttl_ms: u64,
    /// Known once the primary has committed, or once the stores have chosen it.
    commit_ts: Option<u64>,
}

/// Why a transaction cannot go on.
type Attempt<T> = Result<T, String>;

impl CommitMode {
    pub const ALL: [Self; 5] =
        [Self::TwoPhase, Self::Async, Self::OnePhase, Self::Pessimistic, Self::Pipelined];
}

impl Orphan {
    pub const ALL: [Self; 5] = [
        Self::PrimaryCommitted,
        Self::PrimaryExpired,
        Self::PrimaryMissing,
        Self::AsyncWhole,
        Self::AsyncPartial,
    ];
}

impl TxnClient {
    pub async fn put(&self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Committed {
        self.commit(&[super::put(key, value)]).await
    }

    pub async fn delete(&self, key: impl AsRef<[u8]>) -> Committed {
        self.commit(&[super::delete(key)]).await
    }

    pub async fn commit(&self, changes: &[Change]) -> Committed {
        self.commit_as(CommitMode::TwoPhase, changes).await
    }

    /// Starts again after each conflict. Keys must differ, and sorted ones take the fewest requests.
    pub async fn commit_as(&self, mode: CommitMode, changes: &[Change]) -> Committed {
        eventually("a commit", || async {
            self.begin(&changes[0].key, TTL).await.run(mode, changes).await
        })
        .await
    }

    /// Leaves the locks of two or more changes behind, to expire in half a second. Returns the transaction if whoever
    /// resolves them must commit it.
    pub async fn abandon(&self, orphan: Orphan, changes: &[Change]) -> Option<Committed> {
        eventually("an abandoned transaction", || async {
            self.begin(&changes[0].key, TTL).await.die(orphan, changes).await
        })
        .await
    }

    /// Its locks expire `ttl` after this.
    pub async fn begin(&self, primary: impl AsRef<[u8]>, ttl: Duration) -> Txn {
        let primary = super::delete(primary);
        let ttl_ms = ttl.as_millis() as u64;
        Txn { start_ts: self.now().await, client: self.clone(), primary, ttl_ms, commit_ts: None }
    }
}

/// The steps. A prewrite panics on a conflict.
impl Txn {
    pub async fn prewrite(&mut self, changes: &[Change]) {
        self.write(changes, self.template()).await.unwrap();
    }

    /// Keeps the primary alive for `ttl` from now. Returns whether it still was.
    pub async fn heartbeat(&self, ttl: Duration) -> bool {
        let primary_lock = self.primary_key();
        let start_version = self.start_ts;
        let age_ms = ms_of_ts(self.client.now().await) - ms_of_ts(start_version);
        let advise_lock_ttl = age_ms + ttl.as_millis() as u64;
        let request =
            TxnHeartBeatRequest { context: None, primary_lock, start_version, advise_lock_ttl };
        self.client.ask(&self.primary_key(), request).await.error.is_none()
    }

    /// Commits the primary, if that is still to do, and then `changes`. Returns the commit ts, or `None` if somebody has
    /// rolled the transaction back.
    pub async fn commit(&mut self, changes: &[Change]) -> Option<u64> {
        let commit_ts = loop {
            let commit_ts = match self.commit_ts {
                Some(commit_ts) => commit_ts,
                None => self.client.now().await,
            };
            match self.commit_some(std::slice::from_ref(&self.primary), commit_ts).await.0.error {
                None => break commit_ts,
                // A reader has pushed it.
                Some(error) if error.commit_ts_expired.is_some() && self.commit_ts.is_none() => {}
                Some(_) => return None,
            }
        };
        self.commit_ts = Some(commit_ts);
        let mut rest = changes;
        while !rest.is_empty() {
            let (answer, count) = self.commit_some(rest, commit_ts).await;
            assert_eq!(answer.error, None, "a secondary of a committed transaction");
            rest = &rest[count..];
        }
        Some(commit_ts)
    }

    /// Rolls back the primary, and then `changes`.
    pub async fn roll_back(&self, changes: &[Change]) {
        for mut rest in [std::slice::from_ref(&self.primary), changes] {
            while !rest.is_empty() {
                let build = |some: &[Change]| BatchRollbackRequest {
                    context: None,
                    start_version: self.start_ts,
                    keys: self.client.full_keys(some),
                };
                let (answer, count) = self.client.ask_for_some(rest, build).await;
                assert_eq!(answer.error, None, "a rollback");
                rest = &rest[count..];
            }
        }
    }
}

impl Txn {
    /// A transaction that began before its keys were known.
    pub(super) fn at(client: &TxnClient, start_ts: u64, changes: &[Change]) -> Self {
        let primary = super::delete(&changes[0].key);
        let ttl_ms = TTL.as_millis() as u64;
        Self { start_ts, client: client.clone(), primary, ttl_ms, commit_ts: None }
    }

    pub(super) async fn run(mut self, mode: CommitMode, changes: &[Change]) -> Attempt<Committed> {
        let prepared = self.prepare(mode, changes).await;
        self.unless_failed(prepared, changes).await?;
        if mode == CommitMode::OnePhase && self.commit_ts.is_none() {
            // An attempt whose reply was lost may have committed before a split forced two phases.
            let primary_key = self.primary_key();
            let lock_ts = self.start_ts;
            let request = CheckTxnStatusRequest { primary_key, lock_ts, ..Default::default() };
            let status = self.client.ask(&self.primary_key(), request).await;
            self.commit_ts = Some(status.commit_version).filter(|ts| *ts != 0);
        }
        let committed = self.commit(changes).await.map(drop).ok_or("rolled back".into());
        self.unless_failed(committed, changes).await?;
        Ok(self.committed(changes).expect("it has committed"))
    }

    pub(super) async fn die(
        mut self,
        orphan: Orphan,
        changes: &[Change],
    ) -> Attempt<Option<Committed>> {
        assert!(changes.len() >= 2, "an orphan needs a secondary");
        self.ttl_ms = ms_of_ts(self.client.now().await) - ms_of_ts(self.start_ts)
            + ORPHAN_TTL.as_millis() as u64;
        let (written, template) = match orphan {
            Orphan::PrimaryCommitted | Orphan::PrimaryExpired => (changes, self.template()),
            Orphan::PrimaryMissing => (&changes[1..], self.template()),
            Orphan::AsyncWhole => (changes, self.async_template(changes)),
            Orphan::AsyncPartial => (&changes[..changes.len() - 1], self.async_template(changes)),
        };
        let mut done = self.write(written, template).await;
        if done.is_ok() && orphan == Orphan::PrimaryCommitted {
            done = self.commit(&[]).await.map(drop).ok_or("rolled back".into());
        }
        self.unless_failed(done, changes).await?;
        Ok(self.committed(changes).filter(|_| orphan != Orphan::AsyncPartial))
    }

    async fn prepare(&mut self, mode: CommitMode, changes: &[Change]) -> Attempt<()> {
        let template = match mode {
            CommitMode::TwoPhase => self.template(),
            CommitMode::Async => self.async_template(changes),
            CommitMode::OnePhase => PrewriteRequest { try_one_pc: true, ..self.template() },
            CommitMode::Pessimistic => {
                self.lock(changes).await?;
                PrewriteRequest { for_update_ts: self.start_ts, ..self.template() }
            }
            CommitMode::Pipelined => {
                let drafts: Vec<_> =
                    changes.iter().map(|next| super::put(&next.key, "draft")).collect();
                self.flush(&drafts, 1).await?;
                return self.flush(changes, 2).await;
            }
        };
        self.write(changes, template).await
    }

    async fn write(&mut self, changes: &[Change], template: PrewriteRequest) -> Attempt<()> {
        let build = |some: &[Change]| PrewriteRequest {
            mutations: mutations(&self.client, some),
            pessimistic_actions: match template.for_update_ts {
                0 => Vec::new(),
                _ => vec![PessimisticAction::Locked.into(); some.len()],
            },
            try_one_pc: template.try_one_pc && some.len() == changes.len(),
            ..template.clone()
        };
        let mut rest = changes;
        let mut chosen = self.commit_ts.unwrap_or(0);
        while !rest.is_empty() {
            let (answer, count) = self.client.ask_for_some(rest, &build).await;
            self.client.pass(answer.errors).await?;
            chosen = chosen.max(answer.min_commit_ts).max(answer.one_pc_commit_ts);
            rest = &rest[count..];
        }
        self.commit_ts = Some(chosen).filter(|ts| *ts != 0);
        Ok(())
    }

    async fn lock(&self, mut rest: &[Change]) -> Attempt<()> {
        let lock = |key| Mutation { op: Op::PessimisticLock.into(), key, value: Bytes::new() };
        while !rest.is_empty() {
            let build = |some: &[Change]| PessimisticLockRequest {
                mutations: self.client.full_keys(some).into_iter().map(lock).collect(),
                primary_lock: self.primary_key(),
                start_version: self.start_ts,
                for_update_ts: self.start_ts,
                lock_ttl: self.ttl_ms,
                wait_timeout: -1,
                ..Default::default()
            };
            let (answer, count) = self.client.ask_for_some(rest, build).await;
            self.client.pass(answer.errors).await?;
            rest = &rest[count..];
        }
        Ok(())
    }

    async fn flush(&self, mut rest: &[Change], generation: u64) -> Attempt<()> {
        while !rest.is_empty() {
            let build = |some: &[Change]| FlushRequest {
                context: None,
                mutations: mutations(&self.client, some),
                primary_key: self.primary_key(),
                start_ts: self.start_ts,
                min_commit_ts: self.start_ts + 1,
                generation,
                lock_ttl: self.ttl_ms,
            };
            let (answer, count) = self.client.ask_for_some(rest, build).await;
            self.client.pass(answer.errors).await?;
            rest = &rest[count..];
        }
        Ok(())
    }

    async fn commit_some(
        &self,
        changes: &[Change],
        commit_version: u64,
    ) -> (CommitResponse, usize) {
        let build = |some: &[Change]| CommitRequest {
            context: None,
            start_version: self.start_ts,
            keys: self.client.full_keys(some),
            commit_version,
        };
        self.client.ask_for_some(changes, build).await
    }

    async fn unless_failed(&self, attempt: Attempt<()>, changes: &[Change]) -> Attempt<()> {
        if attempt.is_err() {
            self.roll_back(changes).await;
        }
        attempt
    }

    fn committed(&self, changes: &[Change]) -> Option<Committed> {
        Some(Committed {
            commit_ts: self.commit_ts?,
            start_ts: self.start_ts,
            changes: changes.to_vec(),
        })
    }

    fn template(&self) -> PrewriteRequest {
        PrewriteRequest {
            primary_lock: self.primary_key(),
            start_version: self.start_ts,
            lock_ttl: self.ttl_ms,
            min_commit_ts: self.start_ts + 1,
            ..Default::default()
        }
    }

    fn async_template(&self, all: &[Change]) -> PrewriteRequest {
        let mut secondaries = self.client.full_keys(all);
        secondaries.retain(|key| *key != self.primary_key());
        PrewriteRequest { use_async_commit: true, secondaries, ..self.template() }
    }

    fn primary_key(&self) -> Bytes {
        self.client.full(&self.primary.key)
    }
}

pub(super) fn mutations(client: &TxnClient, changes: &[Change]) -> Vec<Mutation> {
    let mutation = |Change { key, value }: &Change| Mutation {
        op: if value.is_some() { Op::Put } else { Op::Del }.into(),
        key: client.full(key),
        value: value.clone().unwrap_or_default().into(),
    };
    changes.iter().map(mutation).collect()
}
