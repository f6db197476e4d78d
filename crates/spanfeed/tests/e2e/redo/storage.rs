//! Each kind of storage, and calls to it that go wrong.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use spanfeed_testkit::storage::{Azurite, FakeGcs, Fault, Minio, Mock, Proxy, Reply, SECRET_KEY};
use spanfeed_testkit::{Nodes, sim};

use super::*;

/// Enough for a file in two parts.
const LARGE: (usize, usize) = (100, 100_000);

/// A request without the names and ids in it, such as `PUT log`.
fn kind(request: &str) -> String {
    let (method, rest) = request.split_once(' ').unwrap();
    let (path, query) = rest.split_once('?').unwrap_or((rest, ""));
    let step = ["list-type", "partNumber", "uploadId", "uploads"]
        .into_iter()
        .find(|it| query.contains(it));
    format!("{method} {}", step.unwrap_or(path.rsplit(['.', '/']).next().unwrap()))
}

/// A target ts that is chosen beforehand could lie below the copy's start, where a log has no cut.
async fn copy(log: &Log, source: &Cluster) -> Exit {
    let feed = started(log.archive(source)).await;
    feed.catch_up(source).await;
    feed.stop().await
}

/// Spoils the first request of each kind and every other one after it, each time in another way.
fn spoil(proxy: &Proxy) {
    let mut counts = BTreeMap::<_, usize>::new();
    proxy.set(move |request| {
        let count = counts.entry(kind(request)).or_default();
        *count += 1;
        (*count % 2 == 1 && !request.contains("probe"))
            .then(|| Fault::ALL[*count / 2 % Fault::ALL.len()])
    });
}

#[tokio::test]
#[ignore = "slow; run scripts/test-slow"]
async fn failing_slow_repeated_late_and_lost_reply_calls_at_every_step_lose_nothing() {
    let (source, minio) = tokio::join!(Cluster::simulated(quick()), Minio::start());
    let proxy = Proxy::start(&minio).await;
    let log =
        Log::at(&proxy.uri("log"), "retention = '2s'\ncompression = 'none'\nflush-concurrency = 2");
    source.client().put_all(workload::pairs(1, LARGE.0, LARGE.1)).await;
    boundary(&source).await;
    spoil(&proxy);
    let (feed, writes) = (started(log.archive(&source)).await, Workload::start(source.client(), 1));
    let every_way = ["PUT manifest", "PUT log", "PUT base", "GET log", "DELETE log"];
    let once = [
        "GET manifest",
        "GET list-type",
        "PUT index",
        "POST uploads",
        "PUT partNumber",
        "POST uploadId",
    ];
    eventually("each step to be spoiled", || async {
        let spoiled =
            proxy.requests().into_iter().filter_map(|(it, fault)| Some((kind(&it), fault?)));
        let spoiled = BTreeSet::from_iter(spoiled);
        let ways = |step: &&str| spoiled.iter().filter(|(kind, _)| kind == step).count();
        let lacking = every_way.into_iter().filter(|step| ways(step) < Fault::ALL.len());
        let lacking =
            Vec::from_iter(lacking.chain(once.into_iter().filter(|step| ways(step) == 0)));
        if lacking.is_empty() { Ok(()) } else { Err(lacking) }
    })
    .await;
    writes.stop().await;
    feed.catch_up(&source).await;
    assert!(!feed.stop().await.stderr.contains(SECRET_KEY));
    log.assert_restores(&Contents::read(source.client()).await).await;
}

