//! `cli changefeed create` and `update`.

use std::time::Duration;

use spanfeed_api::model::FeedRequest;
use spanfeed_api::{Failure, json};
use spanfeed_cluster::{Definition, new_uuid};
use spanfeed_compat::feed_info::{Info, differences};
use spanfeed_core::{Span, Ts};
use spanfeed_node::admin::{self, Plan, Result};
use spanfeed_node::definition;

use super::cluster::Cluster;
use super::dialog::{confirm, refusal};
use super::feed_id::{Id, Namespace};
use crate::cli::args::request::name;
use crate::cli::args::{ChangeArgs, Existing, KeyArgs, ModeArg};
use crate::cli::terminal;

/// A start further back than this is asked about.
const LAG_UNASKED: Duration = Duration::from_secs(86_400);

#[derive(clap::Args)]
pub struct CreateArgs {
    /// Letters, digits and single hyphens [default: a UUID]
    #[arg(short, long, value_name = "ID")]
    changefeed_id: Option<String>,
    #[command(flatten)]
    namespace: Namespace,
    /// No effect: a feed never starts where changes may have been collected
    #[arg(long)]
    disable_gc_check: bool,
    #[command(flatten)]
    settings: Settings,
}

#[derive(clap::Args)]
pub struct UpdateArgs {
    #[command(flatten)]
    feed: Id,
    /// Go on with another target, or with more keys or tables, since the target holds their data so far
    #[arg(long, conflicts_with = "copy")]
    target_has_data: bool,
    #[command(flatten)]
    settings: Settings,
}

#[derive(clap::Args)]
struct Settings {
    /// Where changes go: tikv://PD[,PD], kafka://BROKER[,BROKER]/TOPIC?protocol=..., pulsar://BROKER/TOPIC?protocol=..., mysql://USER:PASSWORD@HOST:PORT, STORAGE?protocol=... for files, redo://STORAGE or blackhole://
    #[arg(long, value_name = "URI")]
    sink_uri: Option<String>,
    /// What a copy does with the keys or rows that a TiKV or MySQL target already has; only TiKV's can be replaced [default: refuse]
    #[arg(long, value_enum, ignore_case = true, requires = "copy")]
    existing: Option<Existing>,
    /// Changes a second, such as 5000, bytes a second, such as 10MiB, or none
    #[arg(long, value_name = "RATE")]
    rate_limit: Option<String>,
    /// Parameters for the sink, where its URI lacks them: concurrency and max-batch-size
    #[arg(long, value_name = "NAME=VALUE", value_delimiter = ',')]
    opts: Vec<String>,
    /// Check only the syntax of the sink's settings, and do not reach it
    #[arg(long)]
    no_check: bool,
    /// Ask no questions
    #[arg(long)]
    no_confirm: bool,
    /// No effect: unified, memory or file
    #[arg(long, value_name = "NAME")]
    sort_engine: Option<String>,
    /// The schema registry of a table feed in Avro
    #[arg(long, value_name = "URL")]
    schema_registry: Option<String>,
    #[arg(long, hide = true, default_value = "")]
    sort_dir: String,
    #[command(flatten)]
    keys: KeyArgs,
    #[command(flatten)]
    changes: ChangeArgs,
}

pub(super) async fn create(cluster: &Cluster, args: CreateArgs) -> Result<()> {
    let admin = &cluster.admin;
    let now = admin.pd().now().await?;
    let (request, from) = args.request(now)?;
    let plan = admin.plan_create(&request).await?;
    if !args.settings.no_confirm {
        confirm_lag(from, now)?;
    }
    admin.probe_on_node(&plan, &request, &cluster.credentials).await?;
    admin.store(&plan).await?;
    announce("Create changefeed successfully!", &plan);
    Ok(())
}

impl CreateArgs {
    /// The same as [`CreateArgs::request`], for TiCDC's users.
    pub fn request_for_tables(mut self, now: Ts) -> Result<FeedRequest> {
        self.settings.keys.assume(ModeArg::Table);
        let (request, from) = self.request(now)?;
        if self.settings.no_confirm {
            Ok(request)
        } else {
            confirm_lag(from, now).map(|()| request)
        }
    }

    /// With the ts that the feed would start from.
    fn request(&self, now: Ts) -> Result<(FeedRequest, Ts)> {
        let Settings { changes, sort_dir, .. } = &self.settings;
        let mut request = self.settings.request(false)?;
        if request.sink_uri.is_empty() {
            return Err(refusal("Creating changefeed without a sink-uri"));
        }
        if !sort_dir.is_empty() {
            return Err(refusal(
                "a changefeed has no --sort-dir: changes are sorted in each node's --data-dir",
            ));
        }
        request.changefeed_id =
            self.changefeed_id.clone().filter(|id| !id.is_empty()).unwrap_or_else(new_uuid);
        request.namespace.clone_from(&self.namespace.namespace);
        if self.disable_gc_check {
            request
                .config
                .get_or_insert_default()
                .insert("check-gc-safe-point".into(), false.into());
        }
        let bounds = changes.bounds(None);
        let state = bounds.first_state(self.settings.keys.mode(), Span::all(), now)?;
        request.start_ts = changes.start_ts.and_then(|when| when.resolve(now)).map_or(0, |ts| ts.0);
        request.target_ts = bounds.target(&state, now)?.0;

        Ok((request, state.needed_ts()))
    }
}

