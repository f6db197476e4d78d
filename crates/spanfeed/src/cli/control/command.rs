//! The subcommands of `cli`, carried out on the cluster's metadata.

use spanfeed_compat::replies;
use spanfeed_node::admin::Result;

use super::cluster::ClusterArgs;
use super::dialog::print;
use super::feed_id::Id;
use super::{changefeed, import, unsafe_commands};
use crate::cli::terminal;

#[derive(clap::Subcommand)]
pub enum Command {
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
    /// Take over the feeds of TiKV-CDC or TiCDC at their checkpoints
    Import(import::Args),
    #[command(hide = true)]
    Unsafe(unsafe_commands::Args),
}

#[derive(clap::Subcommand)]
pub enum CaptureCommand {
    /// List the nodes
    List,
}

#[derive(clap::Subcommand)]
pub enum ProcessorCommand {
    /// List the nodes that run each feed
    List,
    /// Show a feed's spans on one node
    Query {
        #[command(flatten)]
        feed: Id,
        /// The node's id
        #[arg(short = 'p', long, value_name = "ID")]
        capture_id: String,
    },
}

#[derive(clap::Subcommand)]
pub enum TsoCommand {
    /// Print a fresh ts
    Query,
}

impl Command {
    pub async fn execute(self, cluster: &ClusterArgs) -> Result<()> {
        let cluster_id = cluster.cluster_id.clone();
        let cluster = cluster.reach().await?;
        match self {
            Self::Changefeed(command) => command.execute(&cluster).await?,
            Self::Capture(CaptureCommand::List) => {
                print(&replies::captures(&cluster.overview().await?))
            }
            Self::Processor(ProcessorCommand::List) => {
                print(&cluster.overview().await?.processors())
            }
            Self::Processor(ProcessorCommand::Query { feed, capture_id }) => {
                let overview = cluster.overview().await?;
                print(&replies::processor(&overview, &feed.qualified(), &capture_id)?);
            }
            Self::Tso(TsoCommand::Query) => terminal::say(cluster.admin.pd().now().await?),
            Self::Import(args) => import::execute(&cluster.admin, cluster_id, args).await?,
            Self::Unsafe(args) => unsafe_commands::execute(&cluster.admin, args).await?,
        }
        Ok(())
    }
}
