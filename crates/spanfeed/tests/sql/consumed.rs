//! A topic or a folder that a feed writes, and that `consume` applies afterwards.

use std::process::Command;

use serde_json::Value;
use spanfeed_testkit::kafka::Broker;
use tempfile::TempDir;

const BINARY: &str = env!("CARGO_BIN_EXE_spanfeed");

pub struct Topic {
    place: Place,
    /// The sink URI of the feed that writes it.
    pub uri: String,
}

enum Place {
    Kafka { broker: &'static Broker, name: String },
    Folder(TempDir),
}

impl Topic {
    pub async fn new(query: &str) -> Self {
        let broker = Broker::shared().await;
        let name = broker.topic("script");
        Self { uri: broker.uri(&name, query), place: Place::Kafka { broker, name } }
    }

    pub fn in_folder(query: &str) -> Self {
        let folder = TempDir::new().unwrap();
        let uri = format!("file://{}?flush-interval=100ms&{query}", folder.path().display());
        Self { uri, place: Place::Folder(folder) }
    }

    /// Reads all of it into `target_uri`, in a group that it also returns.
    pub fn consume(&self, target_uri: &str) -> (Command, String) {
        let group = format!("group-{}", fastrand::u64(..));
        let query = format!("consumer-group-id={group}");
        let upstream = match &self.place {
            Place::Kafka { broker, name } => broker.uri(name, &query),
            Place::Folder(folder) => format!("file://{}?{query}", folder.path().display()),
        };
        let mut command = Command::new(BINARY);
        command.args(["consume", "--mode=table", "--upstream-uri", &upstream]);
        command.args(["--downstream-uri", target_uri]);
        (command, group)
    }

    /// What a group has committed once it has applied all.
    pub async fn end(&self) -> i64 {
        match &self.place {
            Place::Kafka { broker, name } => broker.read(name).await.len() as i64,
            Place::Folder(folder) => number_in(folder, "metadata", "checkpoint-ts").unwrap(),
        }
    }

    pub async fn committed(&self, group: &str) -> i64 {
        match &self.place {
            Place::Kafka { broker, name } => broker.committed(group, name).await,
            Place::Folder(folder) => {
                number_in(folder, &format!("_spanfeed/consumers/{group}"), "applied-ts")
                    .unwrap_or(0)
            }
        }
    }
}

fn number_in(folder: &TempDir, file: &str, member: &str) -> Option<i64> {
    let content = std::fs::read(folder.path().join(file)).ok()?;
    serde_json::from_slice::<Value>(&content).unwrap()[member].as_i64()
}
