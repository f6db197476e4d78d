//! `cli import`.

use spanfeed_compat::import::{self, ImportPlan, Imported};
use spanfeed_core::Uri;
use spanfeed_node::admin::{Admin, Result};

use super::dialog::refusal;
use crate::cli::terminal::say;

#[derive(clap::Args)]
pub struct Args {
    /// Only these feeds [default: all]
    #[arg(short, long, value_name = "IDS", value_delimiter = ',')]
    changefeed_id: Vec<String>,
    /// Make every check and say what would be imported, but store nothing
    #[arg(long)]
    dry_run: bool,
}

pub async fn execute(admin: &Admin, args: Args) -> Result<()> {
    let plan = ImportPlan::new(admin, args.changefeed_id).await?;
    for (id, why) in &plan.skipped {
        say(format_args!("{id}: skipped, {why}"));
    }
    if !plan.refused.is_empty() {
        let lines =
            String::from_iter(plan.refused.iter().map(|(id, why)| format!("\n{id}: {why}")));
        return Err(refusal(format_args!("nothing is imported; -c chooses feeds{lines}")));
    }
    for (id, checkpoint, Imported { feed, notes }) in &plan.feeds {
        if !args.dry_run {
            import::store(admin, id, feed).await?;
        }
        let uri = Uri::mask(&feed.definition.sink_uri);
        say(format_args!("{id}: {} at {}, to {uri}", feed.state.name(), checkpoint.described()));
        for note in notes {
            say(format_args!("  {note}"));
        }
    }
    let verb = if args.dry_run { "Would import" } else { "Imported" };
    say(format_args!("{verb} {} changefeeds", plan.feeds.len()));
    Ok(())
}
