//! What other programs use. No type of an internal crate shows through it.

use std::path::PathBuf;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures::stream::{self, BoxStream, Stream, StreamExt, TryStreamExt};
use spanfeed_capture::{MEMORY_BYTES_MIN, PdConfig, Source, Tap, TapEvent, check_delivery, spill};
use spanfeed_core::{Filter, Op, Span, Ts};
use spanfeed_engine::{PipelineConfig, State};
use spanfeed_sink::Delivery;

/// Which changes to watch. By default, those of every raw key of the default keyspace from now on.
#[derive(Clone, Debug)]
#[must_use = "nothing is watched until `open`"]
pub struct Watch {
    pd: PdConfig,
    mode: Mode,
    keyspace: Option<String>,
    span: Span,
    after: Option<u64>,
    delivery: Delivery,
    memory_bytes: usize,
}

/// Which of TiKV's interfaces writes the keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mode {
    /// RawKV, on API V2. Versions of a key may be skipped in favour of a later one.
    Raw,
    /// TxnKV, on API V1 or V2. Every committed version is given.
    Txn,
}

/// The stream of a [`Watch`]. It ends only after an error, and rides out the source's failures.
///
/// A reader that falls behind costs no more memory: the backlog waits on disk and in TiKV, whose
/// garbage collection is held for as long as the stream lives.
pub struct Events(BoxStream<'static, Result<Event, Error>>);

/// One item of [`Events`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    /// A key was written or deleted.
    Change(Change),
    /// Every change up to this ts has been given. The first event is the mark that the stream
    /// starts from.
    Resolved(u64),
}

/// One write to one key.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Change {
    /// Without the keyspace's prefix.
    pub key: Vec<u8>,
    /// `None` for a delete.
    pub value: Option<Vec<u8>>,
    /// What a transaction replaced. `None` for a raw key, and for one that was absent or empty.
    pub old_value: Option<Vec<u8>>,
    /// The commit ts.
    pub ts: u64,
    /// Names the transaction. `None` for a raw key.
    pub start_ts: Option<u64>,
    /// When a raw key expires, in Unix seconds.
    pub expires_at: Option<u64>,
}

/// Why a watch cannot start, or go on. Its text says what to do.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(spanfeed_core::Error);

/// What can be done about an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A server is away. Open the watch again later.
    Unavailable,
    /// A setting is wrong, or the disk is full.
    Invalid,
    /// TiKV has collected changes after the ts that was asked for. Read the keys afresh.
    Lost,
}

impl Watch {
    /// Takes PD's members, as `host:port` or URLs.
    pub fn new(pd: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self {
            pd: PdConfig::without_tls(pd),
            mode: Mode::Raw,
            keyspace: None,
            span: Span::all(),
            after: None,
            delivery: Delivery::Ordered,
            memory_bytes: 64 << 20,
        }
    }

    /// Turns TLS on, trusting the authority in this PEM file.
    pub fn ca(mut self, path: impl Into<PathBuf>) -> Self {
        self.pd.ca = Some(path.into());
        self
    }

    /// Shows the certificate in these PEM files, for mutual TLS.
    pub fn identity(mut self, cert: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        self.pd.cert = Some(cert.into());
        self.pd.key = Some(key.into());
        self
    }

    /// Says what the keys are.
    pub fn mode(self, mode: Mode) -> Self {
        Self { mode, ..self }
    }

    /// Names a keyspace of an API V2 cluster.
    pub fn keyspace(self, name: impl Into<String>) -> Self {
        Self { keyspace: Some(name.into()), ..self }
    }

    /// Watches the keys from `start` up to, and without, `end`. An empty `end` means no bound.
    pub fn range(self, start: impl AsRef<[u8]>, end: impl AsRef<[u8]>) -> Self {
        Self { span: Span::new(start.as_ref().to_vec(), end.as_ref().to_vec()), ..self }
    }

