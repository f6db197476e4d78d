//! What a sink refuses before it writes, and what it never shows.

use futures::future::join_all;
use serde_json::Value;
use spanfeed_core::Mode;
use spanfeed_sink::{Delivery, Options, TargetKind};
use spanfeed_testkit::{Feed, Nodes, free_addr};

use super::fixture::SECRET;
use super::fixtures;
use super::source::Source;
use crate::common::{BINARY, command, run};
use crate::kafka::quick;

#[test]
fn every_connector_has_a_fixture_and_only_one_without_a_target_is_let_off() {
    for connector in spanfeed_feed::connectors().iter() {
        let scheme = connector.schemes()[0];
        let fixture = fixtures::all().find(|fixture| fixture.scheme() == scheme);
        let fixture = fixture.unwrap_or_else(|| panic!("{scheme}:// needs a file in `fixtures`"));
        let options = Options::new(format!("{scheme}://").parse().unwrap(), Mode::Raw);
        let has_target = connector.properties(&options).kind != TargetKind::Nothing;
        assert_eq!(fixture.unreachable(free_addr()).is_some(), has_target, "{scheme}");
    }
}

#[test]
fn a_parameter_that_nobody_reads_is_refused_without_its_value() {
    for fixture in fixtures::all() {
        let bare = (Mode::Raw, format!("{}://", fixture.scheme()));
        let (mode, uri) = fixture.unreachable(free_addr()).unwrap_or(bare);
        let validate = |uri: &str| {
            let options = Options::new(uri.parse().unwrap(), mode);
            let connector = spanfeed_feed::connectors().find(&options.uri).unwrap();
            spanfeed_sink::validate(&*connector, &options, Delivery::Ordered)
        };
        validate(&uri).unwrap();
        let separator = if uri.contains('?') { '&' } else { '?' };
        let error =
            validate(&format!("{uri}{separator}misspelt={SECRET}")).unwrap_err().to_string();
        assert!(error.contains("\"misspelt\" is unknown") && !error.contains(SECRET), "{error}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_unreachable_target_is_refused_and_its_secret_shows_nowhere() {
    let nodes = Nodes::simulated(BINARY, quick()).await;
    let mut nodes = nodes.config("capture-session-ttl = 600").args(&["--log-level=debug"]);
    Source::on(&nodes.source).await;
    nodes.start(1).await;
    let unreachable = Vec::from_iter(fixtures::all().filter_map(|fixture| {
        let (mode, uri) = fixture.unreachable(free_addr())?;
        Some((fixture.scheme(), format!("--mode={mode}"), uri))
    }));

    let refusals = unreachable.iter().map(|(id, mode, uri)| refuse(&nodes, id, mode, uri));
    let mut shown = join_all(refusals).await;
    assert_eq!(nodes.api("changefeeds").await, Value::Array(Vec::new()));
    let holds = nodes.source.gc_holds().await;
    assert!(holds.is_empty(), "a refused feed holds nothing: {holds:?}");

    let failures = unreachable.iter().map(|(id, mode, uri)| fail(&nodes, id, mode, uri));
    shown.extend(join_all(failures).await);
    shown.push(nodes.cli(&["unsafe", "show-metadata"]).await);
    shown.push(nodes[0].get("/debug/info").await.body);
    shown.push(nodes[0].get("/metrics").await.body);
    shown.push(nodes[0].log());
    assert_eq!(shown.iter().flat_map(|text| text.lines()).find(|line| line.contains(SECRET)), None);
}

/// Returns all that `run`, `check` and `create` print as they refuse it.
async fn refuse(nodes: &Nodes, id: &str, mode: &str, uri: &str) -> String {
    let mut feed = Feed::new(BINARY, &nodes.source, uri).args(&[mode, "--log-level=debug"]);
    let mut check = command("check", &nodes.source, &[mode, "--sink-uri", uri]);
    let create = ["changefeed", "create", "-c", id, mode, "--sink-uri", uri];
    let (ran, checked, created) =
        tokio::join!(feed.run(&[]), run(&mut check), nodes.try_cli(&create));
    ran.assert_refused(&[]);
    assert!(!feed.checkpoint_file().exists(), "{id}");
    assert!(checked.assert_code(1).stdout.contains("FAIL"), "{id}: {checked:?}");
    created.assert_code(1);
    [ran, checked, created].map(|exit| exit.stdout + &exit.stderr).concat()
}

/// Returns all that is shown of a feed that was stored unchecked, and has failed.
async fn fail(nodes: &Nodes, id: &str, mode: &str, uri: &str) -> String {
    let created = nodes.changefeed("create", id, &[mode, "--sink-uri", uri, "--no-check"]).await;
    let detail = nodes.wait_for_state(id, "error").await;
    let second_api = nodes[0].get(&format!("/api/v2/changefeeds/{id}")).await.body;
    [created, detail.to_string(), second_api, nodes.changefeed("query", id, &[]).await].join("\n")
}
