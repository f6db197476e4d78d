//! Streams a log's files into a sink, and keeps a bookmark of what the sink has confirmed.

use std::collections::VecDeque;
use std::time::Duration;

use futures::FutureExt;
use spanfeed_core::{Budget, Error, Mode, Result, Ts};
use spanfeed_feed::DataDir;
use spanfeed_redo::{Bookmark, FileEntry, InputBuilder, Log, Merge};
use spanfeed_sink::{self as sink, Context, Delivery, Input, Outbox, Receipt, Sink};
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout};

use crate::log::size;
use crate::options::{ProgressBar, StartProgress};

pub const BOOKMARK: &str = "bookmark";
const BATCH_BYTES: usize = 128 << 10;
const BARRIER_INTERVAL: Duration = Duration::from_millis(500);
const BASE_FILES_PER_BARRIER: usize = 8;
const STOP_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Replay<'a> {
    pub log: &'a Log,
    pub context: &'a Context,
    pub mode: Mode,
    pub memory_bytes: usize,
    pub data_dir: Option<DataDir>,
    pub progress: StartProgress,
    /// It goes from the bookmark's `through` to its `bound`.
    pub bookmark: Bookmark,
}

struct Pump<'a> {
    replay: Replay<'a>,
    sink: Outbox,
    budget: Budget,
    batch: InputBuilder,
    /// Open barriers, and the bookmark that each one earns.
    open: VecDeque<(Receipt, Bookmark)>,
    changes: u64,
    progress: ProgressBar,
}

impl Replay<'_> {
    /// Returns how many changes it applied.
    pub async fn run(
        self,
        sink: Box<dyn Sink>,
        base: Vec<FileEntry>,
        files: Vec<FileEntry>,
    ) -> Result<u64> {
        let (outbox, inbox) = sink::channel(None);
        let mut task = JoinSet::new();
        task.spawn(sink.run(inbox));
        let pump = Pump {
            budget: Budget::new(self.memory_bytes / 4),
            progress: (self.progress)("applying", size(&base) + size(&files)),
            batch: InputBuilder::new(self.mode),
            replay: self,
            sink: outbox,
            open: VecDeque::new(),
            changes: 0,
        };
        let pumped = tokio::select! {
            pumped = pump.run(base, files) => pumped,
            Some(Ok(Err(error))) = task.join_next() => return Err(error),
        };
        // A sink that fails also drops its barriers, and the sink knows why.
        match timeout(STOP_TIMEOUT, task.join_next()).await {
            Ok(Some(Ok(Err(error)))) => Err(error),
            _ => pumped,
        }
    }

    async fn save(&self, bookmark: &Bookmark) -> Result<()> {
        match &self.data_dir {
            Some(data_dir) => data_dir.write(BOOKMARK, bookmark.encode()).await,
            None => Ok(()),
        }
    }
}

impl Pump<'_> {
    async fn run(mut self, base: Vec<FileEntry>, files: Vec<FileEntry>) -> Result<u64> {
        self.replay.save(&self.replay.bookmark).await?;
        self.sink.send(Input::Begin(self.replay.context.span.clone()));
        // In ordered delivery no barrier may part the changes of one ts.
        let is_eager = self.replay.context.delivery == Delivery::Eager;
        for files in base.chunks(if is_eager { BASE_FILES_PER_BARRIER } else { usize::MAX }) {
            self.send_all(files.to_vec()).await?;
            self.replay.bookmark.base_files += files.len();
            // A base of tables has barriers of its own, and the next must not go back.
            let floor = self.replay.bookmark.base_ts.unwrap_or_default();
            self.ask(if is_eager { Ts::ZERO } else { floor }).await?;
        }
        let bookmark = &mut self.replay.bookmark;
        bookmark.through = bookmark.through.max(bookmark.base_ts.unwrap_or_default());
        self.send_all(files).await?;
        self.ask(self.replay.bookmark.bound).await?;
        while !self.open.is_empty() {
            self.open[0].0.confirmed().await;
            self.note_answers().await?;
        }
        Ok(self.changes)
    }

    async fn send_all(&mut self, files: Vec<FileEntry>) -> Result<()> {
        let Replay { log, memory_bytes, ref bookmark, .. } = self.replay;
        let mut merge = Merge::new(log, files, bookmark.through, bookmark.bound, memory_bytes / 2)
            .in_mode(self.replay.mode)
            .resuming();
        let mut ts = Ts::ZERO;
        let mut counted = 0;
        let mut asked = Instant::now();
        let mut is_due = false;
        while merge.advance().await? {
            let change = merge.change();
            // A schema can be older than where this began.
            if is_due && change.ts > ts && ts > self.replay.bookmark.through {
                self.ask(ts).await?;
                asked = Instant::now();
                is_due = false;
            }
            ts = change.ts;
            self.changes += 1;
            self.batch.push_merged(&merge)?;
            if self.batch.cost() >= BATCH_BYTES {
                self.send_batch().await;
                (self.progress)(merge.finished_bytes() - counted);
                counted = merge.finished_bytes();
                is_due = asked.elapsed() >= BARRIER_INTERVAL;
            }
        }
        (self.progress)(merge.finished_bytes() - counted);
        Ok(())
    }

    async fn send_batch(&mut self) {
        if !self.batch.is_empty() {
            self.budget.room().await;
            for input in self.batch.finish(&self.budget) {
                self.sink.send(input);
            }
        }
    }

    /// Asks whether all so far is durable, which includes every change up to `through`.
    async fn ask(&mut self, through: Ts) -> Result<()> {
        self.send_batch().await;
        let bookmark = &self.replay.bookmark;
        let earned = Bookmark { through: through.max(bookmark.through), ..bookmark.clone() };
        self.open.push_back((self.sink.barrier(through, through), earned));
        self.note_answers().await
    }

    async fn note_answers(&mut self) -> Result<()> {
        let mut earned = None;
        while let Some((receipt, _)) = self.open.front_mut()
            && let Some(is_confirmed) = receipt.confirmed().now_or_never()
        {
            if !is_confirmed {
                return Err(Error::unavailable("the sink gave up"));
            }
            earned = self.open.pop_front();
        }
        match earned {
            Some((_, bookmark)) => self.replay.save(&bookmark).await,
            None => Ok(()),
        }
    }
}