    /// Watches the keys that begin with `prefix`, in place of a range.
    pub fn prefix(self, prefix: impl AsRef<[u8]>) -> Self {
        Self { span: Span::with_prefix(prefix.as_ref()), ..self }
    }

    /// Starts with the changes after `ts`, such as the last [`Event::Resolved`] of an earlier
    /// stream. Changes that came after that mark come again.
    pub fn after(self, ts: u64) -> Self {
        Self { after: Some(ts), ..self }
    }

    /// Gives each raw change the moment it arrives, seconds before its turn in commit order. Each
    /// key's versions still come in order.
    pub fn eager(self) -> Self {
        Self { delivery: Delivery::Eager, ..self }
    }

    /// Limits the changes that wait in memory: 64 MiB by default, and at least 4 MiB. Those beyond
    /// it may take half of the free space of the temporary directory.
    pub fn memory(self, bytes: usize) -> Self {
        Self { memory_bytes: bytes.max(MEMORY_BYTES_MIN), ..self }
    }

    /// Reaches the cluster, and subscribes.
    ///
    /// # Errors
    /// If PD cannot be reached, a setting does not fit the cluster, or the start has been collected.
    pub async fn open(self) -> Result<Events, Error> {
        let batches = self.subscribe().await.map_err(Error)?.map_err(Error);
        Ok(Events(batches.map_ok(|it| stream::iter(events(it)).map(Ok)).try_flatten().boxed()))
    }

    async fn subscribe(
        self,
    ) -> spanfeed_core::Result<BoxStream<'static, spanfeed_core::Result<TapEvent>>> {
        let mode = match self.mode {
            Mode::Raw => spanfeed_core::Mode::Raw,
            Mode::Txn => spanfeed_core::Mode::Txn,
        };
        if self.span.is_empty() || self.after == Some(0) {
            let why = "a watch needs a range whose start is below its end, and a ts above 0";
            return Err(spanfeed_core::Error::invalid(why));
        }
        check_delivery(mode, self.delivery)?;
        let pd = self.pd.connect().await?;
        let source = Source::open(pd, mode, self.keyspace.as_deref(), &self.span).await?;
        let start_ts = self.after.map_or(State::start_at(mode, source.clock.last_reading()), Ts);
        let (spill, directory) = spill::scratch(None)?;
        let config = PipelineConfig::new(Filter::default(), self.delivery, spill);
        let state = State::starting(self.span, start_ts);
        Ok(Tap::open(source, config, state, self.memory_bytes, directory)
            .await?
            .into_stream(start_ts))
    }
}

impl Stream for Events {
    type Item = Result<Event, Error>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.0.poll_next_unpin(cx)
    }
}

impl std::fmt::Debug for Events {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Events").finish_non_exhaustive()
    }
}

impl Error {
    /// What can be done about it.
    pub fn kind(&self) -> ErrorKind {
        match self.0.kind() {
            spanfeed_core::ErrorKind::Unavailable => ErrorKind::Unavailable,
            spanfeed_core::ErrorKind::Invalid => ErrorKind::Invalid,
            spanfeed_core::ErrorKind::Lost => ErrorKind::Lost,
        }
    }
}

/// They are copies, so that a program that keeps them does not use up the stream's memory.
fn events(event: TapEvent) -> Vec<Event> {
    let copy = |change: &spanfeed_core::Change| {
        Event::Change(Change {
            key: change.key().to_vec(),
            value: (change.op() == Op::Put).then(|| change.value().to_vec()),
            old_value: Some(change.old_value().to_vec()).filter(|old| !old.is_empty()),
            ts: change.ts().0,
            start_ts: Some(change.start_ts().0).filter(|&ts| ts > 0),
            expires_at: Some(change.expires_at()).filter(|&at| at > 0),
        })
    };
    match event {
        TapEvent::Changes(changes) => changes.iter().map(copy).collect(),
        TapEvent::Table(_) => unreachable!("the library watches only keys"),
        TapEvent::Resolved(ts) => vec![Event::Resolved(ts.0)],
    }
}
