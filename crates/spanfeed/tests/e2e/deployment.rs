//! The files of `deploy/`, the package, and the probes.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use regex::Regex;
use serde::Deserialize;
use serde_json::{Value, json};
use spanfeed_testkit::{
    Feed, Nodes, Options, Process, Signal, eventually, free_addr, http, workload,
};
use tempfile::TempDir;

use crate::common::*;
use crate::runbook::{found, page};
use crate::server_settings::Alone;

fn deployed(name: &str) -> String {
    fs::read_to_string(testdata("../deploy").join(name)).unwrap()
}

fn yaml(name: &str) -> Vec<Value> {
    let text = deployed(name);
    serde_yaml_ng::Deserializer::from_str(&text).map(|it| Value::deserialize(it).unwrap()).collect()
}

fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not a string"))
}

async fn output(command: &mut Command) -> String {
    run(command).await.assert_code(0).stdout.clone()
}

/// The one that `scripts/install-needs` has unpacked, or the one on the `PATH`.
fn promtool() -> Command {
    let cache = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
    let cache = cache.unwrap_or_else(|| std::env::home_dir().unwrap().join(".cache"));
    let unpacked = Some(cache.join("spanfeed/promtool")).filter(|path| path.exists());
    Command::new(unpacked.unwrap_or("promtool".into()))
}

async fn wait_for_answer(url: &str, status: u16, words: &str) {
    eventually(url, || async {
        let answer = http().get(url).send().await.map_err(|error| error.to_string())?;
        let (code, body) = (answer.status(), answer.text().await.unwrap());
        (code == status && body.contains(words)).then_some(()).ok_or(format!("{code}: {body}"))
    })
    .await;
}

#[tokio::test]
async fn a_node_is_alive_throughout_and_ready_only_while_it_holds_its_lease() {
    let addr = free_addr().to_string();
    let _waiting = Alone::start("", &["--addr", &addr]);
    wait_for_answer(&format!("http://{addr}/livez"), 200, "ok").await;
    wait_for_answer(&format!("http://{addr}/readyz"), 503, "has not joined").await;

    let mut nodes = Nodes::simulated(BINARY, Default::default()).await;
    nodes.start(1).await;
    let (live, ready, etcd) =
        (nodes[0].url("/livez"), nodes[0].url("/readyz"), nodes.etcd.process());
    wait_for_answer(&ready, 200, "ok").await;
    etcd.signal(Signal::STOP);
    wait_for_answer(&ready, 503, "lease").await;
    wait_for_answer(&live, 200, "ok").await;
    etcd.signal(Signal::CONT);
    wait_for_answer(&ready, 200, "ok").await;
    // Without etcd it cannot finish leaving.
    etcd.signal(Signal::STOP);
    nodes[0].process().signal(Signal::TERM);
    wait_for_answer(&ready, 503, "handing over").await;

    let feed = started(Feed::new(BINARY, &nodes.source, "blackhole://")).await;
    assert_eq!([feed.get("/livez").await.0, feed.get("/readyz").await.0], [200, 200]);
}

#[tokio::test]
async fn each_alert_fires_when_it_should_and_the_manual_names_it() {
    output(promtool().args(["test", "rules"]).arg(testdata("alerts.yml"))).await;
    let alerts = found(r"alert: (\w+)", &deployed("alerts.yml"));
    let cases = fs::read_to_string(testdata("alerts.yml")).unwrap();
    let mut tested = found(r"alertname: (\w+)", &cases);
    tested.dedup();
    assert_eq!(alerts, tested);
    assert_eq!(alerts, found(r"`(Spanfeed\w+)`", &page("deployment.md")));
}

