//! `spanfeed playground`, which is simulated whatever the other tests run on.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use spanfeed_testkit::{Api, Client, Contents, Feed, Pd, Process, Signal, Workload, free_addr};

use crate::common::*;

pub struct Playground {
    process: Process,
    pub addr: String,
}

impl Playground {
    pub async fn start(args: &[&str]) -> Self {
        let addr = free_addr().to_string();
        let process =
            Process::spawn(Command::new(BINARY).args(["playground", "--addr", &addr]).args(args));
        spanfeed_testkit::until("the playground", || async {
            process.assert_running();
            process.stdout() == "ready\n"
        })
        .await;
        Self { process, addr }
    }

    pub fn pd(&self) -> Pd {
        Pd::new(vec![self.addr.clone()], None)
    }

    fn feed_to(&self, target: &Self) -> Feed {
        Feed::with_source(
            BINARY,
            vec!["--pd".into(), self.addr.clone()],
            &format!("tikv://{}", target.addr),
        )
    }
}

#[tokio::test]
async fn the_flags_shape_the_cluster() {
    let source = Playground::start(&[
        "--stores",
        "5",
        "--regions",
        "7",
        "--tikv-version",
        "6.5",
        "--keyspaces",
        "a,b",
    ])
    .await;
    let target = Playground::start(&["--api-version", "1ttl"]).await;
    let stores = source.pd().stores().await;
    assert!(
        stores.len() == 5 && stores.iter().all(|store| store.version.starts_with("6.5.")),
        "{stores:?}"
    );
    assert_eq!(source.pd().keyspace_id("b").await, 2);

    let feed = started(source.feed_to(&target)).await;
    put_each(&Client::new(source.pd(), Api::V2, 0), "k=v").await;
    wait_for_listing(&Client::new(target.pd(), Api::V1Ttl, 0), "k=v").await;
    assert_eq!(feed.metric("regions").await, 7.0);

    run(Command::new(BINARY).args(["playground", "--addr", &source.addr]))
        .await
        .assert_refused(&[&source.addr]);
    let mut no_stores = Command::new(BINARY);
    run(no_stores.args(["playground", "--addr", "127.0.0.1:0", "--stores", "0"]))
        .await
        .assert_refused(&["stores"]);
    source.process.signal(Signal::INT);
    assert!(source.process.exit().await.assert_code(0).stderr.contains("simulated"));
}

#[tokio::test]
async fn under_chaos_and_kill_9_two_playgrounds_end_equal() {
    let source = Playground::start(&["--chaos", "--seed", "11", "--regions", "8"]).await;
    let target = Playground::start(&["--chaos", "--seed", "12"]).await;
    let (ours, theirs) =
        (Client::new(source.pd(), Api::V2, 0), Client::new(target.pd(), Api::V2, 0));
    let mut feed = started(source.feed_to(&target)).await;
    let (workload, mut rng) = (Workload::start(&ours, 11), fastrand::Rng::with_seed(11));
    for _ in 0..4 {
        workload.advance(rng.u64(20..120)).await;
        feed.kill();
        feed.start().await;
    }
    let acknowledged = workload.stop().await;
    feed.wait_for_checkpoint(source.pd().now().await).await;
    let replica = Contents::read(&theirs).await;
    acknowledged.assert_same(&replica);
    Contents::read(&ours).await.assert_same(&replica);
}

fn build_go_client() -> PathBuf {
    let program = Path::new(env!("CARGO_TARGET_TMPDIR")).join("goclient");
    let mut build = Command::new("go");
    let build = build
        .current_dir(testdata("goclient"))
        .args(["build", "-buildvcs=false", "-o"])
        .arg(&program);
    let built = build.output().expect("this test needs Go");
    assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
    program
}

fn go_client(source: &Playground, target: &Playground) -> Command {
    static PROGRAM: LazyLock<PathBuf> = LazyLock::new(build_go_client);
    let mut client = Command::new(&*PROGRAM);
    client.args(["-source", &source.addr, "-target", &target.addr]);
    client
}

#[tokio::test]
#[ignore = "slow; run scripts/test-slow"]
async fn tikvs_own_go_client_runs_a_bank_whose_replica_always_balances() {
    let start = async |seed| {
        Playground::start(&["--mode", "txn", "--chaos", "--regions", "4", "--seed", seed]).await
    };
    let (source, target) = (start("21").await, start("22").await);
    let mut client = go_client(&source, &target);
    let mut feed = started(source.feed_to(&target).args(&["--mode", "txn"])).await;
    let bank = Process::spawn(client.args(["-bank", "10m"]));
    for round in 1..=3 {
        bank.wait_for_output(&format!("round {}\n", 2 * round)).await;
        feed.kill();
        feed.start().await;
    }
    bank.signal(Signal::INT);
    assert!(bank.exit().await.assert_code(0).stdout.contains("equal"));
}

#[tokio::test]
async fn tikvs_own_go_client_writes_to_one_playground_and_reads_from_the_other() {
    let (source, target) = (
        Playground::start(&["--regions", "4"]).await,
        Playground::start(&["--regions", "9"]).await,
    );
    let mut client = go_client(&source, &target);
    let feed = started(source.feed_to(&target)).await;
    assert!(run(&mut client).await.assert_code(0).stdout.starts_with("equal"));

    feed.stop().await;
    run(client.args(["-timeout", "5s"])).await.assert_code(1);
}
