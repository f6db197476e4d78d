//! A topic that a feed writes, and that `consume` applies afterwards.

use std::process::Command;

use spanfeed_testkit::kafka::Broker;

const BINARY: &str = env!("CARGO_BIN_EXE_spanfeed");

pub struct Topic {
    broker: &'static Broker,
    name: String,
    /// The sink URI of the feed that writes it.
    pub uri: String,
}

impl Topic {
    pub async fn new(query: &str) -> Self {
        let broker = Broker::shared().await;
        let name = broker.topic("script");
        Self { broker, uri: broker.uri(&name, query), name }
    }

    /// Reads all of it into `target_uri`, in a group that it also returns.
    pub fn consume(&self, target_uri: &str) -> (Command, String) {
        let group = self.broker.topic("group");
        let upstream = self.broker.uri(&self.name, &format!("consumer-group-id={group}"));
        let mut command = Command::new(BINARY);
        command.args(["consume", "--mode=table", "--upstream-uri", &upstream]);
        command.args(["--downstream-uri", target_uri]);
        (command, group)
    }

    pub async fn record_count(&self) -> i64 {
        self.broker.read(&self.name).await.len() as i64
    }

    pub async fn committed(&self, group: &str) -> i64 {
        self.broker.committed(group, &self.name).await
    }
}