impl UpdateArgs {
    /// For a node to carry out. `None` if the user thinks better of it.
    pub fn confirmed_request(self, now: Ts) -> Result<Option<FeedRequest>> {
        let mut request = self.settings.request(true)?;
        self.settings.fill_times(&mut request, now);
        request.target_has_data = self.target_has_data;
        request.changefeed_id = self.feed.qualified();
        let agrees = self.settings.no_confirm
            || confirm(format_args!(
                "Could you agree to update changefeed {}",
                request.changefeed_id
            ))?;
        Ok(agrees.then_some(request))
    }
}

pub(super) async fn update(
    cluster: &Cluster,
    UpdateArgs { feed, target_has_data, settings }: UpdateArgs,
) -> Result<()> {
    let admin = &cluster.admin;
    let id = &feed.qualified();
    let mut request = settings.request(true)?;
    request.target_has_data = target_has_data;
    if let Some(feed) = admin.metadata.view().await?.feed(id) {
        drop_repeated_range(&mut request, &feed.definition)?;
    }
    settings.fill_times(&mut request, admin.pd().now().await?);
    let plan = match admin.plan_update(id, &request).await {
        Err(failure) if failure.to_string().ends_with(admin::NOT_STOPPED) => {
            let summary = cluster.overview().await?.feed(id)?.summary();
            return Err(refusal(format_args!(
                "{}\nstatus: {}",
                admin::NOT_STOPPED,
                json::text(1, &summary)
            )));
        }
        plan => plan?,
    };
    let Some(plan @ Plan { before: Some(before), .. }) = &plan else {
        terminal::say(Failure::UNCHANGED);
        return Ok(());
    };
    admin.probe_on_node(plan, &request, &cluster.credentials).await?;
    plan.refuse_gap()?;
    terminal::say("Diff of changefeed config:");
    for line in differences(&before.definition, &plan.feed.definition) {
        terminal::say(line);
    }
    if !settings.no_confirm && !confirm("Could you agree to apply changes above to changefeed")? {
        terminal::say("No update to changefeed.");
        return Ok(());
    }
    admin.store(plan).await?;
    announce("Update changefeed config successfully! ", plan);
    Ok(())
}

/// Scripts pass `update` the flags that they passed `create`. Any other bound stays, to be refused.
fn drop_repeated_range(request: &mut FeedRequest, stored: &Definition) -> Result<()> {
    let asked = definition::range(&request.format, &request.start_key, &request.end_key)?;
    let range = definition::range(&stored.format, &stored.start_key, &stored.end_key)?;
    if asked.start == range.start {
        request.start_key.clear();
    }
    if asked.end == range.end {
        request.end_key.clear();
    }
    Ok(())
}

/// Asks before a feed starts from far back.
pub fn confirm_lag(from: Ts, now: Ts) -> Result<()> {
    let lag = now.since(from);
    let minutes = lag.as_secs() / 60;
    let seconds = (lag.as_millis() % 60_000) as f64 / 1000.0;
    let question = format!(
        "Replicate lag ({}h{}m{seconds}s) is larger than 1 days, large data may cause OOM, confirm to continue at your own risk",
        minutes / 60,
        minutes % 60
    );
    if lag <= LAG_UNASKED || confirm(question)? {
        Ok(())
    } else {
        Err(refusal("abort changefeed create or resume"))
    }
}

impl Settings {
    /// For an update.
    fn fill_times(&self, request: &mut FeedRequest, now: Ts) {
        if let Some(when) = self.changes.start_ts {
            request.start_ts = when.resolve(now).unwrap_or(Ts::ZERO).0;
        }
        if let Some(when) = self.changes.target_ts {
            request.target_ts = when.resolve(now).unwrap_or(Ts::MAX).0;
        }
    }

    fn request(&self, is_update: bool) -> Result<FeedRequest> {
        let option = |pair: &String| {
            let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
            Some((name.trim().to_owned(), value.trim().to_owned()))
                .filter(|(name, _)| !name.is_empty())
        };
        let mut request = FeedRequest {
            sink_uri: self.sink_uri.clone().unwrap_or_default(),
            existing: self.existing.as_ref().map(name).unwrap_or_default(),
            rate_limit: self.rate_limit.clone().unwrap_or_default(),
            opts: self.opts.iter().filter_map(option).collect(),
            no_check: self.no_check,
            sort_engine: self.sort_engine.clone().unwrap_or_default(),
            sink_config: self
                .schema_registry
                .as_deref()
                .map(|url| [("schema-registry".into(), url.into())].into_iter().collect()),
            ..self.keys.request(is_update)?
        };
        self.changes.fill(&mut request);
        Ok(request)
    }
}

fn announce(headline: &str, plan: &Plan) {
    terminal::say(format_args!(
        "{headline}\nID: {}\nInfo: {}",
        plan.id,
        json::text(0, &Info::of(&plan.feed, admin::stored_error(&plan.feed)))
    ));
}
