//! `cli changefeed`.

use std::ffi::OsString;

use spanfeed_api::model::ResyncRequest;
use spanfeed_api::{Client, DEFAULT_NAMESPACE, Failure, FeedInfo, json, split_id};
use spanfeed_compat::replies;
use spanfeed_compat::ticdc::Server;
use spanfeed_node::admin::Result;

use super::cluster::Cluster;
use super::dialog::{print, refusal, say_explanation};
use super::feed_id::{Id, Namespace};
use super::listing::{self, Output, Row};
use super::{define, progress, resume, tables};
use crate::cli::args::request::spell;
use crate::cli::terminal;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Create a feed
    Create(define::CreateArgs),
    /// Change a paused feed's settings, or any feed's rate limit
    Update(define::UpdateArgs),
    /// List the feeds, with the state and checkpoint of each
    List {
        /// No effect: every feed is listed
        #[arg(short, long)]
        all: bool,
        /// How to print them
        #[arg(short, long, value_enum, ignore_case = true, default_value = "json")]
        output: Output,
        #[command(flatten)]
        namespace: Namespace,
    },
    /// Show a feed's settings, checkpoint and spans
    Query {
        #[command(flatten)]
        feed: Id,
        /// Only its state, checkpoint and error
        #[arg(short, long)]
        simple: bool,
    },
    /// Say why a feed is behind, and what to do about it
    Explain(Id),
    /// List a feed's tables, with the state, checkpoint and last verification of each
    Tables(tables::Args),
    /// Stop a feed, and keep its checkpoint
    Pause(Id),
    /// Run a feed again from its checkpoint
    Resume(resume::Args),
    /// Stop a feed, and forget it
    Remove {
        #[command(flatten)]
        feed: Id,
        /// No effect
        #[arg(short, long)]
        force: bool,
    },
    /// Print a feed's rate and lag until interrupted
    Statistics(progress::StatisticsArgs),
    /// Wait until the sink has every write made before now
    Wait(progress::WaitArgs),
    /// Copy a feed's keys or some of its tables again, and delete from the target what the source lacks
    Resync(ResyncArgs),
}

#[derive(clap::Args)]
pub struct ResyncArgs {
    #[command(flatten)]
    feed: Id,
    /// A table to empty in the target and copy, while the others run on; may be repeated
    #[arg(long = "table", value_name = "DB.TABLE", conflicts_with_all = ["start_key", "end_key"])]
    tables: Vec<String>,
    /// The first key to copy [default: the feed's first]
    #[arg(long, value_name = "KEY", default_value = "", hide_default_value = true)]
    start_key: OsString,
    /// The key just past those to copy [default: the end of the feed's range]
    #[arg(long, value_name = "KEY", default_value = "", hide_default_value = true)]
    end_key: OsString,
    /// How --start-key and --end-key are spelled
    #[arg(long, value_parser = ["hex", "raw", "escaped"], ignore_case = true, default_value = "hex")]
    format: String,
    /// No effect: it asks no questions
    #[arg(long, hide = true)]
    no_confirm: bool,
}

impl Command {
    pub(super) async fn execute(self, cluster: &Cluster) -> Result<()> {
        let admin = &cluster.admin;
        match self {
            Self::Create(args) => define::create(cluster, args).await,
            Self::Update(args) => define::update(cluster, args).await,
            Self::List { output, namespace, .. } => {
                list(cluster, output, &namespace.namespace).await
            }
            Self::Query { feed, simple: true } => {
                let overview = cluster.overview().await?;
                let summary = overview.feeds.get(&feed.qualified()).map(FeedInfo::summary);
                terminal::say(json::text(1, &summary.unwrap_or_default()));
                Ok(())
            }
            Self::Query { feed, simple: false } => query(cluster, &feed.qualified()).await,
            Self::Explain(feed) => {
                let explanation = admin.explain(&feed.qualified()).await?;
                say_explanation(&explanation.answer, &explanation.next_step);
                Ok(())
            }
            Self::Tables(args) => list_tables(cluster, args).await,
            Self::Pause(feed) => unless_unknown(admin.pause(&feed.qualified()).await),
            Self::Resume(args) => {
                let id = args.feed.qualified();
                let view = admin.metadata.view().await?;
                let from = view.feed(&id).map(|feed| view.needed_ts(feed));
                let request = args.confirmed_request(from, admin.pd().now().await?)?;
                unless_unknown(admin.resume(&id, &request).await)
            }
            Self::Remove { feed, .. } => unless_unknown(admin.remove(&feed.qualified()).await),
            Self::Statistics(args) => progress::statistics(cluster, args).await,
            Self::Wait(args) => progress::wait(admin, args).await,
            Self::Resync(ResyncArgs { feed, start_key, end_key, format, tables, .. }) => {
                let id = feed.qualified();
                let [format, start_key, end_key] =
                    spell(&format.to_ascii_lowercase(), &start_key, &end_key)?;
                admin.resync(&id, &ResyncRequest { format, start_key, end_key, tables }).await?;
                terminal::say(format_args!(
                    "Resync of {id} is stored; `changefeed wait -c {id}` waits for its end"
                ));
                Ok(())
            }
        }
    }
}

/// Unless another namespace is named, it lists those of all.
async fn list(cluster: &Cluster, output: Output, namespace: &str) -> Result<()> {
    let mut overview = cluster.overview().await?;
    if namespace != DEFAULT_NAMESPACE {
        overview.feeds.retain(|id, _| split_id(id).0 == namespace);
    }
    if overview.nodes.is_empty() && !overview.feeds.is_empty() {
        tracing::warn!("no node is running, so no feed makes progress");
    }
    if output == Output::Table {
        let rows = overview.feeds.iter().map(|(id, feed)| Row {
            id,
            state: feed.state,
            checkpoint: spanfeed_core::Ts(feed.checkpoint),
            error: feed.error.as_ref().map_or("", |error| &error.message),
        });
        listing::print(rows, cluster.admin.pd().now().await?);
        return Ok(());
    }
    print(&replies::feeds(&overview));
    Ok(())
}

/// What is counted for each table is only in the nodes' memory.
async fn list_tables(cluster: &Cluster, args: tables::Args) -> Result<()> {
    let address = cluster.admin.live_node(&Client::new(&cluster.credentials)?).await?;
    let address =
        address.map_err(|why| refusal(format!("only a node can list tables, and {why}")))?;
    tables::execute(&Server::new(&address, &cluster.credentials)?, args).await
}

async fn query(cluster: &Cluster, id: &str) -> Result<()> {
    let view = cluster.admin.metadata.view().await?;
    let stored = view.feed(id).ok_or_else(|| Failure::no_feed(id))?;
    let overview = cluster.admin.overview(&view).await;
    print(&replies::feed(&overview, id, stored)?);
    Ok(())
}

/// TiKV-CDC exits 0 for an id that it does not know, and scripts clean up that way.
fn unless_unknown(outcome: Result<()>) -> Result<()> {
    match outcome {
        Err(failure) if failure.is("ErrChangeFeedNotExists") => {
            tracing::warn!("{failure}");
            Ok(())
        }
        outcome => outcome,
    }
}
