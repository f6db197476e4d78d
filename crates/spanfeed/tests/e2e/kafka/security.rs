//! TLS and SASL.

use futures::future::join_all;
use spanfeed_testkit::kafka::{PASSWORD, Proxy, TokenServer, USER};
use spanfeed_testkit::{Certs, Workload, until};

use super::*;

fn login(mechanism: &str, password: &str) -> String {
    format!("sasl-mechanism={mechanism}&sasl-user={USER}&sasl-password={password}")
}

fn oauth(server: &TokenServer, secret: &str) -> String {
    let (secret, url) = (base64_simd::STANDARD.encode_to_string(secret), &server.url);
    format!(
        "sasl-mechanism=oauthbearer&sasl-oauth-client-id={USER}&sasl-oauth-client-secret={secret}&sasl-oauth-token-url={url}"
    )
}

#[tokio::test]
async fn feeds_and_consumers_work_over_tls_plain_and_scram() {
    let (broker, source) = tokio::join!(Broker::shared(), small_source());
    let Certs { ca, cert, key, .. } = &broker.certs;
    let check = async |(addr, query): (std::net::SocketAddr, String)| {
        let topic = broker.topic("secure");
        let uri = format!("kafka://{addr}/{topic}?protocol=json&{query}");
        let exit = drain(&source, &uri, &["--log-level", "debug"]).await;
        assert!(!exit.assert_code(0).stderr.contains(PASSWORD));
        judge(broker, &topic, "json", &source, Promise::ExactlyOnce).await;
        topic
    };
    let scram_over_tls = format!("ca={ca}&{}", login("SCRAM-SHA-512", PASSWORD));
    let ways = [
        (broker.tls, format!("ca={ca}&cert={cert}&key={key}")),
        (broker.sasl, login("plain", PASSWORD)),
        (broker.sasl, login("scram-sha-256", PASSWORD)),
        (broker.sasl_tls, format!("{scram_over_tls}&{EXACTLY_ONCE}")),
        (
            broker.sasl_tls,
            format!("enable-tls=true&insecure-skip-verify=true&{}", login("PLAIN", PASSWORD)),
        ),
    ];
    let topic = &join_all(ways.map(check)).await[0];
    let uris = [
        format!("kafka://{}/{topic}", broker.tls),
        format!("kafka://{}/{topic}?{scram_over_tls}", broker.sasl_tls),
    ];
    let flags = broker.certs.flags();
    tokio::join!(
        assert_consumes_to(&source, &uris[0], &flags),
        assert_consumes_to(&source, &uris[1], &[])
    );
}

#[tokio::test]
async fn oauth_tokens_are_fetched_and_renewed() {
    let (broker, source, server) =
        tokio::join!(Broker::shared(), small_source(), TokenServer::start(10));
    let (topic, scopes) =
        (broker.topic("oauth"), "sasl-oauth-scopes=read,write&sasl-oauth-audience=kafka");
    let uri = format!(
        "kafka://{}/{topic}?protocol=raw&{EXACTLY_ONCE}&{}&{scopes}",
        broker.sasl,
        oauth(&server, PASSWORD)
    );
    let mut feed = feed(&source, &uri);
    feed.start().await;
    let writes = Workload::start(source.client(), 1);
    // By then the broker has ended every session of the first tokens.
    let wanted = server.granted.lock().unwrap().len() + 2;
    until("new tokens", || async { server.granted.lock().unwrap().len() >= wanted }).await;
    writes.stop().await;
    feed.catch_up(&source).await;
    feed.stop().await;
    judge(broker, &topic, "raw", &source, Promise::ExactlyOnce).await;
    assert_eq!(
        server.granted.lock().unwrap()[0],
        "grant_type=client_credentials&scope=read+write&audience=kafka"
    );
    assert_consumes_to(&source, &uri, &[]).await;
}

#[tokio::test]
async fn a_login_that_breaks_off_or_is_refused_once_stops_no_feed() {
    let (broker, source) = tokio::join!(Broker::shared(), small_source());
    let (proxy, topic) = (Proxy::with_failing_logins(broker).await, broker.topic("login"));
    let query = format!("protocol=json&{EXACTLY_ONCE}&{}", login("plain", PASSWORD));
    let mut feed = feed(&source, &format!("kafka://{}/{topic}?{query}", proxy.addr));
    feed.start_with(&["--target-ts", "+1h"]).await;
    let writes = Workload::start(source.client(), 2);
    feed.process().wait_for_output("starting again from the checkpoint").await;
    let first = feed.saved();
    writes.stop().await;
    feed.catch_up(&source).await;
    feed.stop().await;
    judge(broker, &topic, "json", &source, Promise::ExactlyOnce).await;
    assert_eq!(feed.saved()["feed"]["target_ts"].as_str().unwrap(), first["feed"]["target_ts"]);
}

