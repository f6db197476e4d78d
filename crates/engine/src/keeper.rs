//! Turns what the sink has confirmed into a stored checkpoint, and moves the GC hold after it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use spanfeed_core::{ErrorKind, Progress, Result, Ts};
use spanfeed_tikv::Pd;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::{Instant, sleep_until};

use crate::hold::check_safe_point;
use crate::{Checkpoints, Hold, State, Status};

const SAVE_INTERVAL: Duration = Duration::from_millis(500);
const HOLD_INTERVAL: Duration = Duration::from_secs(5);

pub(crate) struct Keeper {
    pd: Pd,
    checkpoints: Box<dyn Checkpoints>,
    hold: Option<Hold>,
    status: Status,
    updates: UnboundedReceiver<Progress>,
    pub stored: State,
    /// Confirmed by the sink, and not stored yet.
    unsaved: Option<Progress>,
    /// The lowest ts that any scan behind `unsaved` can have started from.
    scanned_from: Ts,
    /// A scan has ended since the GC safepoint was last read.
    pub scanned: Arc<AtomicBool>,
    check_due: bool,
    /// Asks for the next checkpoint to be stored at once.
    pub hurry: Arc<tokio::sync::Notify>,
}

impl Keeper {
    pub fn new(
        pd: Pd,
        checkpoints: Box<dyn Checkpoints>,
        hold: Option<Hold>,
        status: Status,
        updates: UnboundedReceiver<Progress>,
        stored: State,
    ) -> Self {
        Self {
            pd,
            checkpoints,
            hold,
            status,
            updates,
            scanned_from: stored.needs(),
            stored,
            scanned: Arc::default(),
            check_due: false,
            hurry: Arc::default(),
            unsaved: None,
        }
    }

    /// Returns only to stop the feed. While PD is away the checkpoint waits, and changes flow on.
    pub async fn run(&mut self) -> Result<std::convert::Infallible> {
        let (mut save_at, mut renew_at) = (Instant::now(), Instant::now() + HOLD_INTERVAL);
        loop {
            let outcome = tokio::select! {
                Some(progress) = self.updates.recv() => {
                    self.note(progress);
                    Ok(())
                }
                () = self.hurry.notified() => {
                    save_at = Instant::now();
                    Ok(())
                }
                () = sleep_until(save_at), if self.unsaved.is_some() => {
                    save_at = Instant::now() + SAVE_INTERVAL;
                    self.save(false).await
                }
                () = sleep_until(renew_at), if self.hold.is_some() => {
                    renew_at = Instant::now() + HOLD_INTERVAL;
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
        while let Ok(progress) = self.updates.try_recv() {
            self.note(progress);
        }
        let mut state = State { clean, ..self.stored.clone() };
        if let Some(progress) = &self.unsaved {
            self.check_due |= self.scanned.swap(false, Ordering::SeqCst);
            if self.check_due {
                check_safe_point(&self.pd, self.scanned_from).await?;
                self.check_due = false;
            }
            state.progress = progress.clone();
        }
        self.checkpoints.save(&state).await?;
        self.status.stored(&state);
        (self.scanned_from, self.stored, self.unsaved) = (state.needs(), state, None);
        Ok(())
    }

    pub async fn renew(&self) -> Result<()> {
        match &self.hold {
            Some(hold) => hold.renew(self.stored.needs()).await,
            None => Ok(()),
        }
    }

    fn note(&mut self, progress: Progress) {
        self.scanned_from = self.scanned_from.min(self.stored.needs_at(progress.min()));
        self.unsaved = Some(progress);
    }
}
