//! `cli changefeed`.

use std::ffi::OsString;

use serde::Serialize;
use spanfeed_api::shapes::{Lock, ResumeRequest, ResyncRequest, Summary};
use spanfeed_api::{Failure, FeedInfo, json};

use super::info::{self, Info};
use super::listing::{self, Output, Row};
use super::{Cluster, TaskStatus, define, print, progress};
use crate::admin::Result;
use crate::args::SkipDdlArgs;
use crate::args::request::spell;
use crate::terminal;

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
    /// Stop a feed, and keep its checkpoint
    Pause(Id),
    /// Run a feed again from its checkpoint
    Resume {
        #[command(flatten)]
        feed: Id,
        #[command(flatten)]
        skip_ddl: SkipDdlArgs,
        /// Go on although the target has been replaced, since the new one holds all that was delivered
        #[arg(long)]
        target_has_data: bool,
        /// Ask no questions
        #[arg(long)]
        no_confirm: bool,
    },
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
    /// Copy a feed's keys again, and delete from a TiKV target those that the source lacks
    Resync(ResyncArgs),
}

#[derive(clap::Args)]
pub struct Id {
    /// The feed's id
    #[arg(short, long, value_name = "ID")]
    pub changefeed_id: String,
}

#[derive(clap::Args)]
pub struct ResyncArgs {
    #[command(flatten)]
    feed: Id,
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
            Self::List { output, .. } => list(cluster, output).await,
            Self::Query { feed, simple: true } => {
                let overview = cluster.overview().await?;
                let summary = overview.feeds.get(&feed.changefeed_id).map(FeedInfo::summary);
                terminal::say(json::text(1, &summary.unwrap_or_default()));
                Ok(())
            }
            Self::Query { feed, simple: false } => query(cluster, &feed.changefeed_id).await,
            Self::Explain(feed) => {
                let explanation = admin.explain(&feed.changefeed_id).await?;
                say_explanation(&explanation.answer, &explanation.next_step);
                Ok(())
            }
            Self::Pause(feed) => unless_unknown(admin.pause(&feed.changefeed_id).await),
            Self::Resume {
                feed: Id { changefeed_id: id },
                skip_ddl,
                target_has_data,
                no_confirm,
            } => {
                let view = admin.metadata.view().await?;
                if let Some(feed) = view.feed(&id).filter(|_| !no_confirm) {
                    define::confirm_lag(view.needs(feed), admin.pd().now().await?)?;
                }
                let request = ResumeRequest { skip_ddl: skip_ddl.ts, target_has_data };
                unless_unknown(admin.resume(&id, &request).await)
            }
            Self::Remove { feed, .. } => unless_unknown(admin.remove(&feed.changefeed_id).await),
            Self::Statistics(args) => progress::statistics(cluster, args).await,
            Self::Wait(args) => progress::wait(admin, args).await,
            Self::Resync(ResyncArgs {
                feed: Id { changefeed_id: id },
                start_key,
                end_key,
                format,
                ..
            }) => {
                let [format, start_key, end_key] =
                    spell(&format.to_ascii_lowercase(), &start_key, &end_key)?;
                admin.resync(&id, &ResyncRequest { format, start_key, end_key }).await?;
                terminal::say(format_args!(
                    "Resync of {id} is stored; `changefeed wait -c {id}` waits for its end"
                ));
                Ok(())
            }
        }
    }
}

async fn list(cluster: &Cluster, output: Output) -> Result<()> {
    #[derive(Serialize)]
    struct Listing<'a> {
        id: &'a str,
        summary: Summary,
    }
    let overview = cluster.overview().await?;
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
    print(&Vec::from_iter(
        overview.feeds.iter().map(|(id, feed)| Listing { id, summary: feed.summary() }),
    ));
    Ok(())
}

async fn query(cluster: &Cluster, id: &str) -> Result<()> {
    #[derive(Serialize)]
    #[serde(rename_all = "kebab-case")]
    struct Reply<'a> {
        info: Info,
        status: Status,
        count: u64,
        task_status: Vec<Task<'a>>,
        #[serde(skip_serializing_if = "Option::is_none")]
        lock: Option<Lock>,
    }
    #[derive(Serialize)]
    #[serde(rename_all = "kebab-case")]
    struct Status {
        resolved_ts: u64,
        checkpoint_ts: u64,
        admin_job_type: u8,
    }
    #[derive(Serialize)]
    #[serde(rename_all = "kebab-case")]
    struct Task<'a> {
        capture_id: &'a str,
        status: TaskStatus,
    }
    let view = cluster.admin.metadata.view().await?;
    let (stored, overview) =
        (view.feed(id).ok_or_else(|| Failure::no_feed(id))?, cluster.admin.overview(&view).await);
    let (feed, admin_job_type) = (overview.feed(id)?, info::admin_job_type(stored.state));
    let task = |capture_id| {
        let keyspans = feed.processor(capture_id).keyspans;
        let operation = keyspans.as_ref().map(|_| Default::default());
        Task { capture_id, status: TaskStatus { keyspans, operation, admin_job_type } }
    };
    print(&Reply {
        info: Info::of(stored, feed.error.clone()),
        status: Status {
            resolved_ts: feed.resolved,
            checkpoint_ts: feed.checkpoint,
            admin_job_type,
        },
        count: feed.count(),
        task_status: overview.task_nodes(feed).map(task).collect(),
        lock: feed.lock.clone(),
    });
    Ok(())
}

pub(super) fn say_explanation(answer: &str, next_step: &str) {
    terminal::say(answer);
    if !next_step.is_empty() {
        terminal::say(format_args!("Next step: {next_step}"));
    }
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
