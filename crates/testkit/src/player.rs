//! Plays a recording of real servers to a client, as PD and stores on loopback.

mod history;
mod serve;
mod stage;
mod tape;

use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use spanfeed_proto::pdpb::Timestamp;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use self::serve::Node;
pub use self::stage::Served;
use self::stage::Stage;
pub use self::tape::{Recording, gzipped, gzipped_lines};

/// How many times faster than it was recorded a recording is played.
const SPEED: u32 = 8;

pub struct Player {
    shared: Arc<Shared>,
    _tasks: JoinSet<()>,
}

struct Shared {
    pd_addr: SocketAddr,
    stage: Mutex<Stage>,
    /// PD's clock, which shows the time of the recording.
    clock: Mutex<Timestamp>,
}

impl Player {
    /// Starts to play. The recording waits wherever the client has yet to subscribe.
    pub async fn start(mut recording: Recording) -> Self {
        let bind = || async { TcpListener::bind("127.0.0.1:0").await.unwrap() };
        let mut listeners = vec![(0, bind().await)];
        for store in recording.stores.values_mut() {
            let listener = bind().await;
            store.address = listener.local_addr().unwrap().to_string();
            store.status_address.clear();
            listeners.push((store.id, listener));
        }
        let shared = Arc::new(Shared {
            pd_addr: listeners[0].1.local_addr().unwrap(),
            clock: Mutex::new(Timestamp {
                physical: recording.steps[0].0.cast_signed(),
                ..Default::default()
            }),
            stage: Mutex::new(Stage::new(recording)),
        });
        let serve = |(store, listener)| Node { shared: shared.clone(), store }.serve(listener);
        let mut tasks: JoinSet<()> = listeners.into_iter().map(serve).collect();
        tasks.spawn(shared.clone().play());
        Self { shared, _tasks: tasks }
    }

    /// The flags that name the player as a source.
    pub fn flags(&self) -> Vec<String> {
        let (pd, stage) = (self.shared.pd_addr.to_string(), self.shared.stage());
        let Recording { keyspace, v1_range, transactions, .. } = &stage.recording;
        if stage.recording.snapshot.is_some() {
            return ["--pd", &pd, "--mode", "table", "--tz", "UTC"].map(str::to_owned).into();
        }
        let mode = if transactions.is_some() { "txn" } else { "raw" };
        let mut flags = vec!["--pd", &pd, "--keyspace", keyspace, "--mode", mode];
        flags.extend(
            v1_range.iter().flat_map(|[start, end]| ["--start-key", start, "--end-key", end]),
        );
        flags.into_iter().map(str::to_owned).collect()
    }

    /// Plays to the end, whether or not anybody listens.
    pub async fn finish(&self) {
        self.shared.stage().is_heard = true;
        let end_ms = crate::ms_of_ts(self.shared.stage().recording.end_ts).cast_signed();
        crate::until("the recording to end", || async {
            self.shared.clock.lock().unwrap().physical > end_ms
        })
        .await;
    }

    pub fn served(&self) -> Served {
        self.shared.stage().served
    }
}

impl Shared {
    async fn play(self: Arc<Self>) {
        let times: Vec<_> =
            self.stage().recording.steps.iter().map(|&(unix_ms, _)| unix_ms).collect();
        for unix_ms in times {
            let ahead = unix_ms.cast_signed() - self.clock.lock().unwrap().physical;
            // Steps that came close together are played together, since no sleep is that short.
            if ahead >= 20 {
                self.pass(Duration::from_millis(ahead.cast_unsigned()), SPEED).await;
            }
            while !self.stage().play() {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        }
        loop {
            self.pass(Duration::from_secs(1), 1).await;
            self.stage().repeat_marks();
        }
    }

    async fn pass(&self, time: Duration, speed: u32) {
        tokio::time::sleep(time / speed).await;
        let mut clock = self.clock.lock().unwrap();
        *clock =
            Timestamp { physical: clock.physical + time.as_millis() as i64, ..Default::default() };
    }

    fn timestamp(&self, count: u32) -> Timestamp {
        let mut clock = self.clock.lock().unwrap();
        clock.logical += i64::from(count);
        *clock
    }

    fn stage(&self) -> MutexGuard<'_, Stage> {
        self.stage.lock().unwrap()
    }
}
