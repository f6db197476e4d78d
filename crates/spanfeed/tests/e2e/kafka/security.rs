//! TLS and SASL.

use std::sync::{Arc, Mutex};

use futures::future::join_all;
use spanfeed_testkit::kafka::{PASSWORD, Proxy, TokenServer, USER};
use spanfeed_testkit::{Certs, Workload, until};

use super::*;
use crate::common::run;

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

#[tokio::test]
async fn amazon_msk_gets_a_request_that_is_signed_for_its_region() {
    let (broker, source) = tokio::join!(Broker::shared(), small_source());
    let tokens = Arc::<Mutex<Vec<String>>>::default();
    let proxy = Proxy::with_any_token(broker, tokens.clone()).await;
    let topic = broker.topic("msk");
    let file = crate::tables::config(
        "[sink.kafka-config]\nsasl-mechanism = 'OAUTHBEARER'\nsasl-oauth-provider = 'AWS_MSK_IAM'\n\
         aws-msk-iam.region = 'eu-west-1'",
    );
    let end = source.now().await.to_string();
    let feed = feed(&source, &format!("kafka://{}/{topic}?protocol=json", proxy.addr)).args(&[
        "--target-ts",
        &end,
        "--config",
        crate::tables::path(&file),
        "--log-level=debug",
    ]);
    let mut command = feed.command();
    // Nothing of this machine's is a credential, and no metadata service is asked.
    command.env_clear().env("HOME", feed.data_dir()).env("AWS_EC2_METADATA_DISABLED", "true");
    run(&mut command).await.assert_refused(&["Amazon's credentials"]);

    command.envs([("AWS_ACCESS_KEY_ID", "AKID"), ("AWS_SECRET_ACCESS_KEY", PASSWORD)]);
    let exit = run(command.env("AWS_SESSION_TOKEN", "SESSION")).await;
    exit.assert_code(0);
    judge(broker, &topic, "json", &source, Promise::ExactlyOnce).await;
    let token = tokens.lock().unwrap().pop().unwrap();
    assert!(![PASSWORD, "SESSION", &token].iter().any(|secret| exit.stderr.contains(secret)));
    let url =
        String::from_utf8(base64_simd::URL_SAFE_NO_PAD.decode_to_vec(token).unwrap()).unwrap();
    for part in [
        "https://kafka.eu-west-1.amazonaws.com/?Action=kafka-cluster%3AConnect&",
        "X-Amz-Credential=AKID%2F",
        "%2Feu-west-1%2Fkafka-cluster%2Faws4_request&",
        "X-Amz-Security-Token=SESSION&",
    ] {
        assert!(url.contains(part), "{url}");
    }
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
