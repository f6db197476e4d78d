//! A store's transactional gRPC methods.

use std::time::Duration;

use axum::Router;
use bytes::Bytes;
use spanfeed_proto::kvrpcpb::*;
use tonic::Status;

use super::failure::Failure;
use super::server::Server;
use super::txn_write::{About, TxnWrite};
use crate::state::call::Call;
use crate::txn::{Answer, Command};
use crate::world::World;

/// A real store waits for the lock's release, for up to a second. Either way the client asks again.
const LOCK_WAIT: Duration = Duration::from_millis(20);

/// A response with a place for each kind of failure.
trait Reply: Default {
    fn of(result: Result<Self, Failure>) -> Result<Self, Status>;
}

macro_rules! replies {
    ($field:ident = $wrap:expr, for $($response:ty),*) => {
        $(impl Reply for $response {
            fn of(result: Result<Self, Failure>) -> Result<Self, Status> {
                let error = match result {
                    Ok(response) => return Ok(response),
                    Err(Failure::Call(status)) => return Err(status),
                    Err(Failure::Region(error)) => {
                        return Ok(Self { region_error: Some(*error), ..Default::default() });
                    }
                    Err(Failure::Request { abort, .. }) => KeyError { abort, ..Default::default() },
                    Err(Failure::Key(error)) => *error,
                };
                let mut response = Self::default();
                response.$field = $wrap(error);
                Ok(response)
            }
        })*
    };
}

replies!(error = Some, for GetResponse, BatchGetResponse, ScanResponse, ScanLockResponse, CommitResponse);
replies!(error = Some, for BatchRollbackResponse, ResolveLockResponse, TxnHeartBeatResponse);
replies!(error = Some, for CheckTxnStatusResponse, CheckSecondaryLocksResponse);
replies!(errors = alone, for PrewriteResponse, FlushResponse);
replies!(errors = alone, for PessimisticLockResponse, PessimisticRollbackResponse);

fn alone(error: KeyError) -> Vec<KeyError> {
    vec![error]
}

impl Server {
    pub(super) fn txn_routes(&self) -> Router {
        let methods = [
            ("KvGet", self.method(Self::kv_get)),
            ("KvBatchGet", self.method(Self::kv_batch_get)),
            ("KvScan", self.method(Self::kv_scan)),
            ("KvScanLock", self.method(Self::kv_scan_lock)),
            ("KvPrewrite", self.method(Self::prewrite)),
            ("KvCommit", self.method(Self::commit)),
            ("KvBatchRollback", self.method(Self::roll_back)),
            ("KvResolveLock", self.method(Self::resolve)),
            ("KvTxnHeartBeat", self.method(Self::heartbeat)),
            ("KvCheckTxnStatus", self.method(Self::check_status)),
            ("KvCheckSecondaryLocks", self.method(Self::check_secondaries)),
            ("KvPessimisticLock", self.method(Self::lock)),
            ("KVPessimisticRollback", self.method(Self::unlock)),
        ];
        let pipelines = self.world.lock().config.version.pipelines();
        let methods =
            methods.into_iter().chain(pipelines.then(|| ("KvFlush", self.method(Self::flush))));
        methods.fold(Router::new(), |router, (name, method)| {
            router.route(&format!("/tikvpb.Tikv/{name}"), method)
        })
    }

    pub(super) async fn kv_get(self, request: GetRequest) -> Result<GetResponse, Status> {
        self.read("get", &request.context, &request, World::kv_get)
    }

    pub(super) async fn kv_batch_get(
        self,
        request: BatchGetRequest,
    ) -> Result<BatchGetResponse, Status> {
        let response = self.read("batch_get", &request.context, &request, World::kv_batch_get)?;
        Ok(BatchGetResponse {
            pairs: with_error(response.pairs, response.error.as_ref()),
            ..response
        })
    }

    pub(super) async fn kv_scan(self, request: ScanRequest) -> Result<ScanResponse, Status> {
        let response = self.read("scan", &request.context, &request, World::kv_scan)?;
        Ok(ScanResponse { pairs: with_error(response.pairs, response.error.as_ref()), ..response })
    }

    pub(super) async fn kv_scan_lock(
        self,
        request: ScanLockRequest,
    ) -> Result<ScanLockResponse, Status> {
        self.read("scan_lock", &request.context, &request, World::kv_scan_lock)
    }

    pub(super) async fn prewrite(
        self,
        request: PrewriteRequest,
    ) -> Result<PrewriteResponse, Status> {
        let chooses_commit_ts = request.use_async_commit || request.try_one_pc;
        let about = About { chooses_commit_ts, ..locking(&request.mutations) };
        let call = self.call("prewrite", &request.context);
        self.command(call, about, request, |command, request| command.prewrite(request)).await
    }

    pub(super) async fn flush(self, request: FlushRequest) -> Result<FlushResponse, Status> {
        let call = self.call("flush", &request.context);
        let about = locking(&request.mutations);
        self.command(call, about, request, |command, request| command.flush(request)).await
    }