#[tokio::test]
async fn the_dashboard_and_the_alerts_read_only_series_and_labels_that_a_node_exports() {
    let dashboard: Value = deployed("grafana.json").parse().unwrap();
    let (rules, dir) = (yaml("alerts.yml"), TempDir::new().unwrap());
    let targets = items(&dashboard["panels"]).flat_map(|panel| items(&panel["targets"]));
    // Each query, and the text that shows its labels.
    let mut queries = Vec::from_iter(
        (targets.map(|it| (text(&it["expr"]), it["legendFormat"].as_str().unwrap_or_default())))
            .chain(
                items(&rules[0]["groups"][0]["rules"])
                    .map(|it| (text(&it["expr"]), text(&it["annotations"]["summary"]))),
            ),
    );
    let as_rule = |(query, _): &(&str, &str)| json!({"record": "query", "expr": query.replace("$__rate_interval", "1m")});
    let groups =
        json!({"groups": [{"name": "all", "rules": Vec::from_iter(queries.iter().map(as_rule))}]});
    fs::write(dir.path().join("queries.yml"), groups.to_string()).unwrap();
    output(promtool().args(["check", "rules", "--lint=none"]).arg(dir.path().join("queries.yml")))
        .await;
    queries
        .extend(items(&dashboard["templating"]["list"]).skip(1).map(|it| (text(&it["query"]), "")));
    assert!(queries.len() > 30);

    let (mut nodes, target) = tokio::join!(Nodes::new(BINARY, Options::default()), cluster());
    nodes.start(1).await;
    let file = dir.path().join("feed.toml");
    let log =
        format!("[consistent]\nlevel = 'eventual'\nstorage = 'file://{}'", dir.path().display());
    fs::write(&file, log).unwrap();
    nodes.create("a", &target.uri(), &["--config", file.to_str().unwrap()]).await;
    nodes.source.client().put_all(workload::pairs(1, 10, 10)).await;
    eventually("every series to be exported", || async {
        // Prometheus adds this series, and the labels `job` and `instance`.
        let mut exported = BTreeMap::from([("up".to_owned(), BTreeSet::new())]);
        for line in nodes[0].get("/metrics").await.body.lines().filter(|it| !it.starts_with('#')) {
            let (name, labels) = line.split_once(['{', ' ']).unwrap();
            let pairs = labels.rsplit_once('}').into_iter().flat_map(|(it, _)| it.split(','));
            let names = pairs.filter_map(|pair| Some(pair.split_once('=')?.0.to_owned()));
            exported.entry(name.to_owned()).or_default().extend(names);
        }
        let (series, labels) = (
            Regex::new(r"\b(up|(spanfeed|process)_\w+)\b").unwrap(),
            Regex::new(r#"(\w+)=~?"|(?:by|on) \(([\w, ]+)\)|\{\{(?: \$labels\.)?(\w+)"#).unwrap(),
        );
        for (query, shown) in &queries {
            let mut known = BTreeSet::from(["job", "instance", "__name__"]);
            for name in series.find_iter(query).map(|it| it.as_str()) {
                let has = exported.get(name).ok_or(format!("no series {name}"))?;
                known.extend(has.iter().map(String::as_str));
            }
            assert!(series.is_match(query), "{query}");
            let both = format!("{query} {shown}");
            let mut used =
                labels.captures_iter(&both).flat_map(|it| it.extract::<1>().1[0].split(", "));
            if let Some(label) = used.find(|label| !known.contains(label)) {
                return Err(format!("no label {label} for {query}"));
            }
        }
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn a_node_runs_and_is_probed_as_the_manifests_say() {
    let [deployment, service, budget, policy] = &yaml("kubernetes.yaml")[..] else {
        panic!("not four")
    };
    let (template, selector) = (&deployment["spec"]["template"], &deployment["spec"]["selector"]);
    let (labels, container) = (&template["metadata"]["labels"], &template["spec"]["containers"][0]);
    assert!(labels.is_object() && *selector == budget["spec"]["selector"]);
    assert_eq!([&selector["matchLabels"], &service["spec"]["selector"]], [labels, labels]);
    let port = &container["ports"][0];
    assert_eq!(service["spec"]["ports"][0]["targetPort"], port["name"]);
    let ingress = &policy["spec"]["ingress"][0];
    assert_eq!([&policy["spec"]["podSelector"], &ingress["from"][0]["podSelector"]], [selector; 2]);
    assert_eq!(ingress["ports"][0]["port"], port["name"]);
    let is_temporary = |mount: &&Value| mount["mountPath"] == "/tmp";
    assert!(items(&container["volumeMounts"]).find(is_temporary).unwrap()["readOnly"].is_null());
    let names = |list| Vec::from_iter(items(list).map(|it| text(&it["name"])));
    assert_eq!(names(&container["volumeMounts"]), names(&template["spec"]["volumes"]));
    assert_eq!(container["image"], concat!("spanfeed:", env!("CARGO_PKG_VERSION")));

    let nodes = Nodes::new(BINARY, Options::default()).await;
    let (root, addr) = (TempDir::new().unwrap(), free_addr());
    let under_root = |path: &str| root.path().join(path.trim_start_matches('/'));
    let mounts = Vec::from_iter(items(&container["volumeMounts"]).map(|it| text(&it["mountPath"])));
    mounts.iter().for_each(|path| fs::create_dir_all(under_root(path)).unwrap());
    fs::write(under_root("/etc/spanfeed/token"), "sesame").unwrap();
    let mut command = Command::new(BINARY);
    command.args(items(&container["args"]).map(text));
    for variable in items(&container["env"]).filter(|it| it["value"].is_string()) {
        let (name, value) = (text(&variable["name"]), text(&variable["value"]));
        match value.strip_suffix(&format!(":{}", port["containerPort"])) {
            Some("0.0.0.0" | "$(POD_IP)") => command.env(name, addr.to_string()),
            _ if name == "SPANFEED_PD" => command.env(name, nodes.source.addrs()),
            _ if mounts.iter().any(|it| value.starts_with(it)) => {
                command.env(name, under_root(value))
            }
            _ => command.env(name, value),
        };
    }
    // What Kubernetes adds for the Service.
    command.envs([("SPANFEED_PORT", "tcp://127.0.0.1:1"), ("SPANFEED_SERVICE_PORT", "1")]);
    let node = Process::spawn(&mut command);
    for probe in ["livenessProbe", "readinessProbe"].map(|name| &container[name]["httpGet"]) {
        assert_eq!(probe["port"], port["name"]);
        wait_for_answer(&format!("http://{addr}{}", text(&probe["path"])), 200, "ok").await;
    }
    wait_for_answer(&format!("http://{addr}/metrics"), 401, "token").await;
    node.signal(Signal::TERM);
    let log = json_lines(&node.exit().await.assert_code(0).stdout);
    assert_eq!(log.last().unwrap()["message"], "node stopped");
}

#[tokio::test]
async fn the_dockerfile_names_what_is_there() {
    let file = deployed("Dockerfile");
    assert_eq!(found(r"FROM rust:([\d.]+)", &file), [env!("CARGO_PKG_RUST_VERSION")]);
    let (copied, ignored) =
        (found(r"\nCOPY ([^-].*) \S+", &file), deployed("Dockerfile.dockerignore"));
    assert!(!copied.is_empty());
    for path in copied.iter().flat_map(|line| line.split(' ')) {
        assert!(testdata("..").join(path).exists(), "{path}");
        assert!(!ignored.lines().any(|line| Path::new(path).starts_with(&line[1..])), "{path}");
    }
    assert_eq!(found(r"ENTRYPOINT (.*)", &file), [r#"["spanfeed"]"#]);
    let words: Value = found(r"CMD (.*)", &file)[0].parse().unwrap();
    output(Command::new(BINARY).args(items(&words).map(text))).await;
}

#[tokio::test]
async fn the_package_runs_the_demo_and_its_unit_outside_the_checkout() {
    let dir = TempDir::new().unwrap();
    let tool = |line: &str| {
        let mut shell = Command::new("sh");
        shell.args(["-ec", line]).current_dir(&dir);
        shell
    };
    let mut package = Command::new(testdata("../scripts/package"));
    output(package.args(["--fast", "--binary", BINARY, "--out", "."]).current_dir(&dir)).await;
    let unpack =
        "sha256sum -c SHA256SUMS; dpkg-deb -x *.deb root; tar -xf *.tar.gz; dpkg-deb -f *.deb";
    let control = output(&mut tool(unpack)).await;
    let version = env!("CARGO_PKG_VERSION");
    assert!(control.contains(&format!("Version: {version}\n")) && control.contains("libssl"));
    let from_archive = output(&mut tool("spanfeed-*-linux/spanfeed --version")).await;
    assert_eq!(from_archive, format!("spanfeed {version}\n"));

    let root = dir.path().join("root");
    let mut demo = Command::new(root.join("usr/bin/spanfeed"));
    let demo = Process::spawn(demo.args(["demo", "--for", "1s"]).current_dir(&dir).env_clear());

    // As if `root` were the system's, with a PD and a port of the test's.
    let relocate = |path: &str, prefixes: &[&str]| {
        let original = fs::read_to_string(root.join(path)).unwrap();
        let moved =
            |it: String, prefix: &&str| it.replace(prefix, &format!("{}{prefix}", root.display()));
        let moved = prefixes.iter().fold(original, moved);
        fs::write(root.join(path), &moved).unwrap();
        moved
    };
    let unit = relocate("lib/systemd/system/spanfeed.service", &["/usr/", "/etc/"]);
    relocate("etc/spanfeed/server.toml", &["/var/"]);
    let verify =
        run(&mut tool("systemd-analyze verify root/lib/systemd/system/spanfeed.service")).await;
    assert!(!verify.assert_code(0).stderr.contains("spanfeed"), "{verify:?}");
    let setting = |name: &str| found(&format!(r"\n{name}=(.*)"), &unit).remove(0);
    assert!(Path::new(&setting("Documentation")["file://".len()..]).exists());
    let (nodes, addr) = (Nodes::new(BINARY, Options::default()).await, free_addr());
    let variables = fs::read_to_string(setting("EnvironmentFile")).unwrap();
    assert_eq!(found(r"\n(\w+)=", &variables), ["SPANFEED_PD"]);
    let mut start = tool(&format!("exec {}", setting("ExecStart")));
    start.env("SPANFEED_PD", nodes.source.addrs()).env("SPANFEED_ADDR", addr.to_string());
    let _node = Process::spawn(&mut start);
    wait_for_answer(&format!("http://{addr}/readyz"), 200, "ok").await;
    assert!(root.join("var/lib").join(setting("StateDirectory")).join("tmp").is_dir());

    assert!(demo.exit().await.assert_code(0).stdout.contains("The clusters are equal"));
}
