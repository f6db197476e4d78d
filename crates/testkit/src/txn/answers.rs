//! Ordinary and mistaken transactional calls, with the answers and feed rows that TiKV 8.1.2 gave to them. The same
//! script runs on the simulator, and on real servers when `SPANFEED_TEST_BIN` names them.

mod transcript;

use bytes::Bytes;
use spanfeed_proto::kvrpcpb::*;

use self::transcript::Transcript;
use super::commit::mutations;
use super::{Change, delete, put};
use crate::{Api, Cluster, Options};

const RECORDED: &str = include_str!("../../../../testdata/txn-answers.txt");
const ALIVE_MS: u64 = 3_600_000;

#[tokio::test]
async fn api_v1_answers_as_recorded() {
    check(Api::V1).await;
}

#[tokio::test]
async fn api_v2_answers_as_recorded() {
    check(Api::V2).await;
}

async fn check(api: Api) {
    let cluster = Cluster::start(Options { api, txn: true, ..Options::default() }).await;
    cluster.split("a").await;
    cluster.split("q").await;
    let mut t = Transcript::open(&cluster).await;
    two_phases(&mut t).await;
    conflicts(&mut t).await;
    statuses(&mut t).await;
    chosen_commit_ts(&mut t).await;
    pessimistic_and_pipelined(&mut t).await;
    bounds(&mut t, api).await;
    t.scan_feed("scan of the feed", false).await;
    t.scan_feed("scan of the feed with filter_loop", true).await;

    let other = if api == Api::V1 { "V2 " } else { "V1 " };
    let expected: Vec<_> = RECORDED.lines().filter(|line| !line.starts_with(other)).collect();
    let differs = t.lines.iter().zip(&expected).find(|(found, expected)| found != expected);
    assert!(t.lines == expected, "first {differs:#?} in:\n{}", t.lines.join("\n"));
}

async fn two_phases(t: &mut Transcript) {
    let before = t.ts("before").await;
    let one = t.ts("one").await;
    let changes = [put("a1", "short"), put("a2", "L".repeat(256)), put("a3", ""), delete("a4")];
    let mut request = t.prewrite(one, &changes);
    request.mutations.push(Mutation { op: Op::Lock.into(), key: t.key("a5"), value: Bytes::new() });
    t.call("prewrite", request.clone()).await;
    t.call("prewrite again", request).await;
    let keys = t.keys("a1 a2 a3 a4 a5 a6");
    let reader = t.ts("reader").await;
    t.call("get below a lock", t.get("a1", before)).await;
    t.call("get at a lock", t.get("a1", reader)).await;
    t.call("get the latest at a primary", t.get("a1", u64::MAX)).await;
    t.call("get the latest at a secondary", t.get("a3", u64::MAX)).await;
    let context = Some(Context { resolved_locks: vec![one], ..Default::default() });
    t.call("get past a lock", GetRequest { context, ..t.get("a1", reader) }).await;
    let context = Some(Context { committed_locks: vec![one], ..Default::default() });
    t.call("get through a lock", GetRequest { context, ..t.get("a1", reader) }).await;
    t.call(
        "batch get at locks",
        BatchGetRequest { context: None, keys: t.keys("a4 a5"), version: reader },
    )
    .await;
    t.call("scan at locks", ScanRequest { limit: 2, ..t.scan("a", "b", reader) }).await;
    t.call(
        "scan locks",
        ScanLockRequest { max_version: one, start_key: t.key("a4"), ..Default::default() },
    )
    .await;
    t.call("scan one lock", ScanLockRequest { max_version: one, limit: 1, ..Default::default() })
        .await;
    t.call("scan older locks", ScanLockRequest { max_version: before, ..Default::default() }).await;
    t.call("heartbeat", t.heartbeat("a1", one, ALIVE_MS + 1)).await;
    t.call("heartbeat with a lower ttl", t.heartbeat("a1", one, 1)).await;
    t.call("heartbeat on a long value", t.heartbeat("a2", one, ALIVE_MS + 1)).await;
    t.call("commit at the start ts", t.commit(one, "a1", one)).await;
    let done = t.ts("one-commit").await;
    t.call("commit", t.commit(one, "a1 a2 a3 a4 a5", done)).await;
    t.call("commit again", t.commit(one, "a1", done)).await;
    t.call("commit without a lock", t.commit(one, "a6", done)).await;
    t.call("heartbeat after the commit", t.heartbeat("a1", one, 1)).await;
    t.call("rollback after the commit", t.rollback(one, "a1")).await;
    t.call("prewrite after the commit", t.prewrite(one, &changes)).await;
    t.call("get an empty value", t.get("a3", done)).await;
    t.call("batch get", BatchGetRequest { context: None, keys, version: done }).await;
    t.call("scan below the commit", t.scan("a", "b", reader)).await;
    t.call(
        "scan keys backwards",
        ScanRequest { reverse: true, key_only: true, ..t.scan("a3", "a", done) },
    )
    .await;
    t.call("scan with limit 0", ScanRequest { limit: 0, ..t.scan("a", "b", done) }).await;

    let two = t.ts("two").await;
    t.source = 1;
    t.call("overwrite with a source", t.prewrite(two, &[delete("a1"), put("a2", "new")])).await;
    t.source = 0;
    let done = t.ts("two-commit").await;
    t.call("commit the primary", t.commit(two, "a1", done)).await;
    t.call("status when committed", t.status("a1", two, done)).await;
    let txn_infos = vec![TxnInfo { txn: two, status: done }];
    t.call("resolve the region", ResolveLockRequest { txn_infos, ..Default::default() }).await;
}

