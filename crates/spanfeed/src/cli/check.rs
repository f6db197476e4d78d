//! `spanfeed check`: tries a source and a sink as a feed would use them, and changes neither.

use std::sync::{Arc, Mutex};

use spanfeed_core::Result;
use spanfeed_feed::check::Check;
use spanfeed_feed::{NO_SINK, connectors};
use spanfeed_sink::check::{Finding, Report, Verdict};

use crate::cli::args::{ChangeArgs, Existing, KeyArgs, PdArgs};
use crate::cli::logging;
use crate::cli::terminal::{self, Colour};

#[derive(clap::Args)]
pub struct Args {
    /// The sink, as for `run` [default: check only the source]
    #[arg(long, value_name = "URI")]
    sink_uri: Option<String>,
    /// With --copy: the target need not be empty
    #[arg(long, value_enum, ignore_case = true, requires = "copy")]
    existing: Option<Existing>,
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

/// An error is a mistake in the command itself, found before anything is reached.
pub async fn execute(args: Args) -> Result<i32> {
    logging::start(args.log_level);
    let check = Check {
        pd: args.pd.config(),
        selection: args.keys.select()?,
        bounds: args.changes.bounds(args.existing),
        sink_uri: args.sink_uri.as_deref().unwrap_or(NO_SINK).parse()?,
        delivery: args.changes.delivery(),
    };
    let verdicts = Arc::new(Mutex::new(Vec::new()));
    let seen = verdicts.clone();
    let report = Report::new(move |finding| {
        print(&finding);
        seen.lock().expect("no panic under this lock").push(finding.verdict);
    });
    check.run(&connectors(), &report).await?;

    let verdicts = verdicts.lock().expect("no panic under this lock");
    let count = |wanted| verdicts.iter().filter(|verdict| **verdict == wanted).count();
    let [passed, warned, failed] = [Verdict::Pass, Verdict::Warn, Verdict::Fail].map(count);
    terminal::note(format_args!("{passed} passed, {warned} warned, {failed} failed"));
    Ok(i32::from(failed > 0))
}

fn print(Finding { verdict, name, text }: &Finding) {
    let verdict = match verdict {
        Verdict::Pass => terminal::paint("ok  ", Colour::Green),
        Verdict::Warn => terminal::paint("warn", Colour::Yellow),
        Verdict::Fail => terminal::paint("FAIL", Colour::Red),
    };
    terminal::say(format_args!("{verdict}  {name:<18}  {}", terminal::one_line(text)));
}
