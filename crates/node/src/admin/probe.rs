//! Whether a plan's source and sink can be reached, and would take the feed.

use std::time::Duration;

use futures::future::{FutureExt, select_ok};
use spanfeed_api::model::FeedRequest;
use spanfeed_api::{Client, Credentials, Failure};
use spanfeed_cluster::Feed;
use spanfeed_core::{Error, Keyspace, Progress, Ts};
use spanfeed_feed::{ConnectedFeed, FeedSpec, gaps, identity};
use spanfeed_sink::Context;

use super::handle::{Admin, Result};
use super::plan::Plan;
use super::request;
use crate::secrets::redact;

/// Leaves a node the time to answer before the API cuts the request off.
const PROBE_TIMEOUT: Duration = Duration::from_secs(8);

impl Admin {
    /// Probes from this process. It disturbs no writer.
    pub async fn probe(&self, plan: &Plan) -> Result<()> {
        let feed = self.secrets.reveal(&plan.feed, &self.connectors)?;
        let position = self.reach(plan, &feed).await.map_err(|failure| failure.reword(redact))?;
        let old_target = plan.before.as_ref().and_then(|before| before.definition.target_ts);
        gaps::refuse_later_target(old_target, plan.feed.target_ts(), position.as_ref())?;
        Ok(gaps::refuse_later_start(plan.feed.definition.start_ts, position.as_ref())?)
    }

    /// Has a node probe, because it is the nodes that must reach the sink and have its files.
    pub async fn probe_on_node(
        &self,
        plan: &Plan,
        request: &FeedRequest,
        credentials: &Credentials,
    ) -> Result<()> {
        if !plan.needs_probe() && !plan.wants_probe() {
            return Ok(());
        }
        if request.no_check && !plan.needs_probe() {
            tracing::warn!(
                "the sink has not been reached: only the syntax of its settings is checked"
            );
            return Ok(());
        }
        let path = match plan.before {
            None => "/api/v1/probe".to_owned(),
            Some(_) => format!("/api/v1/changefeeds/{}/probe", plan.id),
        };
        let client = Client::new(credentials)?;
        match self.live_node(&client).await? {
            Ok(address) => client.post(&address, &path, request).await,
            Err(_) if plan.needs_probe() => self.probe(plan).await,
            Err(why) => {
                tracing::warn!(
                    "the sink has not been reached, because {why}: only the syntax of its settings is checked"
                );
                Ok(())
            }
        }
    }

    /// The address of the first node to answer, or why none did.
    pub async fn live_node(&self, client: &Client) -> Result<Result<String, String>> {
        let view = self.metadata.view().await?;
        let reach = async |address: String| client.reach(&address).await.map(|()| address);
        let tries =
            Vec::from_iter(view.nodes().map(|(_, node)| reach(node.address.clone()).boxed_local()));
        if tries.is_empty() {
            return Ok(Err("no node is running".into()));
        }
        Ok(match select_ok(tries).await {
            Ok((address, _)) => Ok(address),
            Err(error) => Err(format!("there was {error}")),
        })
    }

    /// Returns the position that the sink keeps, if it keeps one. `feed` has its secrets.
    async fn reach(&self, plan: &Plan, feed: &Feed) -> Result<Option<Progress>> {
        let spec = request::validate(&self.connectors, feed)?;
        let from = if plan.copy.is_some() && plan.before.is_some() {
            self.pd().now().await?
        } else {
            feed.slots.iter().map(|slot| slot.state.needed_ts()).max().unwrap_or_default()
        };
        match tokio::time::timeout(PROBE_TIMEOUT, self.ask_sink(plan, &spec, from)).await {
            Ok(position) => position,
            Err(_) => {
                let uri = &spec.options.uri;
                let why = format!("no answer from {uri}, or from the source, in {PROBE_TIMEOUT:?}");
                Err(Failure::refused(spec.properties.error_code, why))
            }
        }
    }

    /// `from` is the ts that the feed would start from.
    async fn ask_sink(&self, plan: &Plan, spec: &FeedSpec, from: Ts) -> Result<Option<Progress>> {
        let source = spec.selection.open_source(self.pd().clone()).await?;
        if let Some(log) = &spec.redo_log {
            log.probe().await.map_err(|error| Failure::refused("", error))?;
        }
        let ask = async {
            let feed = ConnectedFeed::new(spec.clone(), source, spec.connect(None).await?).await?;
            let span = spec.selection.span.clone();
            let keyspace = Keyspace::raw(0).in_mode(spec.selection.mode);
            let mut context = Context::standalone(&plan.feed.uid, span, keyspace, spec.delivery, 0);
            if let Some([past, next]) = &plan.identities {
                let mut next = next.clone();
                next.target.id = feed.destination.id().await?;
                identity::refuse_gap(past, &next)?;
                context.pins = self.metadata.pins(&plan.id, &plan.feed);
            }
            feed.check_target(from, plan.needs_empty_target().then_some(plan.copy_target)).await?;
            feed.destination.probe(&context).await
        };
        let refuse = |error: Error| {
            Failure::refused(error.code().unwrap_or(spec.properties.error_code), error)
        };
        ask.await.map_err(refuse)
    }
}
