//! Writers on a local folder, driven by hand.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use spanfeed_core::metrics::Metrics;
use spanfeed_core::{
    BatchBuilder, Budget, ChangeRef, Fence, Keyspace, Mode, Op, Progress, Result, Span, Ts,
};
use spanfeed_sink::{
    self as sink, Barrier, Capabilities, Context, Delivery, Inbox, Input, Outbox, Receipt, Sink,
};
use tempfile::TempDir;
use tokio::time::Instant;

use crate::task::{Task, spawn};
use crate::{Config, Depth, Host, Identity, Log, Manifest, Merge, Plan, Settings};

mod damage;
mod table_retention;
mod tables;

const DEADLINE: Duration = Duration::from_secs(120);

struct Feed {
    settings: Settings,
    log: Log,
    mode: Mode,
    has_sink: bool,
    /// What the sinks of all writers have been given.
    seen: Arc<Mutex<Vec<String>>>,
    /// Those sinks refuse their barriers.
    refuses: Arc<AtomicBool>,
    dir: TempDir,
}

struct Writer {
    outbox: Outbox,
    checkpoint: Arc<AtomicU64>,
    task: Task<Result<()>>,
}

struct Recorder {
    seen: Arc<Mutex<Vec<String>>>,
    refuses: Arc<AtomicBool>,
}

impl Feed {
    fn new(has_sink: bool) -> Self {
        let dir = TempDir::new().unwrap();
        let sink = format!("redo://file://{}", dir.path().display()).parse().unwrap();
        let settings = Config::default().settings(&sink).unwrap().unwrap();
        let [flush_interval, poll_interval] = [Duration::from_millis(2); 2];
        let settings = Settings { flush_interval, poll_interval, ..settings };
        Self {
            log: Log::new(&settings.storage, "feed"),
            settings,
            mode: Mode::Raw,
            has_sink,
            seen: Arc::default(),
            refuses: Arc::default(),
            dir,
        }
    }

    fn writer(&self, id: u64, span: Span, from: u64) -> Writer {
        let checkpoint = Arc::new(AtomicU64::new(from));
        let plan = Plan {
            name: "feed".into(),
            feed: Identity {
                whole: None,
                id: "feed".into(),
                mode: self.mode,
                cluster_id: 7,
                keyspace_id: 0,
                filter: Default::default(),
                copy_ts: Ts::ZERO,
                has_sink: self.has_sink,
                adds_tables: false,
            },
            whole: Span::all(),
            from: Progress::new(span.clone(), Ts(from)),
            target_ts: Ts::MAX,
            rate: None.into(),
            file_budget: Budget::new(1 << 20),
            read_back_budget: Budget::new(1 << 18),
            host: Box::new(checkpoint.clone()),
        };
        let context = Context {
            feed_id: "feed".into(),
            span: span.clone(),
            writer: Some(sink::Writer {
                id,
                predecessors: Vec::new(),
                fence: Fence::until(Instant::now()),
            }),
            keyspace: Keyspace::raw(0),
            delivery: Delivery::Ordered,
            clock: None,
            budget: Budget::default(),
            metrics: Metrics::new("feed"),
            pins: std::sync::Arc::new(spanfeed_core::MemoryPins::default()),
            began_empty: false,
            feed_name: "feed".into(),
            copy_ts: Ts::ZERO,
            start_ts: Ts::ZERO,
            holding: None,
        };
        let recorder = Recorder { seen: self.seen.clone(), refuses: self.refuses.clone() };
        let recorder = self.has_sink.then(|| Box::new(recorder) as _);
        let (outbox, inbox) = sink::channel(None);
        outbox.send(Input::Begin(span));
        let task = spawn(crate::open(&self.settings, plan, &context, recorder).run(inbox));
        Writer { outbox, checkpoint, task }
    }

    async fn wait(&self, holds: impl Fn(&Manifest) -> bool) -> Manifest {
        let poll = async {
            loop {
                match self.log.manifest().await {
                    Ok(manifest) if holds(&manifest) => return manifest,
                    _ => tokio::time::sleep(Duration::from_millis(2)).await,
                }
            }
        };
        tokio::time::timeout(DEADLINE, poll).await.expect("the manifest gets there")
    }

    fn seen(&self) -> String {
        let mut seen = self.seen.lock().clone();
        seen.sort();
        seen.join(" ")
    }
}

impl Writer {
    /// Sends changes such as `a=1@5 -b@6`, and then a barrier.
    fn send(&self, changes: &str, through: u64, scans: &[(u64, u64)]) -> Receipt {
        let mut batch = BatchBuilder::default();
        for (text, ts) in changes.split_whitespace().filter_map(|word| word.split_once('@')) {
            let ts = Ts(ts.parse().unwrap());
            batch.push(match text.split_once('=') {
                Some((key, value)) => ChangeRef::put(key.as_bytes(), value.as_bytes(), ts),
                None => ChangeRef::delete(&text.as_bytes()[1..], ts),
            });
        }
        self.outbox.send(Input::Changes(batch.finish(&Budget::default())));
        let (mut barrier, receipt) = Barrier::new(Ts(through), Ts(through));
        barrier.scans = scans.iter().map(|&(start, end)| (Ts(start), Ts(end))).collect();
        self.outbox.send(Input::Barrier(barrier));
        receipt
    }
}