    pub(super) async fn commit(self, request: CommitRequest) -> Result<CommitResponse, Status> {
        let call = self.call("commit", &request.context);
        let about = touching(&request.keys);
        self.command(call, about, request, |command, request| command.commit(request)).await
    }

    pub(super) async fn roll_back(
        self,
        request: BatchRollbackRequest,
    ) -> Result<BatchRollbackResponse, Status> {
        let call = self.call("rollback", &request.context);
        let about = touching(&request.keys);
        self.command(call, about, request, |command, request| command.roll_back(request)).await
    }

    pub(super) async fn resolve(
        self,
        request: ResolveLockRequest,
    ) -> Result<ResolveLockResponse, Status> {
        let about = About { piecemeal: request.keys.is_empty(), ..touching(&request.keys) };
        let call = self.call("resolve_lock", &request.context);
        self.command(call, about, request, |command, request| command.resolve(request)).await
    }

    pub(super) async fn heartbeat(
        self,
        request: TxnHeartBeatRequest,
    ) -> Result<TxnHeartBeatResponse, Status> {
        let about = About { keys: vec![request.primary_lock.clone()], ..About::default() };
        let call = self.call("txn_heart_beat", &request.context);
        self.command(call, about, request, |command, request| command.heartbeat(request)).await
    }

    pub(super) async fn check_status(
        self,
        request: CheckTxnStatusRequest,
    ) -> Result<CheckTxnStatusResponse, Status> {
        if request.lock_ts == 0 {
            let what = format!("store {} was asked to settle a transaction at ts 0", self.store);
            self.world.lock().seen.violation(what);
        }
        let reads_at = vec![request.lock_ts, request.caller_start_ts, request.current_ts];
        let about = About { keys: vec![request.primary_key.clone()], reads_at, ..About::default() };
        let call = self.call("check_txn_status", &request.context);
        self.command(call, about, request, |command, request| command.check_status(request)).await
    }

    pub(super) async fn check_secondaries(
        self,
        request: CheckSecondaryLocksRequest,
    ) -> Result<CheckSecondaryLocksResponse, Status> {
        let about = About { reads_at: vec![request.start_version], ..touching(&request.keys) };
        let call = self.call("check_secondary_locks", &request.context);
        self.command(call, about, request, |command, request| command.check_secondaries(request))
            .await
    }

    pub(super) async fn lock(
        self,
        request: PessimisticLockRequest,
    ) -> Result<PessimisticLockResponse, Status> {
        let reads = request.return_values || request.check_existence;
        let reads_at = reads.then_some(request.for_update_ts).into_iter().collect();
        let about = About { reads_at, ..locking(&request.mutations) };
        let call = self.call("acquire_pessimistic_lock", &request.context);
        let waits = request.wait_timeout >= 0;
        let response =
            self.command(call, about, request, |command, request| command.lock(request)).await?;
        if waits && response.errors.iter().any(|error| error.locked.is_some()) {
            tokio::time::sleep(LOCK_WAIT).await;
        }
        Ok(response)
    }

    pub(super) async fn unlock(
        self,
        request: PessimisticRollbackRequest,
    ) -> Result<PessimisticRollbackResponse, Status> {
        let about = About { piecemeal: request.keys.is_empty(), ..touching(&request.keys) };
        let call = self.call("pessimistic_rollback", &request.context);
        self.command(call, about, request, |command, request| command.unlock(request)).await
    }

    fn call(&self, command: &'static str, context: &Option<Context>) -> Call {
        Call::new(self.store, command, context.clone(), String::new())
    }

    fn read<Q, A: Reply>(
        &self,
        command: &'static str,
        context: &Option<Context>,
        request: &Q,
        read: fn(&mut World, &Call, &Q) -> Result<A, Failure>,
    ) -> Result<A, Status> {
        A::of(read(&mut self.world.lock(), &self.call(command, context), request))
    }

    async fn command<Q: Send + Sync + 'static, A: Reply + Send + 'static>(
        self,
        call: Call,
        about: About,
        request: Q,
        run: fn(&mut Command<'_>, &Q) -> Answer<A>,
    ) -> Result<A, Status> {
        A::of(TxnWrite { call, request, run, about }.run(self.world).await)
    }
}

fn touching(keys: &[Bytes]) -> About {
    About { keys: keys.to_vec(), ..About::default() }
}

fn locking(mutations: &[Mutation]) -> About {
    About {
        keys: mutations.iter().map(|mutation| mutation.key.clone()).collect(),
        value_bytes: mutations.iter().map(|mutation| mutation.value.len()).sum(),
        takes_locks: true,
        ..About::default()
    }
}

/// For older clients, the error of a whole read is also its only pair.
fn with_error(mut pairs: Vec<KvPair>, error: Option<&KeyError>) -> Vec<KvPair> {
    let error = error.cloned().map(Box::new);
    pairs.extend(error.map(|error| KvPair { error: Some(error), ..Default::default() }));
    pairs
}
