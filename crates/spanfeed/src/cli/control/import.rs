//! `cli import`.

use spanfeed_compat::import::{self, ImportPlan, ImportRequest, Imported};
use spanfeed_core::Uri;
use spanfeed_node::admin::{Admin, Result};

use super::dialog::refusal;
use crate::cli::terminal::say;

#[derive(clap::Args)]
pub struct Args {
    /// Only these feeds; one outside TiCDC's default namespace is NAMESPACE.ID [default: all]
    #[arg(short, long, value_name = "IDS", value_delimiter = ',')]
    changefeed_id: Vec<String>,
    /// Make every check and say what would be imported, but store nothing
    #[arg(long)]
    dry_run: bool,
    /// The --tz of TiCDC's servers, which its metadata does not hold [default: that of our nodes]
    #[arg(long, value_name = "ZONE")]
    tz: Option<String>,
}

pub async fn execute(admin: &Admin, cluster: String, args: Args) -> Result<()> {
    let request = ImportRequest { ids: args.changefeed_id, cluster, zone: args.tz };
    let plan = ImportPlan::new(admin, request).await?;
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