impl Host for Arc<AtomicU64> {
    fn checkpoint(&self) -> Ts {
        Ts(self.load(SeqCst))
    }

    fn set_recoverable(&self, _: Ts) {}
}

impl Sink for Recorder {
    fn capabilities(&self) -> Capabilities {
        Capabilities::default()
    }

    fn run(self: Box<Self>, mut inbox: Inbox) -> BoxFuture<'static, Result<()>> {
        Box::pin(async move {
            while let Some(input) = inbox.recv().await {
                match input {
                    Input::Begin(_) => {}
                    Input::Table(event) => self.seen.lock().extend(tables::show(&event)),
                    Input::Changes(changes) => {
                        self.seen.lock().extend(changes.iter().map(|it| it.to_string()))
                    }
                    Input::Barrier(barrier) if self.refuses.load(SeqCst) => barrier.refuse(),
                    Input::Barrier(barrier) => barrier.confirm(),
                }
            }
            Ok(())
        })
    }
}

/// Everything that a restore would apply.
async fn contents(log: &Log) -> Result<String> {
    let manifest = log.manifest().await?;
    let catalog = log.catalog(&manifest, manifest.floor, Ts::MAX).await?;
    let files = [log.base(&manifest).await?, catalog.files].concat();
    log.check(&files, Depth::Changes, 0, |_, checked| checked).await?;
    let mut merge = Merge::new(log, files, manifest.floor, Ts::MAX, 0);
    let mut words = Vec::new();
    while merge.advance().await? {
        let ChangeRef { op, key, value, ts, .. } = merge.change();
        words.push(match op {
            Op::Put => format!("{}={}@{ts}", key.escape_ascii(), value.escape_ascii()),
            Op::Delete => format!("-{}@{ts}", key.escape_ascii()),
        });
    }
    Ok(words.join(" "))
}

#[tokio::test]
async fn the_sink_waits_for_a_silent_span_and_for_the_end_of_any_spans_scan() {
    let feed = Feed::new(true);
    let low = feed.writer(1, Span::new("", "m"), 10);
    let high = feed.writer(2, Span::new("m", ""), 10);
    let mut first = low.send("a=1@12", 15, &[]);
    let mut second = low.send("b=1@25", 30, &[]);
    let manifest = feed.wait(|it| it.logged.to_string() == "..m@30 m..@10").await;
    assert_eq!((manifest.cut(), feed.seen()), (Some(Ts(10)), String::new()));

    let _ = high.send("", 30, &[(20, 35)]);
    assert!(first.confirmed().await);
    let manifest = feed.wait(|it| it.resolved() == Ts(30)).await;
    assert_eq!((manifest.cut(), &*feed.seen()), (Some(Ts(20)), "a=1@12"));
    assert_eq!(second.confirmed().now_or_never(), None);

    for mut receipt in [low.send("", 40, &[]), high.send("x=1@35", 40, &[]), second] {
        assert!(receipt.confirmed().await);
    }
    assert_eq!(feed.seen(), "a=1@12 b=1@25 x=1@35");
    let manifest = feed.log.manifest().await.unwrap();
    assert_eq!(feed.log.cut_at(&manifest, Ts(34)).await, Ok(Some(Ts(20))));
}

#[tokio::test]
async fn a_successor_fences_its_predecessor_repeats_nothing_and_takes_back_no_cut() {
    let feed = Feed::new(true);
    let old = feed.writer(1, Span::all(), 10);
    old.checkpoint.store(12, SeqCst);
    assert!(old.send("a=1@12 b=1@15 b=2@15", 20, &[]).confirmed().await);
    feed.seen.lock().clear();

    let new = feed.writer(3, Span::all(), 10);
    let _ = new.send("a=1@12 b=2@15", 25, &[(10, 28)]);
    assert_eq!(feed.wait(|it| it.resolved() == Ts(25)).await.cut(), Some(Ts(20)));
    assert!(!old.send("z=1@21", 99, &[]).confirmed().await);
    assert!(old.task.await.unwrap().unwrap_err().to_string().contains("taken over"));
    let stale = feed.writer(2, Span::new("a", "b"), 10).task.await.unwrap();
    assert!(stale.unwrap_err().to_string().contains("a later writer"));
    let ahead = feed.writer(4, Span::all(), 26).task.await.unwrap();
    assert!(ahead.unwrap_err().to_string().contains("has gone on to 26"));

    assert!(new.send("c=1@28", 30, &[]).confirmed().await);
    assert_eq!(feed.seen(), "b=2@15 c=1@28");
    assert_eq!(contents(&feed.log).await.unwrap(), "a=1@12 b=1@15 b=2@15 c=1@28");
}

