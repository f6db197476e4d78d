//! Each login, into a namespace that only its role may write to.

use std::fs;

use spanfeed_testkit::pulsar::{Broker, Issuer, PASSWORD, PRIVATE, USER};
use spanfeed_testkit::{Certs, until};
use tempfile::NamedTempFile;

use super::{drain, feed, small_source};

fn tls_uri(broker: &Broker, topic: &str, ca: &str, query: &str) -> String {
    format!(
        "pulsar+ssl://{}/{topic}?protocol=raw&tls-trust-certs-file-path={ca}&{query}",
        broker.tls
    )
}

fn file_of(text: &str) -> NamedTempFile {
    let file = NamedTempFile::with_suffix(".toml").unwrap();
    fs::write(&file, text).unwrap();
    file
}

#[tokio::test]
#[ignore = "slow; run scripts/test-slow"]
async fn each_login_of_the_feeds_file_works_over_tls_and_shows_in_no_log() {
    let broker = Broker::shared().await;
    let source = small_source().await;
    let token = broker.token(3600).await;
    let token_file = file_of(&format!("{token}\n"));
    let Certs { ca, cert, key, .. } = &broker.certs;
    for login in [
        format!("authentication-token = '{token}'"),
        format!("token-from-file = '{}'", token_file.path().display()),
        format!("basic-user-name = '{USER}'\nbasic-password = '{PASSWORD}'"),
        format!("auth-tls-certificate-path = '{cert}'\nauth-tls-private-key-path = '{key}'"),
    ] {
        let config = file_of(&format!("[sink.pulsar-config]\n{login}"));
        let topic = broker.topic(PRIVATE, "login");
        let flags = ["--log-level=debug", "--config", config.path().to_str().unwrap()];
        let exit = drain(&source, &tls_uri(broker, &topic, ca, ""), &flags).await;
        exit.assert_code(0);
        assert!(!exit.stderr.contains(&token) && !exit.stderr.contains(PASSWORD), "{exit:?}");
        assert_eq!(broker.read(&topic).await.len(), 1, "{login}");
    }
}

#[tokio::test]
#[ignore = "slow; run scripts/test-slow"]
async fn a_wrong_login_or_a_foreign_certificate_is_refused_before_anything_is_written() {
    let broker = Broker::shared().await;
    let source = small_source().await;
    let topic = broker.topic(PRIVATE, "refused");
    let foreign = Certs::generate();
    let wrong_password = format!("protocol=raw&basic-user-name={USER}&basic-password=wrong");
    for (uri, cause) in [
        (broker.uri(&topic, "protocol=raw"), "AuthorizationError"),
        (broker.uri(&topic, "protocol=raw&authentication-token=wrong"), "AuthenticationError"),
        (broker.uri(&topic, &wrong_password), "AuthenticationError"),
        (tls_uri(broker, &topic, &foreign.ca, ""), "tls-trust-certs-file-path"),
    ] {
        drain(&source, &uri, &[]).await.assert_refused(&[cause]);
    }
    assert!(!broker.topics(PRIVATE).await.contains(&topic));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "slow; run scripts/test-slow"]
async fn an_oauth2_token_is_renewed_when_it_expires() {
    let broker = Broker::shared().await;
    let source = small_source().await;
    let issuer = Issuer::start(broker, 10).await;
    let topic = broker.topic(PRIVATE, "oauth");
    let key = file_of(r#"{"client_id": "from-file", "client_secret": "wrong"}"#);
    let config = file_of(&format!(
        "[sink.pulsar-config.oauth2]
        oauth2-issuer-url = '{}'
        oauth2-audience = 'brokers'
        oauth2-client-id = 'from-settings'
        oauth2-scope = 'produce'
        oauth2-private-key = '{}'",
        issuer.url,
        key.path().display()
    ));
    let mut feed = feed(&source, &broker.uri(&topic, "protocol=raw"))
        .args(&["--config", config.path().to_str().unwrap()]);
    feed.run(&[]).await.assert_refused(&["OAuth2", "invalid_client"]);

    fs::write(&key, format!(r#"{{"client_id": "from-file", "client_secret": "{PASSWORD}"}}"#))
        .unwrap();
    feed.start().await;
    feed.catch_up(&source).await;
    let granted = || issuer.granted.lock().unwrap().clone();
    let before = granted().len();
    until("a second token", || async { granted().len() > before }).await;
    source.client().put("k", "later").await;
    feed.catch_up(&source).await;
    assert_eq!(broker.read(&topic).await.len(), 2);
    assert!(!feed.process().stderr().contains("trying again"), "the connection has lasted");
    let form = format!(
        "grant_type=client_credentials&client_id=from-file&client_secret={PASSWORD}&audience=brokers&scope=produce"
    );
    assert_eq!(granted()[0], form);
}
