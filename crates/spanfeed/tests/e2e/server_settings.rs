//! The server's flags and its file.

use std::fs;
use std::net::TcpListener;
use std::process::Command;

use spanfeed_testkit::{Certs, Nodes, Options, Process, Signal, free_addr, http, silent_addr};
use tempfile::TempDir;

use crate::common::{BINARY, run, testdata};

/// A server whose PD never answers, so that it gets no further than its settings.
pub struct Alone {
    pub process: Process,
    pub dir: TempDir,
    _pd: TcpListener,
}

impl Alone {
    pub fn start(toml: &str, flags: &[&str]) -> Self {
        Self::start_in(TempDir::new().unwrap(), toml, &[&["--addr=127.0.0.1:0"], flags].concat())
    }

    pub fn start_in(dir: TempDir, toml: &str, flags: &[&str]) -> Self {
        fs::write(dir.path().join("server.toml"), toml).unwrap();
        let ((_pd, pd), mut command) = (silent_addr(), Command::new(BINARY));
        command.args(["server", "--pd", &pd.to_string(), "--config", "server.toml"]).args(flags);
        command.current_dir(dir.path()).env("TMPDIR", dir.path());
        Self { process: Process::spawn(&mut command), dir, _pd }
    }

    pub async fn assert_refused(&self, words: &str) {
        let exit = self.process.exit().await;
        let stderr = &exit.assert_code(1).stderr;
        assert!(stderr.starts_with("Error: ") && stderr.contains(words), "no {words:?}: {stderr}");
    }
}

#[tokio::test]
async fn a_node_given_every_setting_of_tikv_cdc_replicates_whatever_its_flush_intervals() {
    let toml = fs::read_to_string(testdata("server.toml")).unwrap();
    let flags = "--tz Asia/Shanghai --gc-ttl=600 --log-level WARNING --log-file= --sort-dir /sort \
        --owner-flush-interval 1h --processor-flush-interval=1m0.5s --sorter-num-concurrent-worker 0 \
        --sorter-num-workerpool-goroutine 2 --sorter-chunk-size-limit 1 \
        --sorter-max-memory-percentage 101 --sorter-max-memory-consumption 9 --advertise-addr= \
        --ca= --cert= --key= --cert-allowed-cn= --memory 64MiB --disk 1GiB";
    let flags: Vec<_> = flags.split_whitespace().collect();
    let mut nodes = Nodes::new(BINARY, Options::default()).await.config(&toml).args(&flags);
    nodes.start(1).await;
    nodes.create("a", "blackhole://", &[]).await;
    nodes.catch_up("a").await;
    let log = nodes[0].log();
    assert!(log.contains("--sort-dir is deprecated") && !log.contains(" INFO "), "{log}");
    assert!(log.contains("sorter.max-memory-consumption has no effect"), "{log}");
}

#[tokio::test]
async fn a_flag_beats_the_file_which_beats_the_default() {
    let [in_file, by_flag] = [free_addr(), free_addr()].map(|addr| addr.to_string());
    let toml = format!("Addr = '{in_file}'\ngc-ttl = 7\ndata-dir = 'from-file'\nmemory = '8MiB'");
    let start = |toml, flags| Alone::start_in(TempDir::new().unwrap(), toml, flags);

    let file = start(&toml, &[]);
    file.process
        .wait_for_output(&format!("addr={in_file} gc_ttl=7s lease=10s memory=8.0 MiB"))
        .await;
    file.process.wait_for_output(&format!("listening on {in_file}")).await;
    assert!(file.dir.path().join("from-file/tmp").is_dir());

    let flags = ["--addr", &by_flag, "--gc-ttl=1", "--gc-ttl=86400", "--memory", "1GiB"];
    let expected = format!("addr={by_flag} gc_ttl=86400s lease=10s memory=1.0 GiB");
    start(&toml, &flags).process.wait_for_output(&expected).await;

    // The data directory stops it before it takes a port that is not the test's.
    let neither = start("capture-session-ttl = 4", &["--data-dir=server.toml"]);
    let expected = "addr=127.0.0.1:8600 gc_ttl=86400s lease=10s memory=512.0 MiB";
    neither.process.wait_for_output(expected).await;
    assert!(neither.process.stdout().contains("capture session ttl too small"));
}

