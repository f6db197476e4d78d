//! An address that is not loopback. Its port is always taken, so nothing is ever open to the network.

use spanfeed_testkit::{Authority, Cluster, Feed, Options, http, silent_addr};
use tempfile::TempDir;

use crate::common::{BINARY, cluster, command, run, started};
use crate::server_settings::Alone;

const WAYS_ON: [&str; 3] = ["--token-file", "--cert-allowed-cn", "--allow-unauthenticated"];
/// It has passed the check, and has tried to bind.
const ADMITTED: &str = "cannot listen on";

fn token_in(dir: &TempDir) -> String {
    let file = dir.path().join("token");
    std::fs::write(&file, "sesame").unwrap();
    format!("--token-file={}", file.display())
}

#[tokio::test]
async fn a_node_refuses_one_unless_it_has_a_token_allowed_names_or_the_flag() {
    let (_taken, taken) = silent_addr();
    let start = |host: &str, toml: &str, flags: &[&str]| {
        let addr = format!("--addr={host}:{}", taken.port());
        Alone::start(toml, &[&[&*addr, "--advertise-addr=127.0.0.1:1"], flags].concat())
    };
    let certs = Authority::new("root").issue("node");
    for (host, flags) in [("0.0.0.0", &[][..]), ("", &[]), ("0.0.0.0", &certs.flags()[..])] {
        let server = start(host, "", flags);
        for way in WAYS_ON {
            server.assert_refused(way).await;
        }
    }

    let dir = TempDir::new().unwrap();
    let names = [&certs.flags()[..], &["--cert-allowed-cn=admin"]].concat();
    for flags in [&[&*token_in(&dir)][..], &names, &["--allow-unauthenticated"]] {
        start("0.0.0.0", "", flags).assert_refused(ADMITTED).await;
    }
    start("0.0.0.0", "security.allow-unauthenticated = true", &[]).assert_refused(ADMITTED).await;
    start("127.0.0.1", "", &[]).assert_refused(ADMITTED).await;
}

#[tokio::test]
async fn run_refuses_one_in_the_same_way() {
    let source = cluster().await;
    let (_taken, taken) = silent_addr();
    let dir = TempDir::new().unwrap();
    let start = async |flags: &[&str]| {
        let mut command = command("run", &source, &["--sink-uri=blackhole://"]);
        command.arg(format!("--addr=0.0.0.0:{}", taken.port()));
        run(command.arg("--data-dir").arg(dir.path().join("data")).args(flags)).await
    };
    start(&[]).await.assert_refused(&WAYS_ON);
    start(&[&token_in(&dir)]).await.assert_refused(&[ADMITTED]);
    start(&["--allow-unauthenticated"]).await.assert_refused(&[ADMITTED]);
}

#[tokio::test]
async fn a_token_guards_the_health_and_the_metrics_of_run_but_not_its_probes() {
    let source = cluster().await;
    let dir = TempDir::new().unwrap();
    let feed = started(Feed::new(BINARY, &source, "blackhole://").args(&[&token_in(&dir)])).await;
    for (path, status) in [("/health", 401), ("/metrics", 401), ("/livez", 200), ("/readyz", 200)] {
        assert_eq!(feed.get(path).await.0, status, "{path}");
    }
    let answer = http().get(health_url(&feed, "http")).bearer_auth("sesame").send().await;
    assert_eq!(answer.unwrap().status(), 200);
}

#[tokio::test]
async fn allowed_names_guard_the_port_of_run() {
    let authority = Authority::new("root");
    let tls = Some(authority.issue("feed"));
    let source = Cluster::start(Options { tls, ..Options::default() }).await;
    let feed = Feed::new(BINARY, &source, "blackhole://").args(&["--cert-allowed-cn=admin"]);
    let feed = started(feed).await;
    let url = health_url(&feed, "https");
    assert_eq!(authority.issue("admin").http().get(&url).send().await.unwrap().status(), 200);
    assert!(authority.issue("stranger").http().get(&url).send().await.is_err());
}

fn health_url(feed: &Feed, scheme: &str) -> String {
    let command = feed.command();
    format!("{scheme}://{}/health", command.get_args().last().unwrap().display())
}
