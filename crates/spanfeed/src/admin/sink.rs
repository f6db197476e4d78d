//! A feed's sink: what its settings say, and whether it can be reached.

use std::time::Duration;

use spanfeed_api::Failure;
use spanfeed_cluster::Feed;
use spanfeed_core::identity::Identity;
use spanfeed_core::{Error, Keyspace, Mode, Progress, Ts, Uri};
use spanfeed_sink::Context;
use spanfeed_sink_kafka::Promises;
use spanfeed_sink_tikv::Target;
use spanfeed_tikv::Pd;

use super::Result;
use crate::args::Selection;
use crate::launch::Source;
use crate::sinks::{self, Destination, Scheme};
use crate::{definition, existing, redo, tables};

/// Leaves a node the time to answer before the API cuts the request off.
const PROBE_PATIENCE: Duration = Duration::from_secs(8);

/// Settings whose syntax is good. They may name files that only the nodes have.
pub struct Sink {
    pub uri: Uri,
    pub selection: Selection,
    pub promises: Promises,
    pub log: Option<spanfeed_redo::Settings>,
    pub context: Context,
    /// The ts that the feed would start from.
    pub from: Ts,
}

impl Sink {
    pub fn of(feed: &Feed) -> Result<Self> {
        let mut selection = definition::selection(&feed.definition, &feed.span())?;
        selection.skip_ddl(&feed.skip_ddl_ts);
        let uri = parse(&definition::sink_uri(&feed.definition)?)?;
        selection.delivery(Some(feed.definition.delivery), feed.definition.delivery)?;
        let log = selection.file.consistent.settings(&uri, selection.mode)?;
        redo::refuse_eager(log.as_ref(), feed.definition.delivery)?;
        let (scheme, keyspace) = (Scheme::of(&uri), Keyspace::raw(0).in_mode(selection.mode));
        let context =
            sinks::lone_context(&feed.uid, feed.span(), keyspace, feed.definition.delivery, 0);
        // To a feed of keys, MySQL is as unknown as it is to TiKV-CDC.
        if selection.mode != Mode::Table && scheme == Scheme::Mysql {
            return Err(unsupported(&uri));
        }
        sinks::refuse_mode(&uri, selection.mode)
            .map_err(|error| Failure::refused("ErrSinkURIInvalid", error))?;
        let promises = match scheme {
            Scheme::Kafka => spanfeed_sink_kafka::check(&uri, &selection.file.kafka(), &context),
            _ => Ok(Promises::default()),
        };
        let promises = promises.map_err(|error| refusal(&uri, error))?;
        sinks::check_uri(&uri, selection.mode, &selection.file.kafka())
            .map_err(|error| refusal(&uri, error))?;
        Ok(Self {
            promises,
            log,
            uri,
            selection,
            context,
            from: feed.slots.iter().map(|slot| slot.state.needs()).max().unwrap_or_default(),
        })
    }

    /// Reaches the source and the sink, and disturbs no writer. Returns the position that the sink
    /// keeps, if it keeps one. `empty` requires that a TiKV target has none of the feed's keys. `identities`
    /// are those before and after an update that must leave no gap.
    pub async fn probe(
        &self,
        pd: &Pd,
        empty: bool,
        identities: Option<&[Identity; 2]>,
    ) -> Result<Option<Progress>> {
        let Self { uri, selection, context, .. } = self;
        let reach = async {
            let source = Source::of(pd.clone(), selection).await?;
            if let Some(log) = &self.log {
                log.probe().await.map_err(|error| Failure::refused("", error))?;
            }
            let sink = async {
                let kafka = selection.file.kafka();
                let destination =
                    Destination::connect(uri.clone(), selection.mode, kafka.clone()).await?;
                destination.refuse_overlap(&source.client).await?;
                if let Some([past, next]) = identities {
                    let mut next = next.clone();
                    next.target.id = destination.id().await?;
                    super::refuse_gap(past, &next)?;
                }
                if let Some(target) = destination.tikv().filter(|_| empty) {
                    existing::refuse_any(target, &context.span, &selection.filter).await?;
                }
                tables::check(&source, selection, &destination, self.from, empty).await?;
                if Scheme::of(uri) == Scheme::Kafka {
                    spanfeed_sink_kafka::probe(uri, &kafka, context).await
                } else {
                    Ok(None)
                }
            };
            sink.await.map_err(|error| refusal(uri, error))
        };
        let late = Error::unavailable(format!(
            "no answer from {uri}, or from the source, in {PROBE_PATIENCE:?}"
        ));
        tokio::time::timeout(PROBE_PATIENCE, reach).await.map_err(|_| refusal(uri, late))?
    }
}

/// A URI of a kind of sink that we have.
pub fn parse(text: &str) -> Result<Uri> {
    let refuse = |why: String| Failure::refused("ErrSinkURIInvalid", why);
    if text.trim().is_empty() {
        return Err(refuse("sink uri invalid: a changefeed needs a sink-uri".into()));
    }
    let uri: Uri = text.parse().map_err(|error| refuse(format!("sink uri invalid: {error}")))?;
    if Scheme::of(&uri) == Scheme::Unknown { Err(unsupported(&uri)) } else { Ok(uri) }
}

fn unsupported(uri: &Uri) -> Failure {
    Failure::refused(
        "ErrSinkURIInvalid",
        format!("the sink scheme ({}) is not supported", uri.scheme()),
    )
}

/// A sink that keeps transactions whole needs all their keys in one span.
pub fn spreads(uri: &Uri, mode: Mode) -> Result<bool> {
    let is_atomic = || Target::is_atomic(uri, mode).map_err(|error| refusal(uri, error));
    Ok(Scheme::of(uri) != Scheme::Tikv || !is_atomic()?)
}

fn refusal(uri: &Uri, error: Error) -> Failure {
    let name = match Scheme::of(uri) {
        Scheme::Kafka => "ErrKafkaInvalidConfig",
        Scheme::Mysql => "ErrMySQLInvalidConfig",
        _ => "ErrTiKVInvalidConfig",
    };
    Failure::refused(name, error)
}