#[tokio::test]
async fn a_bad_flag_is_refused_with_exit_1() {
    let certs = Certs::generate();
    let ((_taken, taken), other) = (silent_addr(), Certs::generate());
    for (flags, words) in [
        ("--nothing", "--nothing"),
        ("word", "word"),
        ("--addr=", "[CDC:ErrInvalidServerOption]empty address"),
        ("--addr localhost", "does not contain a port"),
        ("--addr 0.0.0.0:0", "advertise address must be specified as a valid IP"),
        ("--advertise-addr [::]:1", "advertise address must be specified as a valid IP"),
        (&format!("--addr {taken}"), "cannot listen on"),
        ("--gc-ttl 0", "empty GC TTL is not allowed"),
        ("--gc-ttl -1", "gc-ttl must be 1 to"),
        ("--gc-ttl day", "--gc-ttl"),
        ("--pd=", "empty PD address"),
        (&format!("--pd ftp://{taken}"), "PD endpoint should be a valid http or https URL"),
        (&format!("--pd https://{taken}"), "scheme is https, please provide certificate"),
        (&format!("--pd http://{taken} --ca {}", certs.ca), "PD endpoint scheme should be https"),
        (&format!("--etcd https://{taken}"), "etcd endpoint scheme is https"),
        (&format!("--ca {}", certs.ca), "needs a certificate and a key"),
        (&format!("--cert {} --key {}", certs.cert, certs.key), "needs a CA"),
        (&format!("{} --key {}", certs.flags().join(" "), other.key), "does not fit"),
        ("--cert-allowed-cn admin", "cert-allowed-cn needs a CA"),
        ("--token-file missing", "cannot read missing"),
        ("--token-file server.toml", "must hold one token"),
        ("--tz Mars/Olympus", "unknown time zone Mars/Olympus"),
        ("--log-level loud", "unrecognized level"),
        ("--log-file .", "cannot open the log file"),
        ("--data-dir server.toml", "cannot use the data directory"),
        ("--config missing.toml", "missing.toml"),
        ("--memory 1MiB", "at least 4.0 MiB"),
        ("--disk much", "disk: expected a size"),
        ("--owner-flush-interval 5", "--owner-flush-interval"),
    ] {
        Alone::start("", &flags.split(' ').collect::<Vec<_>>()).assert_refused(words).await;
    }
}

#[tokio::test]
async fn a_bad_file_is_refused_with_its_line_or_all_its_unknown_keys() {
    for (toml, words) in [
        (
            "z = 1\n[log.file]\nsize = 1\n[extra]\nkey = 'secret'\n[debug]\nanything = 1",
            "component TiKV-CDC server's config file server.toml contained unknown configuration \
             options: z, log.file.size, extra, extra.key\n",
        ),
        ("addr = 'a:1'\nADDR = 'b:1'", "unknown configuration options: ADDR"),
        ("\ngc-ttl = 'day'", "line 2"),
        ("[security", "line 1"),
        ("gc-ttl = -5", "gc-ttl must be 1 to"),
        ("owner-flush-interval = 'soon'", "expected a duration"),
        ("memory = true", "a size such as"),
        ("kv-client.resolved-ts-safe-interval = '10s'", "interval cannot be above 3s"),
        ("[scheduler]\nsplit-regions = 1", "split-regions must be at least 2"),
    ] {
        Alone::start(toml, &[]).assert_refused(words).await;
    }
}

#[tokio::test]
async fn a_feeds_file_is_refused_in_the_same_words() {
    let (dir, (_silent, pd)) = (TempDir::new().unwrap(), silent_addr());
    let toml = "[filter]\nprefix = 'a'\n[sink.kafka-config]\nsasl-pasword = 'secret'";
    fs::write(dir.path().join("feed.toml"), toml).unwrap();
    let mut command = Command::new(BINARY);
    command.args(["watch", "--pd", &pd.to_string(), "--config", "feed.toml"]).current_dir(&dir);
    let exit = run(&mut command).await;
    exit.assert_refused(&[
        "component TiKV-CDC changefeed's config file feed.toml contained unknown configuration \
         options: filter.prefix, sink.kafka-config.sasl-pasword",
    ]);
    assert!(!exit.stderr.contains("secret"));

    fs::write(dir.path().join("feed.toml"), "[filter]\nrules = ['d.*']").unwrap();
    run(&mut command).await.assert_refused(&["options: filter.rules", "--mode table"]);
}

#[tokio::test]
async fn a_node_that_waits_for_pd_says_so_until_a_signal_or_the_end_of_its_timeout() {
    let addr = free_addr().to_string();
    let [patient, signalled] =
        [&addr, "127.0.0.1:0"].map(|addr| Alone::start("", &["--addr", addr]));
    patient.process.wait_for_output("listening on").await;
    let get = async |path| http().get(format!("http://{addr}{path}")).send().await.unwrap();
    let health = get("/api/v1/health").await;
    assert_eq!(health.status(), 503);
    assert!(health.text().await.unwrap().contains("CDC:ErrNodeNotReady"));
    assert!(get("/metrics").await.text().await.unwrap().contains("\nspanfeed_is_owner 0\n"));

    signalled.process.wait_for_output("cannot join the cluster yet").await;
    signalled.process.signal(Signal::TERM);
    signalled.process.exit().await.assert_code(0);
    patient.assert_refused("PD").await;
}
