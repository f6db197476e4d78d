//! `spanfeed verify`: compares a source with its target.

use std::time::Duration;

use spanfeed_core::Result;
use spanfeed_core::key::Readable;
use spanfeed_verify::{Outcome, VerifyOptions};

use crate::cli::args::{ChangeArgs, KeyArgs, PdArgs};
use crate::cli::{logging, terminal};

#[derive(clap::Args)]
#[command(mut_args = hide_unused)]
pub struct Args {
    /// The target, as the feed names it: tikv://PD[,PD]
    #[arg(long, value_name = "URI")]
    sink_uri: String,
    /// Compare TTLs too, at the cost of one request for each key
    #[arg(long)]
    ttl: bool,
    /// How long a key must stay different to count; more than the feed's lag
    #[arg(long, value_name = "DURATION", default_value = "15s", value_parser = parse_settle)]
    settle: Duration,
    /// Write the source's value where the target differs; the feed must be stopped
    #[arg(long)]
    repair: bool,
    /// Also delete keys that only the target has
    #[arg(long, requires = "repair")]
    delete_extra: bool,
    /// How much to log
    #[arg(long, value_enum, ignore_case = true, default_value = "warn")]
    log_level: logging::Level,
    #[command(flatten)]
    pd: PdArgs,
    #[command(flatten)]
    keys: KeyArgs,
    #[command(flatten)]
    changes: ChangeArgs,
}

/// Returns the exit code.
pub async fn execute(args: Args) -> Result<i32> {
    logging::start(args.log_level);
    if args.changes.start_ts.or(args.changes.target_ts).is_some() {
        tracing::warn!(
            "--start-ts and --target-ts have no effect: verify compares all that is there now"
        );
    }
    let options = VerifyOptions {
        pd: args.pd.config(),
        selection: args.keys.select()?,
        sink_uri: args.sink_uri.parse()?,
        compares_ttls: args.ttl,
        settle: args.settle,
        repairs: args.repair,
        deletes_extra: args.delete_extra,
        on_difference: |kind, key| terminal::say(format_args!("{kind} {}", Readable(key))),
    };
    let Outcome { compared, different, repaired, snapshot_ts } =
        spanfeed_verify::verify(&spanfeed_feed::connectors(), &options).await?;
    let verdict = match different - repaired {
        0 if different == 0 => format!("equal: {compared} keys compared"),
        0 => format!("repaired: {different} of {compared} keys differed"),
        left if args.repair => format!(
            "different: {repaired} keys repaired; {left} extra keys stay without --delete-extra"
        ),
        _ => format!("different: {different} of {compared} keys"),
    };
    let at = snapshot_ts.map(|ts| format!(", at the source's ts {}", ts.described()));
    let has_unread_ttls = options.selection.mode.is_raw() && !args.ttl;
    let caveat = if has_unread_ttls { "; TTLs were not read, which takes --ttl" } else { "" };
    terminal::note(format_args!("{verdict}{}{caveat}", at.unwrap_or_default()));
    Ok(i32::from(different > repaired))
}

/// These are taken only so that a feed's command line can be used again as it is.
fn hide_unused(flag: clap::Arg) -> clap::Arg {
    let is_unused = flag.get_help_heading() == Some("Changes");
    if is_unused { flag.hide(true) } else { flag }
}

fn parse_settle(text: &str) -> Result<Duration, &'static str> {
    let duration =
        spanfeed_core::parse_duration(text).ok().filter(|duration| duration.as_secs() <= 86_400);
    duration.ok_or("expected a duration of up to a day, such as 15s")
}