#[tokio::test]
async fn an_upload_that_a_crash_left_unfinished_is_aborted() {
    let (source, minio) = tokio::join!(Cluster::simulated(quick()), Minio::start());
    let proxy = Proxy::start(&minio).await;
    let log = Log::at(&proxy.uri("log"), "compression = 'none'");
    source.client().put_all(workload::pairs(1, LARGE.0, LARGE.1)).await;
    boundary(&source).await;
    proxy.set(|request| request.contains("partNumber=2").then_some(Fault::Fail));
    let mut feed = started(log.archive(&source)).await;
    until("a part to fail", || async { proxy.requests().iter().any(|(_, fault)| fault.is_some()) })
        .await;
    feed.kill();
    assert_eq!(minio.unfinished_uploads(), 1);

    proxy.set(|_| None);
    feed.start().await;
    feed.catch_up(&source).await;
    until("the upload to be aborted", || async { minio.unfinished_uploads() == 0 }).await;
    feed.stop().await;
    log.assert_restores(&Contents::read(source.client()).await).await;
}

#[tokio::test]
async fn an_upload_with_an_acl_starts_again_if_it_can_never_be_completed() {
    let (source, minio) = tokio::join!(Cluster::simulated(quick()), Minio::start());
    let proxy = Proxy::start(&minio).await;
    let log = Log::at(&(proxy.uri("log") + "&acl=private"), "compression = 'none'");
    source.client().put_all(workload::pairs(1, LARGE.0, LARGE.1)).await;
    boundary(&source).await;
    let mut doomed = None;
    proxy.set(move |request| {
        let is_doomed = kind(request) == "POST uploadId"
            && *doomed.get_or_insert(request.to_owned()) == request;
        is_doomed.then_some(Fault::Fail)
    });
    assert!(copy(&log, &source).await.stderr.contains("starting again"));
    assert_eq!(minio.unfinished_uploads(), 0);
    log.assert_restores(&Contents::read(source.client()).await).await;
}

#[tokio::test]
async fn azure_holds_a_log_and_takes_parts_with_their_tier_and_scope_although_a_reply_is_lost() {
    let (source, azurite) = tokio::join!(Cluster::simulated(quick()), Azurite::start());
    let proxy = Proxy::before(&azurite.endpoint).await;
    proxy.set(|request| request.contains("comp=blocklist").then_some(Fault::LoseReply));
    let storage = Azurite::uri(&proxy.endpoint, "log") + "&access-tier=Cool&encryption-scope=ours";
    let mut log = Log::at(&storage, "compression = 'none'");
    source.client().put_all(workload::pairs(1, LARGE.0, LARGE.1)).await;
    boundary(&source).await;
    copy(&log, &source).await;
    for request in ["/manifest", "blockid=", "comp=blocklist"] {
        assert!(proxy.has_seen(&["PUT ", request, "x-ms-encryption-scope: ours"]), "{request}");
    }
    let listing = azurite.listing().await;
    let files: Vec<_> = listing.split("<Blob>").filter(|blob| blob.contains(".log<")).collect();
    assert!(!files.is_empty(), "{listing}");
    assert!(files.iter().all(|blob| blob.contains("<AccessTier>Cool<")), "{listing}");
    assert!(!listing.contains("probe") && !listing.contains(".upload"), "{listing}");

    log.storage = Azurite::sas_uri(&azurite.endpoint, "log");
    log.assert_restores(&Contents::read(source.client()).await).await;
    log.storage = storage.replace("account-key=", "account-key=AAAA");
    log.redo(&["meta"]).await.assert_refused(&["azure://bucket/log", "403"]);
}

#[tokio::test]
async fn gcs_holds_a_log_and_a_server_that_ignores_conditions_is_refused() {
    let (source, service) = tokio::join!(Cluster::simulated(quick()), FakeGcs::start());
    source.client().put_all(workload::pairs(1, 20, 100)).await;
    let storage = service.gcs_uri("log") + "&storage-class=NEARLINE&predefined-acl=bucketOwnerRead";
    let log = Log::at(&storage, "");
    copy(&log, &source).await;
    log.assert_restores(&Contents::read(source.client()).await).await;
    for header in ["x-goog-storage-class: NEARLINE", "x-goog-acl: bucket-owner-read"] {
        assert!(service.has_seen(header), "{header}");
    }
    assert!(service.names().iter().all(|name| !name.contains("probe")));
    service.ignore_conditions();
    let log = Log::at(&service.gcs_uri("careless"), "");
    log.archive(&source).run(&[]).await.assert_refused(&["conditional writes"]);
}

