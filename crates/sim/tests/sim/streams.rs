//! How streams end, and what a slow or vanished reader does to the others.

use spanfeed_proto::cdcpb::{self, event};
use spanfeed_sim::{DEFAULT, StreamEnd, Version};
use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};
use tonic::Code;

use crate::client::*;

#[tokio::test]
async fn half_closing_drops_the_subscriptions_and_ends_the_stream() {
    for (version, code) in [(Version::V6_5, Code::Ok), (Version::V8_1, Code::Cancelled)] {
        let cluster = start(|config| config.version = version).await;
        let mut feed = Route::of(&cluster, "a").await.live_feed().await;
        assert_eq!((cluster.stats().streams, cluster.stats().subscriptions), (1, 1));
        feed.stream.half_close();
        assert_eq!(feed.news().await, Item::End(code));
        assert_eq!(
            (cluster.stats().streams, cluster.stats().subscriptions, cluster.stats().streams_reset),
            (0, 0, 0)
        );
    }
}

#[tokio::test]
async fn a_store_ends_a_stream_with_an_error_with_ok_late_or_not_at_all() {
    let cluster = start(|_| ()).await;
    let route = Route::of(&cluster, "a").await;
    for (end, code) in [
        (StreamEnd::Error, Code::Unavailable),
        (StreamEnd::Ok, Code::Ok),
        (StreamEnd::Late(QUIET), Code::Unavailable),
    ] {
        let mut feed = route.live_feed().await;
        let began = tokio::time::Instant::now();
        cluster.end_streams(route.store, end);
        assert_eq!(feed.news().await, Item::End(code));
        assert!(end != StreamEnd::Late(QUIET) || began.elapsed() >= QUIET);
    }
    let mut feed = route.live_feed().await;
    cluster.end_streams(route.store, StreamEnd::Silent);
    feed.send(route.subscribe.clone());
    cluster.put(DEFAULT, "a", "1");
    feed.falls_silent().await;
}

#[tokio::test]
async fn on_8_1_a_broken_stream_ends_the_region_for_everyone_at_the_next_row() {
    for version in [Version::V8_1, Version::V8_5] {
        let cluster = start(|config| config.version = version).await;
        let route = Route::of(&cluster, "a").await;
        let mut bystander = route.live_feed().await;
        let (listener, store) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), route.addr);
        let relayed = Route { addr: listener.local_addr().unwrap(), ..route };
        let relay = tokio::spawn(async move {
            copy_bidirectional(
                &mut listener.accept().await?.0,
                &mut TcpStream::connect(store).await?,
            )
            .await
        });
        let _broken = relayed.live_feed().await;
        relay.abort();
        until("the store notices", async || cluster.stats().streams_reset == 1).await;
        assert_eq!(cluster.stats().subscriptions, if version == Version::V8_1 { 2 } else { 1 });
        bystander.resolved().await;
        bystander.resolved().await;

        cluster.put(DEFAULT, "a", "1");
        assert_eq!(show(&bystander.rows().await), "a=1");
        match version {
            Version::V8_1 => assert!(bystander.error().await.region_not_found.is_some()),
            _ => drop(bystander.resolved().await),
        }
    }
}

#[tokio::test]
async fn a_slow_reader_fills_the_quota_of_the_whole_store_and_misses_no_row_before_the_error() {
    for version in [Version::V8_1, Version::V8_5] {
        let cluster = start(|config| {
            (config.version, config.stores, config.live_quota_bytes) = (version, 1, 1 << 20);
            config.split_keys = vec!["m".into()];
        })
        .await;
        let mut slow = Route::of(&cluster, "a").await.live_feed().await;
        let mut bystander = Route::of(&cluster, "z").await.live_feed().await;
        let mut written = 0;
        while cluster.stats().quota_overflows == 0 {
            cluster.put(DEFAULT, "a", [0; 50_000]);
            written += 1;
            tokio::task::yield_now().await;
        }
        cluster.put(DEFAULT, "z", vec![0; 900_000]);
        let error = bystander.error().await;
        assert_eq!(
            (error.congested.is_some(), error.region_not_found.is_some()),
            (version == Version::V8_5, version == Version::V8_1)
        );

        let mut read = 0;
        while let Item::Event(cdcpb::Event { event: Some(event::Event::Entries(_)), .. }) =
            slow.news().await
        {
            read += 1;
        }
        assert_eq!(read, written - 1);
        let mut again = Route::of(&cluster, "z").await.live_feed().await;
        cluster.put(DEFAULT, "z", vec![0; 900_000]);
        assert_eq!(again.rows().await.len(), 1);
    }
}

#[tokio::test]
async fn resolved_timestamps_are_dropped_when_they_do_not_fit_but_errors_are_not() {
    let cluster = start(|config| config.live_quota_bytes = 1).await;
    let route = Route::of(&cluster, "a").await;
    let mut feed = route.live_feed().await;
    assert!(tokio::time::timeout(QUIET, feed.item()).await.is_err());
    cluster.fail_subscriptions(route.id);
    assert!(feed.error().await.region_not_found.is_some());
}

#[tokio::test]
async fn a_live_event_is_never_cut() {
    let cluster = start(|_| ()).await;
    let mut feed = Route::of(&cluster, "a").await.live_feed().await;
    cluster.batch_put(DEFAULT, ["a", "b", "c"].map(|key| (key, vec![0; 3 << 20])));
    assert_eq!(feed.rows().await.iter().map(|row| row.value.len()).sum::<usize>(), 9 << 20);
}