#[tokio::test]
async fn a_long_scan_holds_few_barriers_and_a_cut_short_delivery_leaves_nothing_half() {
    let feed = Feed::new(true);
    let writer = feed.writer(1, Span::all(), 10);
    let mut receipts = Vec::from_iter((11..500).map(|ts| writer.send("", ts, &[(10, 1000)])));
    feed.wait(|it| it.resolved() == Ts(499)).await;
    receipts.retain_mut(|receipt| !receipt.is_waived());
    assert!((1..=21).contains(&receipts.len()), "{}", receipts.len());

    let mut half = BatchBuilder::default();
    half.push(ChangeRef::put(b"a", b"half", Ts(600)));
    writer.outbox.send(Input::Changes(half.finish(&Budget::default())));
    assert!(writer.outbox.last_barrier().confirmed().await);
    assert!(receipts.iter_mut().all(Receipt::is_waived));
    writer.outbox.send(Input::Begin(Span::all()));
    assert!(writer.send("a=whole@600", 1000, &[]).confirmed().await);
    assert_eq!(
        (&*feed.seen(), &*contents(&feed.log).await.unwrap()),
        ("a=whole@600", "a=whole@600")
    );
}

#[tokio::test]
async fn a_refusal_of_the_sink_reaches_the_feed_and_the_changes_go_again() {
    let feed = Feed::new(true);
    let writer = feed.writer(1, Span::all(), 10);
    feed.refuses.store(true, SeqCst);
    let mut receipt = writer.send("a=1@12", 20, &[]);
    assert!(!receipt.confirmed().await);
    assert!(receipt.was_refused());
    assert!(!writer.outbox.last_barrier().confirmed().await);

    feed.refuses.store(false, SeqCst);
    writer.outbox.send(Input::Begin(Span::all()));
    assert!(writer.send("a=1@12", 20, &[]).confirmed().await);
    assert_eq!(feed.seen(), "a=1@12 a=1@12");
    assert_eq!(contents(&feed.log).await.unwrap(), "a=1@12");
}

#[tokio::test]
async fn indexes_keep_the_manifest_short_and_keep_the_gaps() {
    let feed = Feed::new(false);
    let writer = feed.writer(1, Span::all(), 0);
    let mut expected = Vec::new();
    for ts in (10..=800).step_by(10) {
        expected.push(format!("k=v@{ts}"));
        assert!(writer.send(expected.last().unwrap(), ts, &[(ts - 5, ts)]).confirmed().await);
    }
    let manifest = feed.wait(|it| it.files.len() < 20).await;
    assert!(manifest.gaps.all().len() < 20);
    assert_eq!(contents(&feed.log).await.unwrap(), expected.join(" "));
    for (ts, cut) in [(104, 104), (107, 105), (799, 795)] {
        assert_eq!(feed.log.cut_at(&manifest, Ts(ts)).await, Ok(Some(Ts(cut))));
    }
}

/// Each round is many times the memory for compaction, so its runs are merged in two file_commands.
#[tokio::test]
async fn compaction_keeps_each_keys_last_value_and_leaves_no_other_file() {
    let mut feed = Feed::new(false);
    feed.settings.retention = Some(Duration::from_millis(1));
    let writer = feed.writer(1, Span::all(), 0);
    let mut rng = fastrand::Rng::with_seed(1);
    let mut state = std::collections::BTreeMap::new();
    for round in 1..=2 {
        let start = Ts::from_parts(round * 1000, 0).0;
        let mut changes = String::new();
        for ts in start..start + 4000 {
            let key = format!("k{}", rng.u32(..2000));
            let value = format!("{ts:0400}");
            if rng.u8(..4) == 0 {
                changes += &format!("-{key}@{ts} ");
                state.remove(&key);
            } else {
                changes += &format!("{key}={value}@{ts} ");
                state.insert(key, value);
            }
        }
        let floor = start + 5000;
        assert!(writer.send(&changes, floor, &[]).confirmed().await);
        writer.checkpoint.store(floor, SeqCst);
        let _ = writer.send("", Ts(floor).plus(Duration::from_millis(500)).0, &[]);
        let manifest = feed.wait(|it| it.floor == Ts(floor)).await;
        let expected =
            Vec::from_iter(state.iter().map(|(key, value)| format!("{key}={value}@{floor}")));
        assert!(manifest.is_whole() && contents(&feed.log).await.unwrap() == expected.join(" "));
        let needed = feed.log.base(&manifest).await.unwrap().len() + 1;
        feed.wait(|_| {
            std::fs::read_dir(feed.dir.path().join("feed/files")).unwrap().count() == needed
        })
        .await;
    }
}