#[tokio::test]
async fn three_spans_keep_to_gcss_one_write_a_second_and_each_gets_its_turn() {
    let source = sim::Config { split_keys: vec![b"h".into(), b"p".into()], ..quick() };
    let (nodes, service) = tokio::join!(Nodes::simulated(BINARY, source), FakeGcs::start());
    let mut nodes = nodes.config("[scheduler]\nsplit-regions = 2");
    let log = Log::at(&service.gcs_uri("log"), "");
    nodes.start(3).await;
    nodes.create("feed", "blackhole://", &[&log.flag()]).await;
    nodes.wait_for_spans("feed", "spread", |spans| spans.len() >= 3).await;
    put_each(nodes.source.client(), "a=1 k=1 z=1").await;
    nodes.catch_up("feed").await;
    let shortest = service.rewrite_gaps().into_iter().min().unwrap();
    assert!(shortest >= Duration::from_secs(1), "{shortest:?}");
    assert_eq!(
        json_lines(&log.redo(&["dump"]).await.stdout).iter().filter(|it| it["op"] == "put").count(),
        3
    );
}

#[tokio::test]
async fn a_conflict_that_lasts_stops_the_feed_with_the_services_reason() {
    let (source, service) = tokio::join!(Cluster::simulated(quick()), FakeGcs::start());
    let log = Log::at(&service.gcs_uri("log"), "");
    let feed = started(log.archive(&source)).await;
    feed.catch_up(&source).await;
    service.lock_manifests();
    feed.process().exit().await.assert_refused(&["/manifest", "409", "the object is locked"]);
}

#[tokio::test]
async fn an_at_sign_in_a_folder_does_not_change_the_bucket() {
    let (source, minio) = tokio::join!(Cluster::simulated(quick()), Minio::start());
    source.client().put("a", "1").await;
    // The part after the sign is also a bucket's name.
    let log = Log::at(&minio.uri("team@bucket/log"), "");
    let archive = Feed::new(BINARY, &source, &format!("redo://{}", minio.uri("team@bucket/own")));
    let archive = started(archive).await;
    copy(&log, &source).await;
    archive.catch_up(&source).await;
    let stderr = archive.stop().await.stderr;
    assert!(stderr.contains("s3://bucket/team@bucket/own/"), "{stderr}");

    let id = archive.saved()["feed"]["id"].as_str().unwrap().to_owned();
    assert_eq!(minio.objects(&format!("team@bucket/own/{id}")), ["manifest"]);
    log.assert_restores(&Contents::read(source.client()).await).await;
    let elsewhere = Log::at(&minio.uri("log"), "");
    elsewhere.redo(&["meta"]).await.assert_refused(&["holds no redo log"]);
}

#[tokio::test]
async fn an_unknown_or_doubled_parameter_is_refused_before_any_request_and_brs_are_taken() {
    let service = Mock::start(|_| Reply::new(200, "<ListBucketResult/>")).await;
    let keys = "access_key=a&secret_access_key=hunter2";
    let storage = format!("s3://bucket/log?endpoint={}&{keys}", service.endpoint);
    let meta = async |storage: String| Log::at(&storage, "").redo(&["meta"]).await;
    for (storage, words) in [
        (format!("{storage}&storage-clas=GLACIER"), "did you mean storage-class?"),
        (format!("{storage}&region=a&region=b"), "region is given twice"),
        (format!("{storage}&secret-access-key=hunter3"), "secret-access-key is given twice"),
        (storage.replace("s3://", "s3://me:hunter/2@"), "takes no login"),
    ] {
        assert!(!meta(storage).await.assert_refused(&[words]).stderr.contains("hunter"));
    }
    assert_eq!(service.requests(), [""; 0]);
    let brs = "force_path_style=true&use_accelerate_endpoint=false&object-lock-enabled=false";
    meta(format!("{storage}&{brs}")).await.assert_refused(&["holds no redo log"]);
}
