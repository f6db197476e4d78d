//! Crashes at chosen moments. After each, the log alone must bring the target to a state of the source.

use futures::future::join_all;
use spanfeed_testkit::sim::{self, DEFAULT, Refusal};
use spanfeed_testkit::storage::{Fault, Minio, Proxy};
use spanfeed_testkit::{Nodes, Placed};

use super::*;

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
enum Moment {
    BeforeFile,
    AfterFile,
    BeforeManifest,
    AfterManifest,
    BeforeSink,
    AfterSink,
}

/// Lets nothing through after the moment, so that the feed stays there until it is killed.
fn stop_storage_at(moment: Moment, proxy: &Proxy) {
    let (last, fault) = match moment {
        Moment::BeforeFile => (".log", Fault::Fail),
        Moment::AfterFile => (".log", Fault::LoseReply),
        Moment::BeforeManifest => ("manifest", Fault::Fail),
        Moment::AfterManifest => ("manifest", Fault::LoseReply),
        Moment::BeforeSink | Moment::AfterSink => return,
    };
    let (mut has_file, mut is_stopped) = (false, false);
    proxy.set(move |request| {
        if is_stopped {
            return Some(Fault::Fail);
        }
        let stores = |ending| request.starts_with("PUT") && request.ends_with(ending);
        has_file |= stores(".log");
        is_stopped = has_file && stores(last);
        is_stopped.then_some(fault)
    });
}

async fn crash_at(moment: Moment, minio: &Minio) {
    let (source, target) = tokio::join!(Cluster::simulated(quick()), Cluster::simulated(quick()));
    let (proxy, folder) = (Proxy::start(minio).await, format!("{moment:?}"));
    let (log, sim) = (Log::at(&proxy.uri(&folder), ""), source.sim());
    let feed = started(log.feed(&source, &uri(&target))).await;
    feed.catch_up(&source).await;
    put_each(source.client(), "a=1 b=1").await;
    wait_for_listing(target.client(), "a=1 b=1").await;
    // Until then, a change of the manifest may be one that only tidies it.
    until("the first file to go", || async {
        proxy.requests().iter().any(|(it, _)| it.starts_with("DELETE") && it.ends_with(".log"))
    })
    .await;

    stop_storage_at(moment, &proxy);
    target.sim().refuse_writes((moment == Moment::BeforeSink).then_some(Refusal::ServerIsBusy));
    let asked = target.sim().stats().write_requests;
    let written =
        [sim.put(DEFAULT, "a", "2"), sim.delete(DEFAULT, "b"), sim.put(DEFAULT, "c", "2")];
    until(&format!("{moment:?}"), || async {
        match moment {
            Moment::BeforeSink => target.sim().stats().write_requests > asked,
            Moment::AfterSink => target.client().get("c").await.is_some(),
            // The second shows that the first is over.
            _ => proxy.requests().iter().filter(|(_, fault)| fault.is_some()).count() > 1,
        }
    })
    .await;
    feed.kill();
    let held = listing(target.client()).await;
    assert_eq!(held == "a=1 b=1", moment < Moment::AfterSink, "{moment:?}: {held}");

    proxy.set(|_| None);
    target.sim().refuse_writes(None);
    assert!(log.redo(&["verify"]).await.assert_code(0).stdout.starts_with("sound"), "{moment:?}");
    let (_, ts) = log.apply(&target, &[]).await;
    let recovered = written.iter().filter(|&&written| written <= ts).count();
    assert_eq!(recovered > 0, moment >= Moment::AfterManifest, "{moment:?}");
    let states = ["a=1 b=1", "a=2 b=1", "a=2", "a=2 c=2"];
    assert_eq!(listing(target.client()).await, states[recovered], "{moment:?}");
}

#[tokio::test]
async fn hazard_kill_9_before_and_after_the_file_the_manifest_and_the_sink() {
    use Moment::*;
    let minio = Minio::start().await;
    let moments = [BeforeFile, AfterFile, BeforeManifest, AfterManifest, BeforeSink, AfterSink];
    join_all(moments.map(|moment| crash_at(moment, &minio))).await;
}

#[tokio::test]
async fn hazard_the_log_waits_for_a_restarted_span_that_has_flushed_nothing() {
    let source = sim::Config { split_keys: vec![b"m".into()], ..quick() };
    let (nodes, target) =
        tokio::join!(Nodes::simulated(BINARY, source), Cluster::simulated(quick()));
    let mut nodes = nodes.config("capture-session-ttl = 600\n[scheduler]\nsplit-regions = 2");
    let log = Log::local("");
    nodes.start(2).await;
    nodes.create("feed", &uri(&target), &[&log.flag()]).await;
    nodes.wait_for_spans("feed", "spread", |spans| spans.len() == 2).await;
    put_each(nodes.source.client(), "a=1 z=1").await;
    nodes.catch_up("feed").await;

    let (sim, silent) = (nodes.source.sim(), nodes.spans("feed").await.remove(1));
    sim.pause_scans(true);
    nodes.move_span("feed", silent.id, &nodes[silent.node].id().await).await;
    let restarted = |spans: &[Placed]| matches!(spans, [_, new] if new.id > silent.id);
    nodes.wait_for_spans("feed", "start a span again", restarted).await;
    let (unlogged, before) = (sim.put(DEFAULT, "z", "2"), ts_in(&log.meta().await["resolved"]));
    let stored_bytes = || nodes.metric("spanfeed_redo_stored_bytes_total", &[]);
    let stored = stored_bytes().await;
    sim.put(DEFAULT, "a", "2");
    until("the other span's file", || async { stored_bytes().await > stored }).await;
    let flushes = || nodes.metric("spanfeed_redo_flush_seconds_count", &[]);
    let flushed = flushes().await;
    until("its manifest", || async { flushes().await > flushed }).await;
    (0..2).for_each(|node| nodes[node].kill());

    assert!((before..unlogged).contains(&ts_in(&log.meta().await["resolved"])));
    assert!(log.apply(&target, &[]).await.1 < unlogged);
    assert_eq!(listing(target.client()).await, "a=1 z=1");
}
