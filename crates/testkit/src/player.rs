//! Plays a recording of real servers to a client, as PD and stores on loopback.

mod history;
mod playback;
mod recording;
mod serve;
mod shared;

use std::sync::{Arc, Mutex};

use spanfeed_proto::pdpb::Timestamp;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use self::playback::Playback;
pub use self::playback::Served;
pub use self::recording::{Recording, gzipped, gzipped_lines};
use self::serve::Node;
use self::shared::Shared;

pub struct Player {
    shared: Arc<Shared>,
    _tasks: JoinSet<()>,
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
            playback: Mutex::new(Playback::new(recording)),
        });
        let serve = |(store, listener)| Node { shared: shared.clone(), store }.serve(listener);
        let mut tasks: JoinSet<()> = listeners.into_iter().map(serve).collect();
        tasks.spawn(shared.clone().play());
        Self { shared, _tasks: tasks }
    }

    /// The flags that name the player as a source.
    pub fn flags(&self) -> Vec<String> {
        let pd = self.shared.pd_addr.to_string();
        let playback = self.shared.playback();
        let Recording { keyspace, v1_range, transactions, .. } = &playback.recording;
        if playback.recording.snapshot.is_some() {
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
        self.shared.playback().is_heard = true;
        let end_ms = crate::ms_of_ts(self.shared.playback().recording.end_ts).cast_signed();
        crate::until("the recording to end", || async {
            self.shared.clock.lock().unwrap().physical > end_ms
        })
        .await;
    }

    pub fn served(&self) -> Served {
        self.shared.playback().served
    }
}