#[tokio::test]
async fn a_secret_goes_in_clear_only_on_loopback_unless_that_is_allowed() {
    const ALLOW: &str = "allow-cleartext-secrets=true";
    let (broker, source, server) =
        tokio::join!(Broker::shared(), Cluster::simulated(quick()), TokenServer::start(60));
    // Both of these names lead to the test's own servers, and spanfeed takes neither for loopback.
    let alias = format!("127.1:{}", broker.aliased.port());
    let token_alias = oauth(&server, PASSWORD).replace("127.0.0.1", "0.0.0.0");
    let check = async |(addr, query, cause): (String, String, &str)| {
        let topic = broker.topic("clear");
        let uri = format!("kafka://{addr}/{topic}?protocol=json&{query}");
        let exit = drain(&source, &uri, &[]).await;
        assert!(!exit.assert_refused(&[cause, "in clear", ALLOW]).stderr.contains(PASSWORD));
        consume(&uri, "blackhole://", &[]).exit().await.assert_refused(&[cause, ALLOW]);
        assert_eq!(broker.partitions(&topic).await, None);
        let written = small_source().await;
        drain(&written, &format!("{uri}&{ALLOW}"), &[]).await.assert_code(0);
        judge(broker, &topic, "json", &written, Promise::ExactlyOnce).await;
    };
    let cases = [
        (alias.clone(), login("plain", PASSWORD), "broker at 127.1"),
        (alias.clone(), oauth(&server, PASSWORD), "broker at 127.1"),
        // The first broker is on loopback, and sends the client elsewhere.
        (broker.aliased.to_string(), login("plain", PASSWORD), "broker at 127.1"),
        (broker.sasl.to_string(), token_alias, "sasl-oauth-token-url"),
    ];
    join_all(cases.map(check)).await;

    // SCRAM sends only a proof.
    let (topic, scram) = (broker.topic("scram"), login("scram-sha-256", PASSWORD));
    drain(&source, &format!("kafka://{alias}/{topic}?protocol=json&{scram}"), &[])
        .await
        .assert_code(0);
}

#[cfg(feature = "kerberos")]
#[tokio::test]
async fn kerberos_logs_in_with_a_keytab_and_refuses_a_stranger() {
    use spanfeed_testkit::kafka::{Kdc, REALM};

    let (kdc, source) = tokio::join!(Kdc::start(), small_source());
    let (broker, end) = (Broker::in_realm(&kdc).await, source.now().await.to_string());
    let run = async |user: &str| {
        let uri = format!(
            "kafka://{}/{user}?protocol=json&sasl-mechanism=gssapi&sasl-gssapi-user={user}\
             &sasl-gssapi-realm={REALM}&sasl-gssapi-keytab-path={}",
            broker.sasl,
            kdc.keytab().display()
        );
        let feed = feed(&source, &uri).args(&["--target-ts", &end]);
        crate::common::run(feed.command().env("KRB5_CONFIG", kdc.config())).await
    };
    run("stranger").await.assert_refused(&["Kerberos", "stranger"]);
    assert_eq!(broker.partitions("stranger").await, None);
    run(USER).await.assert_code(0);
    judge(&broker, USER, "json", &source, Promise::ExactlyOnce).await;
}

#[tokio::test]
async fn wrong_credentials_are_refused_at_start_with_their_cause() {
    const WRONG: &str = "wrong-horse";
    let (broker, source, server) =
        tokio::join!(Broker::shared(), Cluster::simulated(quick()), TokenServer::start(60));
    let (stranger, ca) = (Certs::generate(), &broker.certs.ca);
    let refused = async |(addr, query, cause): (std::net::SocketAddr, String, &str)| {
        let exit =
            feed(&source, &format!("kafka://{addr}/never?protocol=json&{query}")).run(&[]).await;
        assert!(!exit.assert_refused(&[cause]).stderr.contains(WRONG));
    };
    let cases = [
        (broker.sasl, login("plain", WRONG), "Invalid username or password"),
        (broker.sasl, login("scram-sha-256", WRONG), "invalid credentials"),
        (
            broker.sasl_tls,
            format!("ca={ca}&{}", login("scram-sha-512", WRONG)),
            "invalid credentials",
        ),
        (broker.sasl, oauth(&server, WRONG), "invalid_client"),
        (broker.sasl, String::new(), "TLS or SASL"),
        (broker.tls, format!("ca={}", stranger.ca), "certificate verify failed"),
        (broker.tls, format!("ca={ca}"), "certificate"),
        (broker.tls, String::new(), "TLS or SASL"),
    ];
    join_all(cases.map(refused)).await;
    assert_eq!(broker.partitions("never").await, None);
}
