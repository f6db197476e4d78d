//! `cli unsafe`. It touches only spanfeed's own keys and GC holds, never TiKV-CDC's.

use spanfeed_node::admin::{Admin, Result};

use super::dialog::{confirm, refusal};
use crate::cli::terminal;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    /// Ask no questions
    #[arg(long, global = true)]
    no_confirm: bool,
}

#[derive(clap::Subcommand, PartialEq)]
enum Command {
    /// Print the cluster's keys in etcd
    ShowMetadata,
    /// Forget every feed, and end the cluster's GC holds
    Reset,
    /// End the cluster's GC holds; a live owner puts its own back
    DeleteServiceGcSafepoint,
}

pub async fn execute(admin: &Admin, Args { command, no_confirm }: Args) -> Result<()> {
    let question = "Confirm that you know what this command will do and use it at your own risk";
    if command != Command::ShowMetadata && !no_confirm && !confirm(question)? {
        return Err(refusal("abort meta command"));
    }
    match command {
        Command::ShowMetadata => {
            let pairs = admin.stored().await?;
            for (key, value) in &pairs {
                terminal::say(format_args!("Key: {key}, Value: {value}"));
            }
            terminal::say(format_args!("Show {} KVs", pairs.len()));
        }
        Command::Reset => {
            admin.metadata.reset().await?;
            terminal::say("reset and all metadata truncated in PD!");
        }
        Command::DeleteServiceGcSafepoint => {
            admin.metadata.release_holds().await?;
            terminal::say("CDC service GC safepoint truncated in PD!");
        }
    }
    Ok(())
}
