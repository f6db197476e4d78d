//! The sink alone, with inputs that a feed gives only by chance.

use spanfeed_core::metrics::Metrics;
use spanfeed_core::{BatchBuilder, Budget, ChangeRef, Keyspace, Mode, Result, Span, Ts};
use spanfeed_sink::{
    self as sink, Capabilities, Connector, Context, Delivery, Input, Options, Outbox,
};
use spanfeed_sink_kafka::KafkaConnector;
use spanfeed_testkit::kafka::{Loss, Proxy};
use spanfeed_testkit::until;
use tokio::task::JoinHandle;

use super::*;

struct Running {
    outbox: Outbox,
    capabilities: Capabilities,
    budget: Budget,
    metrics: Metrics,
    task: JoinHandle<Result<()>>,
}

impl Running {
    async fn open(uri: &str, feed_id: &str, span: Span) -> Result<Self> {
        let context =
            Context::standalone(feed_id, span, Keyspace::raw(0), Delivery::Ordered, 1 << 20);
        let destination =
            KafkaConnector.connect(&Options::new(uri.parse()?, Mode::Raw), None).await?;
        let sink = destination.open(&context).await?;
        let (outbox, inbox) = sink::channel(None);
        Ok(Self {
            outbox,
            capabilities: sink.capabilities(),
            budget: context.budget,
            metrics: context.metrics,
            task: tokio::spawn(sink.run(inbox)),
        })
    }

    /// Puts of `key@ts`, each with `size` bytes.
    fn send(&self, changes: &str, size: usize, budget: &Budget) {
        let mut batch = BatchBuilder::default();
        for (key, ts) in changes.split(' ').map(|change| change.split_once('@').unwrap()) {
            batch.push(ChangeRef::put(key.as_bytes(), &vec![0; size], Ts(ts.parse().unwrap())));
        }
        self.outbox.send(Input::Changes(batch.finish(budget)));
    }

    async fn flush(&self, through: u64) {
        assert!(self.outbox.barrier(Ts(through), Ts::ZERO).confirmed().await);
    }

    fn position(&self) -> Option<String> {
        self.capabilities.position.as_ref().map(ToString::to_string)
    }
}

async fn visible(broker: &Broker, topic: &str) -> String {
    let show = |change: Change| format!("{}@{}", change.key.escape_ascii(), change.ts);
    changes(&broker.read(topic).await, "raw").into_iter().map(show).collect::<Vec<_>>().join(" ")
}

#[tokio::test]
async fn the_position_outlives_its_producer_and_resent_changes_are_dropped() {
    let (broker, budget) = (Broker::shared().await, Budget::new(1));
    let topic = broker.topic("cuts");
    let uri = broker.uri(&topic, &format!("protocol=raw&partition-num=1&{EXACTLY_ONCE}"));
    let first = Running::open(&uri, &topic, Span::new("a", "z")).await.unwrap();
    assert_eq!(first.position(), None);
    first.outbox.send(Input::Begin(Span::new("a", "m")));
    first.send("a@1 b@2", 1, &budget);
    first.outbox.send(Input::Begin(Span::new("a", "z")));
    first.send("a@1 n@1 b@2 c@3", 1, &budget);
    first.flush(4).await;
    first.outbox.send(Input::Begin(Span::new("m", "z")));
    first.send("p@5", 1, &budget);
    first.outbox.send(Input::Begin(Span::new("m", "z")));
    first.send("q@6", 1, &budget);
    let expected = "a@1 b@2 n@1 c@3 p@5";
    until("a commit without a barrier", || async { visible(broker, &topic).await == expected })
        .await;
    first.task.abort();

    let second = Running::open(&uri, &topic, Span::new("a", "z")).await.unwrap();
    assert_eq!(second.position().unwrap(), "a..m@4 m..z@5");
    second.outbox.send(Input::Begin(Span::new("a", "z")));
    second.send("d@5 p@5 q@6 r@6", 1, &budget);
    second.flush(6).await;
    until("the rest", || async {
        visible(broker, &topic).await == format!("{expected} d@5 q@6 r@6")
    })
    .await;

    let wider = Running::open(&uri, &topic, Span::all()).await.err().unwrap();
    assert!(wider.to_string().contains("covers the keys a..z"), "{wider}");
}

#[tokio::test]
async fn a_stalled_sink_keeps_to_its_budget_and_a_stopped_one_confirms_nothing() {
    let (broker, changes) = (Broker::shared().await, Budget::new(1));
    let (proxy, topic) = (Proxy::start(broker).await, broker.topic("stalled"));
    let uri = format!("kafka://{}/{topic}?protocol=open-protocol", proxy.addr);
    let running = Running::open(&uri, &topic, Span::all()).await.unwrap();
    running.outbox.send(Input::Begin(Span::all()));
    running.send("first@1", 1, &changes);
    running.flush(1).await;

    proxy.lose(Loss::Requests);
    (2..2000).for_each(|ts| running.send(&format!("k{ts}@{ts}"), 5000, &changes));
    let mut receipt = running.outbox.barrier(Ts(2000), Ts(2000));
    let Running { budget, task, .. } = running;
    until("the budget to fill", || async { budget.used() > budget.limit() / 2 }).await;
    // A round trip to the broker gives a sink that ignored its budget the time to take it all.
    assert_eq!(broker.read(&topic).await.len(), 1);
    assert!(budget.used() <= budget.limit() && changes.used() > 9_000_000);

    task.abort();
    assert!(!receipt.confirmed().await);
    until("all memory to be returned", || async { budget.used() + changes.used() == 0 }).await;
    proxy.lose(Loss::Nothing);
    assert_eq!(broker.read(&topic).await.len(), 1);
}

#[tokio::test]
async fn consume_never_applies_an_aborted_transaction() {
    let (broker, target) = tokio::join!(Broker::shared(), Cluster::simulated(quick()));
    let (topic, budget) = (broker.topic("aborted"), Budget::new(1));
    let uri = broker.uri(&topic, &format!("protocol=raw&partition-num=1&{EXACTLY_ONCE}"));
    let first = Running::open(&uri, &topic, Span::all()).await.unwrap();
    first.send("ghost@1", 1, &budget);
    until("the broker to take it", || async { first.metrics.sent().changes() == 1 }).await;
    first.task.abort();
    let second = Running::open(&uri, &topic, Span::all()).await.unwrap();
    second.send("real@1", 1, &budget);
    second.flush(1).await;

    let consumer = consume(&broker.uri(&topic, ""), &target.uri(), &[]);
    until("the committed change", || async { target.client().get("real").await.is_some() }).await;
    stop(&consumer).await;
    assert_eq!(target.client().get("ghost").await, None);
}
