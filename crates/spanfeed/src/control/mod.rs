//! `spanfeed cli`: TiKV-CDC's commands, with its output, and a few of our own.

mod changefeed;
mod define;
mod import;
mod info;
mod listing;
pub mod peer;
mod progress;
mod remote;
pub mod shell;
pub mod spelling;
mod unsafely;

use std::path::PathBuf;

use serde::Serialize;
use spanfeed_api::shapes::Keyspan;
use spanfeed_api::{Credentials, Failure, Overview, json};
use spanfeed_cluster::{Etcd, Metadata};

use crate::admin::{Admin, Result};
use crate::args::PdArgs;
use crate::secrets::Secrets;
use crate::{logging, terminal};

#[derive(clap::Parser)]
#[command(mut_args(|arg| arg.global(true)), args_override_self = true)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    /// Without a command, read commands from standard input until `exit`
    #[arg(short, long)]
    interact: bool,
    /// How much to log
    #[arg(long, value_enum, ignore_case = true, default_value = "warn")]
    log_level: logging::Level,
    #[arg(long, hide = true)]
    disable_version_check: bool,
    #[command(flatten)]
    place: Place,
}

/// Where the cluster is.
#[derive(clap::Args)]
struct Place {
    #[command(flatten)]
    pd: PdArgs,
    /// The etcd that the nodes were given [default: the one inside PD]
    #[arg(long, value_name = "ADDRESSES", value_delimiter = ',')]
    etcd: Vec<String>,
    /// The nodes' bearer token, for asking one to check a sink
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// The nodes' secrets, for a check of a sink that cannot wait until one of them runs
    #[arg(long, value_name = "DIRECTORY")]
    secrets_dir: Option<PathBuf>,
    /// Go through this node, as TiCDC's cli does, and not through PD. A new feed is then one of tables
    #[arg(long, value_name = "URL")]
    server: Option<String>,
    /// TiCDC's. There is no other
    #[arg(short, long, hide = true, value_parser = ["default"])]
    namespace: Option<String>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Create, inspect and control feeds
    #[command(subcommand)]
    Changefeed(Box<changefeed::Command>),
    /// Nodes
    #[command(subcommand)]
    Capture(CaptureCommand),
    /// What each node runs
    #[command(subcommand)]
    Processor(ProcessorCommand),
    /// The source's clock
    #[command(subcommand)]
    Tso(TsoCommand),
    /// Take over the feeds of a stopped TiKV-CDC at their checkpoints
    Import(import::Args),
    #[command(hide = true)]
    Unsafe(unsafely::Args),
}

#[derive(clap::Subcommand)]
enum CaptureCommand {
    /// List the nodes
    List,
}

#[derive(clap::Subcommand)]
enum ProcessorCommand {
    /// List the nodes that run each feed
    List,
    /// Show a feed's spans on one node
    Query {
        #[command(flatten)]
        feed: changefeed::Id,
        /// The node's id
        #[arg(short = 'p', long, value_name = "ID")]
        capture_id: String,
    },
}

#[derive(clap::Subcommand)]
enum TsoCommand {
    /// Print a fresh ts
    Query,
}

/// A cluster that has been reached.
struct Cluster {
    admin: Admin,
    credentials: Credentials,
}

/// One feed's spans on one node.
#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
struct TaskStatus {
    keyspans: Option<std::collections::BTreeMap<u64, Keyspan>>,
    operation: Option<serde_json::Map<String, serde_json::Value>>,
    admin_job_type: u8,
}

pub async fn execute(args: Args) -> i32 {
    logging::start(args.log_level);
    match args.command {
        Some(command) => {
            command.execute(&args.place).await.map_or_else(terminal::fail_as_peer, |()| 0)
        }
        None if args.interact => shell::run().await,
        None => {
            terminal::say(
                <Args as clap::CommandFactory>::command().bin_name("spanfeed cli").render_help(),
            );
            0
        }
    }
}

impl Command {
    async fn execute(self, place: &Place) -> Result<()> {
        if let Some(url) = &place.server {
            return remote::execute(url, &place.credentials(), self).await;
        }
        let cluster = place.reach().await?;
        match self {
            Self::Changefeed(command) => command.execute(&cluster).await?,
            Self::Capture(CaptureCommand::List) => list_nodes(&cluster.overview().await?),
            Self::Processor(ProcessorCommand::List) => {
                print(&cluster.overview().await?.processors())
            }
            Self::Processor(ProcessorCommand::Query { feed, capture_id }) => {
                query_processor(&cluster.overview().await?, &feed.changefeed_id, &capture_id)?;
            }
            Self::Tso(TsoCommand::Query) => terminal::say(cluster.admin.pd().now().await?),
            Self::Import(args) => import::execute(&cluster.admin, args).await?,
            Self::Unsafe(args) => unsafely::execute(&cluster.admin, args).await?,
        }
        Ok(())
    }
}

impl Place {
    async fn reach(&self) -> Result<Cluster> {
        let metadata = Metadata::new(Etcd::new(&self.pd.connect().await?, &self.etcd, None)?);
        let secrets = Secrets::new(self.secrets_dir.clone(), self.token_file.clone())?;
        Ok(Cluster { admin: Admin { metadata, secrets }, credentials: self.credentials() })
    }

    fn credentials(&self) -> Credentials {
        let PdArgs { ca, cert, key, .. } = self.pd.clone();
        Credentials { ca, cert, key, token_file: self.token_file.clone() }
    }
}

impl Cluster {
    async fn overview(&self) -> Result<Overview> {
        Ok(self.admin.overview(&self.admin.metadata.view().await?).await)
    }
}

fn list_nodes(overview: &Overview) {
    #[derive(Serialize)]
    #[serde(rename_all = "kebab-case")]
    struct Capture<'a> {
        id: &'a str,
        is_owner: bool,
        address: &'a str,
    }
    let nodes = overview.nodes.iter();
    print(&Vec::from_iter(nodes.map(|node| Capture {
        id: &node.id,
        is_owner: node.is_owner,
        address: &node.address,
    })));
}

fn query_processor(overview: &Overview, feed: &str, node: &str) -> Result<()> {
    #[derive(Serialize)]
    struct Reply {
        status: TaskStatus,
        position: Position,
    }
    #[derive(Serialize)]
    #[serde(rename_all = "kebab-case")]
    struct Position {
        checkpoint_ts: u64,
        resolved_ts: u64,
        count: u64,
        error: Option<spanfeed_api::shapes::FeedError>,
    }
    let spanfeed_api::shapes::Processor { checkpoint_ts, resolved_ts, keyspans, count, error } =
        overview.processor(feed, node)?;
    let status = TaskStatus { keyspans, operation: None, admin_job_type: 0 };
    print(&Reply { status, position: Position { checkpoint_ts, resolved_ts, count, error } });
    Ok(())
}

fn print(value: &impl Serialize) {
    terminal::say(json::text(2, value));
}

/// Asks, and reads one word. Only `y` agrees.
fn confirm(question: impl std::fmt::Display) -> Result<bool> {
    terminal::say(format_args!("{question} [Y/N]"));
    let answer = read_line()
        .ok_or_else(|| refusal("EOF: the question got no answer; --no-confirm skips it"))?;
    Ok(answer.split_whitespace().next().is_some_and(|word| word.eq_ignore_ascii_case("y")))
}

/// `None` at the end of input.
fn read_line() -> Option<String> {
    tokio::task::block_in_place(|| std::io::stdin().lines().next()?.ok())
}

/// An error that has no code.
fn refusal(message: impl std::fmt::Display) -> Failure {
    Failure::refused("", message)
}