async fn conflicts(t: &mut Transcript) {
    let loser = t.ts("loser").await;
    let winner = t.ts("winner").await;
    let changes = [put("b1", "1"), put("b2", "2")];
    t.call("prewrite", t.prewrite(winner, &changes)).await;
    t.call(
        "prewrite at locks",
        t.prewrite(loser, &[put("b0", "0"), put("b1", "1"), put("b2", "2")]),
    )
    .await;
    let done = t.ts("winner-commit").await;
    t.call("commit", t.commit(winner, "b1 b2", done)).await;
    t.call("prewrite below a commit", t.prewrite(loser, &changes)).await;
    t.call("rollback without a lock", t.rollback(loser, "b0 b1")).await;
    t.call("rollback again", t.rollback(loser, "b0")).await;
    t.call("prewrite after the rollback", t.prewrite(loser, &[put("b0", "0")])).await;
    t.call("rollback on top of a commit", t.rollback(done, "b1")).await;

    let older = t.ts("older").await;
    let newer = t.ts("newer").await;
    t.call("prewrite", t.prewrite(newer, &[put("b3", "3"), put("b4", "4")])).await;
    t.call("rollback of locks", t.rollback(newer, "b3 b4")).await;
    t.call("commit after the rollback", t.commit(newer, "b3", newer + 1)).await;
    t.call("prewrite below a rollback", t.prewrite(older, &[put("b4", "4")])).await;
    let mut insert = t.prewrite(older, &[put("b2", "again")]);
    insert.mutations[0].op = Op::Insert.into();
    t.call("insert a key that exists", insert).await;
}

async fn statuses(t: &mut Transcript) {
    let live = t.ts("live").await;
    let request = t.prewrite(live, &[put("c1", "1"), put("c2", "2")]);
    t.call("prewrite", PrewriteRequest { min_commit_ts: live + 1, ..request }).await;
    let early = t.ts("early").await;
    let reader = t.ts("pusher").await;
    let now = t.ts("now").await;
    t.call("status when alive", t.status("c1", live, now)).await;
    t.call("status at a secondary", t.status("c2", live, now)).await;
    t.call(
        "status for a reader",
        CheckTxnStatusRequest { caller_start_ts: reader, ..t.status("c1", live, now) },
    )
    .await;
    t.call("get at a pushed lock", t.get("c1", reader)).await;
    t.call("commit below the push", t.commit(live, "c1", early)).await;

    let dead = t.ts("dead").await;
    t.call(
        "prewrite",
        PrewriteRequest { lock_ttl: 1, ..t.prewrite(dead, &[put("c3", "3"), put("c4", "4")]) },
    )
    .await;
    let now = t.later("expiry", dead).await;
    t.call("status when expired", t.status("c3", dead, now)).await;
    t.call("status when rolled back", t.status("c3", dead, now)).await;
    t.call(
        "resolve a key",
        ResolveLockRequest { start_version: dead, keys: t.keys("c4"), ..Default::default() },
    )
    .await;
    t.call("status when missing", t.status("c5", dead, now)).await;
    t.call(
        "status that rolls back",
        CheckTxnStatusRequest { rollback_if_not_exist: true, ..t.status("c5", dead, now) },
    )
    .await;
}

