//! A simulated process: a runtime with a clock of its own, which runs only when it is stepped.
//! Dropping it is a crash, and not stepping it is a freeze.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Barrier};
use std::time::Duration;

use tokio::runtime::{Builder, Runtime};

use crate::ambient::{end_waits_at_once, now_ms};

/// Numbers a machine. The servers, which no fault here can cut off from one another, have none.
pub type Host = usize;
pub const SERVERS: Host = Host::MAX;

static RUNNING: AtomicUsize = AtomicUsize::new(SERVERS);

pub struct Process {
    pub runtime: Runtime,
    host: Host,
    /// Its milliseconds in a thousand true ones.
    pace: u64,
    born_ms: u64,
    /// On its own clock.
    age_ms: u64,
    pool: Arc<Pool>,
}

/// Holds the thread for blocking calls back until all else waits, and all else back until it is
/// done, so that the two never race.
struct Pool {
    has_thread: AtomicBool,
    meeting: Barrier,
}

/// The machine whose code runs now.
pub fn running() -> Host {
    RUNNING.load(SeqCst)
}

impl Process {
    pub fn new(host: Host, pace: u64) -> Self {
        let pool = Arc::new(Pool { has_thread: AtomicBool::new(false), meeting: Barrier::new(2) });
        let [named, started, stopped, parked] = [(); 4].map(|()| pool.clone());
        let runtime = Builder::new_current_thread()
            .enable_time()
            .start_paused(true)
            .max_blocking_threads(1)
            .thread_keep_alive(Duration::ZERO)
            // The one hook that runs on the thread that asks for another.
            .thread_name_fn(move || {
                named.has_thread.store(true, SeqCst);
                "blocking".into()
            })
            .on_thread_start(move || {
                end_waits_at_once();
                started.meeting.wait();
            })
            .on_thread_stop(move || _ = stopped.meeting.wait())
            .on_thread_park(move || parked.drain())
            .build()
            .expect("a runtime without I/O needs nothing of the machine");
        Self { runtime, host, pace, born_ms: now_ms(), age_ms: 0, pool }
    }

    /// Runs up to the present.
    pub fn step(&mut self) {
        let behind = self.catch_up();
        self.run(async { tokio::time::sleep(behind).await });
    }

    /// Finds that the time has passed without it, as a process does that was frozen.
    pub fn thaw(&mut self) {
        let behind = self.catch_up();
        self.run(async { tokio::time::advance(behind).await });
    }

    pub fn run<T>(&self, work: impl Future<Output = T>) -> T {
        RUNNING.store(self.host, SeqCst);
        let outcome = self.runtime.block_on(work);
        self.pool.drain();
        RUNNING.store(SERVERS, SeqCst);
        outcome
    }

    fn catch_up(&mut self) -> Duration {
        let age_ms = (now_ms() - self.born_ms) * self.pace / 1000;
        Duration::from_millis(age_ms - std::mem::replace(&mut self.age_ms, age_ms))
    }
}

impl Pool {
    fn drain(&self) {
        if self.has_thread.swap(false, SeqCst) {
            self.meeting.wait();
            self.meeting.wait();
        }
    }
}
