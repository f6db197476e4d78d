//! Starting and stopping, dead and frozen stores, TLS, and etcd.

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use spanfeed_proto::pdpb::GetMembersResponse;
use spanfeed_sim::{ApiVersion, Cluster, Config, DEFAULT, Tls, Version};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;
use tonic::Code;
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint, Identity};

use crate::client::*;

#[tokio::test]
async fn clusters_with_one_seed_have_different_ids_and_stop_when_dropped() {
    let (first, second) = (start(|_| ()).await, start(|_| ()).await);
    assert_ne!(first.cluster_id(), second.cluster_id());
    let mut feed = Route::of(&first, "a").await.live_feed().await;
    let addr = first.pd_addrs()[0];
    drop(first);
    assert!(matches!(feed.news().await, Item::End(code) if code != Code::Ok));
    until("the port is closed", async || TcpStream::connect(addr).await.is_err()).await;
}

#[tokio::test]
async fn a_bad_configuration_is_refused_with_its_cause() {
    let running = start(|_| ()).await;
    let tls = Some(Tls { ca: vec![], cert: vec![], key: b"secret".into() });
    let cases = [
        (Config { stores: 0, ..Config::default() }, "from 1 to 64 stores"),
        (Config { keyspaces: vec![DEFAULT.into()], ..Config::default() }, "already taken"),
        (
            Config {
                keyspaces: vec!["a".into()],
                api_version: ApiVersion::V1,
                ..Config::default()
            },
            "need API V2",
        ),
        (Config { addr: running.pd_addrs()[0], ..Config::default() }, "cannot listen on"),
        (Config { etcd: Some("ftp://127.0.0.1:1".into()), ..Config::default() }, "etcd URL"),
        (Config { tls, ..Config::default() }, "bad TLS key"),
    ];
    for (config, cause) in cases {
        let error = Cluster::start(config).await.err().unwrap().to_string();
        assert!(error.contains(cause), "{error}");
    }
    assert_eq!(
        ["8.1", "v6.5.12", "9.0", "8"].map(|text| text.parse().ok()),
        [Some(Version::V8_1), Some(Version::V6_5), None, None]
    );
}

#[tokio::test]
async fn a_dead_store_breaks_its_streams_and_loses_its_regions() {
    let cluster = start(|_| ()).await;
    let old = Route::of(&cluster, "a").await;
    let mut feed = old.live_feed().await;
    cluster.kill_store(old.store);
    assert!(matches!(feed.news().await, Item::End(code) if code != Code::Ok));
    until("connections are refused", async || TcpStream::connect(old.addr).await.is_err()).await;
    until("another store leads", async || cluster.region_of(DEFAULT, "a").leader != old.store)
        .await;
    let new = Route::of(&cluster, "a").await;
    until("it takes writes", async || new.put("a", "1").await.unwrap().region_error.is_none())
        .await;

    cluster.restart_store(old.store);
    until("the store is back", async || old.put("a", "2").await.is_ok()).await;
    let refused = old.put("a", "2").await.unwrap().region_error.unwrap();
    assert_eq!(refused.not_leader.unwrap().leader.unwrap().store_id, new.store);
}

#[tokio::test]
async fn a_frozen_store_says_nothing_until_it_thaws() {
    let cluster = start(|_| ()).await;
    let route = Route::of(&cluster, "a").await;
    let mut feed = route.live_feed().await;
    cluster.freeze_store(route.store);
    until("another store leads", async || cluster.region_of(DEFAULT, "a").leader != route.store)
        .await;
    feed.falls_silent().await;
    assert!(timeout(QUIET, route.put("a", "1")).await.is_err());
    cluster.thaw_store(route.store);
    assert!(feed.error().await.not_leader.is_some());
}

#[tokio::test]
async fn an_old_connection_can_outlive_a_restart() {
    let cluster = start(|_| ()).await;
    let route = Route::of(&cluster, "a").await;
    let mut old = route.live_feed().await;
    cluster.restart_store_lingering(route.store, TIMEOUT * 10);
    let mut new = route.live_feed().await;
    cluster.put(DEFAULT, "a", "1");
    assert_eq!(show(&new.rows().await), "a=1");
    old.falls_silent().await;
    cluster.restart_store_lingering(route.store, QUIET);
    assert!(matches!(new.news().await, Item::End(code) if code != Code::Ok));
}

#[tokio::test]
async fn tls_demands_a_client_certificate() {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let cert =
        CertificateParams::new(["127.0.0.1".into()]).unwrap().signed_by(&key, &authority).unwrap();
    let tls = Tls {
        ca: authority.pem().into(),
        cert: cert.pem().into(),
        key: key.serialize_pem().into(),
    };
    let cluster = start(|config| config.tls = Some(tls.clone())).await;

    let url = format!("https://{}", cluster.pd_addrs()[0]);
    let members = async |tls| {
        let channel =
            Endpoint::from_shared(url.clone()).unwrap().tls_config(tls).unwrap().connect_lazy();
        call_on::<GetMembersResponse>(channel, "/pdpb.PD/GetMembers", ()).await
    };
    let anonymous = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(&tls.ca));
    let known = anonymous.clone().identity(Identity::from_pem(&tls.cert, &tls.key));
    assert_eq!(members(known).await.unwrap().leader.unwrap().client_urls, [url.as_str()]);
    assert!(members(anonymous).await.is_err());
    assert!(call::<()>(cluster.store_addr(1), "/grpc.health.v1.Health/Check", ()).await.is_err());
}

#[tokio::test]
async fn etcd_calls_are_forwarded_from_any_member() {
    // It answers a call with the call's own message, and then with a status of its own.
    let echo = axum::routing::post(|body: axum::body::Bytes| async {
        let message = axum::body::Body::from(body);
        ([("content-type", "application/grpc")], message)
    });
    let absent = axum::routing::post(|| async {
        tonic::Status::not_found("no such lease").into_http::<axum::body::Body>()
    });
    let etcd = axum::Router::new()
        .route("/etcdserverpb.KV/Range", echo)
        .route("/etcdserverpb.Lease/LeaseRevoke", absent);
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, etcd).into_future());

    let cluster = start(|config| config.etcd = Some(url)).await;
    let member = cluster.pd_addrs()[1];
    let mut range = Duplex::<String, String>::open(member, "/etcdserverpb.KV/Range", None);
    range.send("key".into());
    range.half_close();
    assert_eq!(range.next().await.unwrap().unwrap(), "key");
    assert_eq!(
        call::<()>(member, "/etcdserverpb.Lease/LeaseRevoke", ()).await.unwrap_err().message(),
        "no such lease"
    );
    let without = start(|_| ()).await;
    assert_eq!(
        call::<()>(without.pd_addrs()[0], "/etcdserverpb.KV/Range", ()).await.unwrap_err().code(),
        Code::Unimplemented
    );
}