async fn chosen_commit_ts(t: &mut Transcript) {
    let start = t.ts("async").await;
    let floor = t.ts("floor").await;
    let request = t.prewrite(start, &[put("d1", "1"), put("d2", "2")]);
    let request = PrewriteRequest {
        use_async_commit: true,
        secondaries: t.keys("d2 d3"),
        lock_ttl: 1,
        min_commit_ts: floor,
        ..request
    };
    t.call("async prewrite", request.clone()).await;
    t.call("async prewrite again", request).await;
    let now = t.later("async-expiry", start).await;
    t.call("status of an expired async commit", t.status("d1", start, now)).await;
    let check = |keys| CheckSecondaryLocksRequest { context: None, keys, start_version: start };
    t.call("secondaries all locked", check(t.keys("d2"))).await;
    t.call("secondaries with one missing", check(t.keys("d2 d3"))).await;
    t.call(
        "status that forces two phases",
        CheckTxnStatusRequest { force_sync_commit: true, ..t.status("d1", start, now) },
    )
    .await;
    t.call("resolve the region", ResolveLockRequest { start_version: start, ..Default::default() })
        .await;

    let start = t.ts("one-phase").await;
    let request = PrewriteRequest {
        try_one_pc: true,
        ..t.prewrite(start, &[put("b2", "M".repeat(256)), delete("b1")])
    };
    t.call("one phase", request.clone()).await;
    t.call("one phase again", request).await;
    t.call(
        "secondaries when committed",
        CheckSecondaryLocksRequest { context: None, keys: t.keys("b1"), start_version: start },
    )
    .await;
    let start = t.ts("fallback").await;
    let request = PrewriteRequest {
        try_one_pc: true,
        max_commit_ts: start,
        ..t.prewrite(start, &[put("d5", "5")])
    };
    t.call("one phase past max_commit_ts", request).await;
    t.call("rollback", t.rollback(start, "d5")).await;
}

async fn pessimistic_and_pipelined(t: &mut Transcript) {
    let rival = t.ts("rival").await;
    let start = t.ts("pessimist").await;
    t.call("lock", PessimisticLockRequest { return_values: true, ..t.lock(start, "a2 e1") }).await;
    t.call("lock at a lock", t.lock(rival, "e1")).await;
    t.call("get at a pessimistic lock", t.get("a2", start)).await;
    t.call(
        "scan pessimistic locks",
        ScanLockRequest { max_version: start, start_key: t.key("e"), ..Default::default() },
    )
    .await;
    let keys = t.keys("e1");
    t.call(
        "unlock",
        PessimisticRollbackRequest {
            context: None,
            start_version: start,
            for_update_ts: start,
            keys,
        },
    )
    .await;
    let held = |request: PrewriteRequest| PrewriteRequest {
        for_update_ts: request.start_version,
        pessimistic_actions: vec![PessimisticAction::Locked.into(); request.mutations.len()],
        ..request
    };
    t.call(
        "prewrite with one lock lost",
        held(t.prewrite(start, &[put("a2", "2"), put("e1", "1")])),
    )
    .await;
    let done = t.ts("pessimist-commit").await;
    t.call("commit", t.commit(start, "a2 e1", done)).await;
    t.call("lock below a commit", t.lock(rival, "e1")).await;
    t.call("prewrite without the lock", held(t.prewrite(rival, &[put("e1", "1")]))).await;

    let start = t.ts("pipeline").await;
    for (generation, value) in [(1, "first"), (3, "third"), (2, "second")] {
        let request = FlushRequest {
            mutations: mutations(&t.client, &[put("e1", value), put("e2", value)]),
            primary_key: t.key("e1"),
            start_ts: start,
            generation,
            lock_ttl: ALIVE_MS,
            ..Default::default()
        };
        t.call(&format!("flush generation {generation}"), request).await;
    }
    t.call("rollback", t.rollback(start, "e1 e2")).await;
}

