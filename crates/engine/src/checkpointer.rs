//! Turns what the sink has confirmed into a stored checkpoint, and moves the GC hold after it.

use std::convert::Infallible;
use std::time::Duration;

use spanfeed_core::{ErrorKind, Progress, Result, Ts};
use spanfeed_tikv::Pd;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use crate::copy_plan::CopyPlan;
use crate::hold::{Hold, check_safe_point};
use crate::progress::PeerProgress;
use crate::state::{Checkpoints, State};
use crate::status::Status;

const SAVE_INTERVAL: Duration = Duration::from_millis(500);
const HOLD_INTERVAL: Duration = Duration::from_secs(5);

pub(crate) struct Checkpointer {
    pd: Pd,
    checkpoints: Box<dyn Checkpoints>,
    hold: Option<Hold>,
    status: Status,
    handle: CheckpointerHandle,
    events: UnboundedReceiver<CheckpointEvent>,
    stored: State,
    published: watch::Sender<PeerProgress>,
    /// Confirmed by the sink, and not stored yet.
    unsaved: Option<Progress>,
    unsaved_plan: Option<CopyPlan>,
    save_due: Instant,
    /// The lowest ts that any scan behind `unsaved` can have started from.
    scanned_from: Ts,
    /// A scan has ended since the GC safepoint was last read.
    has_unchecked_scan: bool,
}

/// How the passes reach the checkpointer, which outlives them.
#[derive(Clone)]
pub(crate) struct CheckpointerHandle(UnboundedSender<CheckpointEvent>);

#[derive(Debug, PartialEq)]
pub(crate) enum CheckpointEvent {
    Confirmed(Progress),
    /// What is confirmed must be stored at once, because a DDL waits for that.
    Awaited,
    Scanned,
    /// The stream waits for it to be stored.
    Planned(CopyPlan),
}

impl Checkpointer {
    pub fn new(
        pd: Pd,
        checkpoints: Box<dyn Checkpoints>,
        hold: Option<Hold>,
        status: Status,
        stored: State,
    ) -> Self {
        let (handle, events) = CheckpointerHandle::channel();
        Self {
            pd,
            checkpoints,
            hold,
            status,
            handle,
            events,
            scanned_from: stored.needed_ts(),
            stored,
            published: watch::Sender::new(PeerProgress::alone(Ts::ZERO)),
            unsaved: None,
            unsaved_plan: None,
            save_due: Instant::now(),
            has_unchecked_scan: false,
        }
    }

    pub fn handle(&self) -> CheckpointerHandle {
        self.handle.clone()
    }

    /// The stored checkpoint, for a feed that has no other span.
    pub fn subscribe(&self) -> watch::Receiver<PeerProgress> {
        self.published.subscribe()
    }

    /// Returns only to stop the feed. While PD is away the checkpoint waits, and changes flow on.
    pub async fn run(&mut self) -> Result<Infallible> {
        let mut renewal_due = Instant::now() + HOLD_INTERVAL;
        loop {
            let outcome = tokio::select! {
                Some(event) = self.events.recv() => {
                    self.handle_event(event);
                    Ok(())
                }
                () = sleep_until(self.save_due), if self.unsaved.is_some() || self.unsaved_plan.is_some() => {
                    self.save_due = Instant::now() + SAVE_INTERVAL;
                    self.save(false).await
                }
                () = sleep_until(renewal_due), if self.hold.is_some() => {
                    renewal_due = Instant::now() + HOLD_INTERVAL;
                    self.renew().await
                }
            };
            match outcome {
                Err(error) if error.kind() == ErrorKind::Unavailable => {
                    tracing::warn!(%error, "the checkpoint has to wait")
                }
                other => other?,
            }
        }
    }

    /// Stores the latest progress, once it is sure that no scan behind it missed a delete.
    pub async fn save(&mut self, clean: bool) -> Result<()> {
        while let Ok(event) = self.events.try_recv() {
            self.handle_event(event);
        }
        let mut state = State { clean, ..self.stored.clone() };
        if let Some(progress) = &self.unsaved {
            if self.has_unchecked_scan {
                check_safe_point(&self.pd, self.scanned_from).await?;
                self.has_unchecked_scan = false;
            }
            state.set_progress(progress.clone());
        }
        if let Some(plan) = &self.unsaved_plan {
            state.copy_plan = plan.clone();
        }
        self.checkpoints.save(&state).await?;
        self.status.stored(&state);
        self.published.send_replace(PeerProgress {
            planned_ts: state.copy_plan.planned_ts,
            ..PeerProgress::alone(state.progress.min())
        });
        self.scanned_from = state.needed_ts();
        self.stored = state;
        self.unsaved = None;
        self.unsaved_plan = None;
        Ok(())
    }

    pub async fn renew(&self) -> Result<()> {
        match &self.hold {
            Some(hold) => hold.renew(self.stored.needed_ts()).await,
            None => Ok(()),
        }
    }

    fn handle_event(&mut self, event: CheckpointEvent) {
        match event {
            CheckpointEvent::Confirmed(progress) => {
                self.scanned_from = self.scanned_from.min(self.stored.needed_ts_at(progress.min()));
                self.unsaved = Some(progress);
            }
            CheckpointEvent::Awaited => self.save_due = Instant::now(),
            CheckpointEvent::Scanned => self.has_unchecked_scan = true,
            CheckpointEvent::Planned(plan) => {
                self.unsaved_plan = Some(plan);
                self.save_due = Instant::now();
            }
        }
    }
}

impl CheckpointerHandle {
    pub fn channel() -> (Self, UnboundedReceiver<CheckpointEvent>) {
        let (sender, events) = mpsc::unbounded_channel();
        (Self(sender), events)
    }

    pub fn note_confirmed(&self, progress: Progress) {
        self.send(CheckpointEvent::Confirmed(progress));
    }

    pub fn note_planned(&self, plan: CopyPlan) {
        self.send(CheckpointEvent::Planned(plan));
    }

    pub fn save_now(&self) {
        self.send(CheckpointEvent::Awaited);
    }

    /// A read below the GC safepoint gives no error, only too little. So after each scan the
    /// safepoint is read before the checkpoint moves.
    pub fn note_scan(&self) {
        self.send(CheckpointEvent::Scanned);
    }

    fn send(&self, event: CheckpointEvent) {
        let _ = self.0.send(event);
    }
}
