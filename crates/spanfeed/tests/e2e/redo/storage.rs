//! Each kind of storage, and calls to it that go wrong.

use std::collections::{BTreeMap, BTreeSet};

use spanfeed_testkit::free_addr;
use spanfeed_testkit::storage::{ACCESS_KEY, Fault, Minio, Proxy, SECRET_KEY, StandIn};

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
async fn azure_takes_parts_with_their_tier_and_scope_although_the_last_reply_is_lost() {
    let (source, service) = tokio::join!(Cluster::simulated(quick()), StandIn::start());
    let storage = service.azure_uri("log") + "&access-tier=Cool&encryption-scope=ours";
    let log = Log::at(&storage, "compression = 'none'");
    source.client().put_all(workload::pairs(1, LARGE.0, LARGE.1)).await;
    boundary(&source).await;
    copy(&log, &source).await;
    for request in ["", "block ", "blocklist "] {
        assert!(service.has_seen(&format!("{request}x-ms-encryption-scope: ours")), "{request}");
    }
    assert!(service.has_seen("blocklist x-ms-access-tier: Cool"));
    log.assert_restores(&Contents::read(source.client()).await).await;
}

#[tokio::test]
async fn s3_takes_credentials_from_the_environment_a_profile_or_a_role() {
    let (source, minio) = tokio::join!(Cluster::simulated(quick()), Minio::start());
    let log = Log::at(&minio.uri("log"), "");
    source.client().put("a", "1").await;
    log.archive(&source)
        .run(&["--target-ts", &source.now().await.to_string()])
        .await
        .assert_code(0);
    let profile = log.dir.path().join("credentials");
    let keys = format!("aws_access_key_id = {ACCESS_KEY}\r\naws_secret_access_key={SECRET_KEY}");
    std::fs::write(&profile, format!("[default]\r\naws_access_key_id = no\r\n[backup]\r\n{keys}"))
        .unwrap();

    let bare = format!("s3://bucket/log?endpoint={}", minio.endpoint);
    let verify = async |storage: &str, variables: &[(&str, &str)]| {
        let mut command = Command::new(BINARY);
        command
            .args(["redo", "verify", "--storage", storage])
            .env_clear()
            .envs(variables.iter().copied());
        // Should all else fail, the client must not ask this machine's own metadata service.
        run(command.env("AWS_METADATA_ENDPOINT", format!("http://{}", free_addr()))).await
    };
    verify(&bare, &[("AWS_ACCESS_KEY_ID", ACCESS_KEY), ("AWS_SECRET_ACCESS_KEY", SECRET_KEY)])
        .await
        .assert_code(0);
    let file = profile.to_str().unwrap();
    verify(&bare, &[("AWS_SHARED_CREDENTIALS_FILE", file), ("AWS_PROFILE", "backup")])
        .await
        .assert_code(0);
    let role = format!("{}&role-arn=arn:aws:iam::1:role/backup", log.storage);
    verify(&role, &[]).await.assert_code(0);
    let wrong = verify(&log.storage.replace(SECRET_KEY, "wrong-secret"), &[]).await;
    assert!(!wrong.assert_refused(&["s3://bucket/log", "403"]).stderr.contains("wrong-secret"));
}

#[tokio::test]
async fn gcs_and_azure_hold_a_log_and_a_server_that_ignores_conditions_is_refused() {
    let (source, service) = tokio::join!(Cluster::simulated(quick()), StandIn::start());
    source.client().put_all(workload::pairs(1, 20, 100)).await;
    let expected = Contents::read(source.client()).await;
    for storage in [
        service.gcs_uri("google") + "&storage-class=NEARLINE&predefined-acl=bucketOwnerRead",
        service.azure_uri("microsoft") + "&access-tier=Cool",
    ] {
        let log = Log::at(&storage, "");
        copy(&log, &source).await;
        log.assert_restores(&expected).await;
    }
    for header in [
        "x-goog-storage-class: NEARLINE",
        "x-goog-acl: bucket-owner-read",
        "x-ms-access-tier: Cool",
        "authorization: SharedKey tester:",
    ] {
        assert!(service.has_seen(header), "{header}");
    }
    assert!(service.names().iter().all(|name| !name.contains("probe")));
    service.ignore_conditions();
    let log = Log::at(&service.gcs_uri("careless"), "");
    log.archive(&source).run(&[]).await.assert_refused(&["conditional writes"]);
}