/// The region runs from `a` to `q`.
async fn bounds(t: &mut Transcript, api: Api) {
    let now = t.ts("outside").await;
    t.call("get outside", t.get("s", now)).await;
    t.call("batch get outside", BatchGetRequest { context: None, keys: t.keys("s"), version: now })
        .await;
    t.call("scan from below", t.scan("0", "a1", now)).await;
    t.call("scan past the end", t.scan("p", "s", now)).await;
    t.call("scan to the end", t.scan("p", "q", now)).await;
    let locks = |start_key, end_key| ScanLockRequest {
        max_version: now,
        start_key,
        end_key,
        ..Default::default()
    };
    t.call("scan locks from below", locks(t.key("0"), t.key("b"))).await;
    t.call("scan locks past the end", locks(t.key("p"), t.key("s"))).await;
    t.call("prewrite outside", t.prewrite(now, &[put("s", "1")])).await;
    t.call("commit outside", t.commit(now, "s", now + 1)).await;
    t.call("rollback outside", t.rollback(now, "s")).await;
    t.call("status outside", t.status("s", now, now)).await;
    t.call("prewrite a long key", t.prewrite(now, &[put("k".repeat(7300), "1")])).await;
    t.call("prewrite a long value", t.prewrite(now, &[put("k", vec![0; 8 << 20])])).await;
    let open_ended = ScanRequest { end_key: Bytes::new(), ..t.scan("p", "", now) };
    if api == Api::V1 {
        t.call("V1 scan without an end", open_ended).await;
    } else {
        t.call("V2 scan without an end", open_ended).await;
        t.call("V2 get a raw key", GetRequest { key: "r".into(), ..t.get("", now) }).await;
    }
}

impl Transcript {
    fn key(&self, key: &str) -> Bytes {
        self.client.full(key.as_bytes())
    }

    fn keys(&self, keys: &str) -> Vec<Bytes> {
        keys.split(' ').map(|key| self.key(key)).collect()
    }

    fn get(&self, key: &str, version: u64) -> GetRequest {
        GetRequest { context: None, key: self.key(key), version }
    }

    fn scan(&self, start: &str, end: &str, version: u64) -> ScanRequest {
        let start_key = self.key(start);
        let end_key = self.key(end);
        ScanRequest { start_key, end_key, limit: 100, version, ..Default::default() }
    }

    fn prewrite(&self, start_version: u64, changes: &[Change]) -> PrewriteRequest {
        PrewriteRequest {
            mutations: mutations(&self.client, changes),
            primary_lock: self.client.full(&changes[0].key),
            start_version,
            lock_ttl: ALIVE_MS,
            ..Default::default()
        }
    }

    fn lock(&self, start_version: u64, keys: &str) -> PessimisticLockRequest {
        let keys = self.keys(keys);
        let lock = |key| Mutation { op: Op::PessimisticLock.into(), key, value: Bytes::new() };
        PessimisticLockRequest {
            primary_lock: keys[0].clone(),
            mutations: keys.into_iter().map(lock).collect(),
            start_version,
            for_update_ts: start_version,
            lock_ttl: ALIVE_MS,
            wait_timeout: -1,
            ..Default::default()
        }
    }

    fn commit(&self, start_version: u64, keys: &str, commit_version: u64) -> CommitRequest {
        CommitRequest { context: None, start_version, keys: self.keys(keys), commit_version }
    }

    fn rollback(&self, start_version: u64, keys: &str) -> BatchRollbackRequest {
        BatchRollbackRequest { context: None, start_version, keys: self.keys(keys) }
    }

    fn heartbeat(
        &self,
        key: &str,
        start_version: u64,
        advise_lock_ttl: u64,
    ) -> TxnHeartBeatRequest {
        TxnHeartBeatRequest {
            context: None,
            primary_lock: self.key(key),
            start_version,
            advise_lock_ttl,
        }
    }

    fn status(&self, key: &str, lock_ts: u64, current_ts: u64) -> CheckTxnStatusRequest {
        let primary_key = self.key(key);
        CheckTxnStatusRequest {
            primary_key,
            lock_ts,
            current_ts,
            verify_is_primary: true,
            ..Default::default()
        }
    }
}
