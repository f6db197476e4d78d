//! Logins to a real KDC, and to a broker in its realm.

use std::collections::BTreeSet;

use spanfeed_testkit::Nodes;
use spanfeed_testkit::kafka::{Kdc, PASSWORD, PASSWORD_USER, REALM, USER};
use tempfile::TempDir;

use super::*;
use crate::common::run;

struct Realm {
    kdc: Kdc,
    broker: Broker,
}

impl Realm {
    fn uri(&self, topic: &str, user: &str, proof: &str) -> String {
        format!(
            "kafka://{}/{topic}?protocol=json&sasl-mechanism=gssapi&sasl-gssapi-user={user}\
             &sasl-gssapi-realm={REALM}&{proof}",
            self.broker.sasl
        )
    }

    fn keytab(&self) -> String {
        format!(
            "sasl-gssapi-auth-type=keytab&sasl-gssapi-keytab-path={}",
            self.kdc.keytab().display()
        )
    }

    /// A feed with this needs nothing of the machine's own settings.
    fn config_path(&self) -> String {
        format!("sasl-gssapi-kerberos-config-path={}", self.kdc.config().display())
    }

    fn password(&self, password: &str) -> String {
        format!("sasl-gssapi-auth-type=user&sasl-gssapi-password={password}&{}", self.config_path())
    }
}

#[tokio::test]
async fn kerberos_logs_in_by_keytab_or_password_and_leaves_no_secret_behind() {
    let (kdc, source) = tokio::join!(Kdc::start(), small_source());
    let realm = Realm { broker: Broker::in_realm(&kdc).await, kdc };

    let end = source.now().await.to_string();
    let temporary = TempDir::new().unwrap();
    let command = |uri: &str| {
        let feed = feed(&source, uri).args(&["--target-ts", &end, "--log-level=debug"]);
        let mut command = feed.command();
        command.env("TMPDIR", temporary.path());
        (feed, command)
    };
    let (_feed, mut stranger) = command(&realm.uri("never", "stranger", &realm.keytab()));
    let exit = run(stranger.env("KRB5_CONFIG", realm.kdc.config())).await;
    exit.assert_refused(&["Kerberos", "stranger"]);
    let (_feed, mut wrong) =
        command(&realm.uri("never", PASSWORD_USER, &realm.password("wrong-horse")));
    let exit = run(&mut wrong).await;
    assert!(
        !exit.assert_refused(&["Kerberos", "Password incorrect"]).stderr.contains("wrong-horse")
    );
    assert_eq!(realm.broker.partitions("never").await, None);

    let (_feed, mut by_variable) = command(&realm.uri("keytab", USER, &realm.keytab()));
    run(by_variable.env("KRB5_CONFIG", realm.kdc.config())).await.assert_code(0);
    judge(&realm.broker, "keytab", "json", &source, Promise::ExactlyOnce).await;
    let uri = realm.uri("password", PASSWORD_USER, &realm.password(PASSWORD));
    let (_feed, mut by_password) = command(&format!("{uri}&{EXACTLY_ONCE}"));
    assert!(!run(&mut by_password).await.assert_code(0).stderr.contains(PASSWORD));
    judge(&realm.broker, "password", "json", &source, Promise::ExactlyOnce).await;
    assert_eq!(std::fs::read_dir(temporary.path()).unwrap().count(), 0, "a ticket is left");
    assert_consumes_to(&source, &uri, &[]).await;
    one_server_has_two_principals(&realm).await;
}

/// The server is started without Kerberos's settings, and learns them from its feeds.
async fn one_server_has_two_principals(realm: &Realm) {
    let earlier = realm.kdc.clients().len();
    let mut nodes = Nodes::simulated(BINARY, quick()).await;
    nodes.start(1).await;
    let keytab = format!("{}&{}", realm.keytab(), realm.config_path());
    nodes.create("a", &realm.uri("a", USER, &keytab), &[]).await;
    nodes.create("b", &realm.uri("b", PASSWORD_USER, &realm.password(PASSWORD)), &[]).await;
    write_each_kind(&nodes.source).await;
    for name in ["a", "b"] {
        nodes.catch_up(name).await;
        judge(&realm.broker, name, "json", &nodes.source, Promise::ExactlyOnce).await;
    }
    let principals = [USER, PASSWORD_USER].map(|user| format!("{user}@{REALM}"));
    assert_eq!(BTreeSet::from_iter(realm.kdc.clients().split_off(earlier)), principals.into());
    assert!(!format!("{} {}", nodes.detail("b").await, nodes[0].log()).contains(PASSWORD));
}
