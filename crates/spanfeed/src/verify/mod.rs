//! `spanfeed verify`: compares a source with its target, while both take writes.
//!
//! There is no snapshot of raw keys. So `compare` only finds suspects, and a suspect counts as a
//! difference once it has stayed one for longer than a healthy feed lags. Transactional
//! keys are compared at matching `snapshots`, where a suspect counts at once.

mod compare;
mod repair;
mod snapshots;

use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use spanfeed_core::key::Readable;
use spanfeed_core::{Error, Mode, Result, Span, Ts, Uri};

use self::compare::{Comparison, Kind, Suspect};
use self::snapshots::Snapshots;
use crate::args::{ChangeArgs, KeyArgs, PdArgs};
use crate::launch::Source;
use crate::sinks::{Destination, Direct};
use crate::{logging, terminal, writing};

/// Suspects settle together, in groups of this much.
const SUSPECT_BYTES_MAX: usize = 64 << 20;
const CHECKSUMS_AT_ONCE: usize = 4;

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

struct Verifier {
    args: Args,
    comparison: Comparison,
    source: Source,
    writer: Option<Direct>,
    /// The source's snapshot, if the target has one that must equal it.
    at: Option<Ts>,
    found: u64,
    mended: u64,
}

pub async fn execute(args: Args) -> Result<i32> {
    logging::start(args.log_level);
    if args.changes.start_ts.or(args.changes.target_ts).is_some() {
        tracing::warn!(
            "--start-ts and --target-ts have no effect: verify compares all that is there now"
        );
    }
    let (selection, uri) = (args.keys.select()?, args.sink_uri.parse::<Uri>()?);
    if selection.mode == Mode::Table {
        return Err(Error::invalid("verify compares keys, and has no --mode table"));
    }
    if args.ttl && selection.mode == Mode::Txn {
        return Err(Error::invalid("--ttl needs --mode raw: a transactional key has no TTL"));
    }
    let destination = Destination::connect(uri, selection.mode, selection.file.kafka()).await?;
    let target = destination.tikv().ok_or_else(|| Error::invalid("verify needs a tikv:// sink"))?;
    let source = Source::of(args.pd.connect().await?, &selection).await?;
    destination.refuse_overlap(&source.client).await?;
    let mut writer = None;
    if args.repair {
        writing::refuse_if_up(source.client.pd(), target).await?;
        writer = Some(Direct::open(target, Some(source.clock.clone())).await?);
    }
    let snapshots = Snapshots::pair(&source.client, target, &selection.span, args.settle).await?;
    let applied = snapshots.as_ref().map(|snapshots| snapshots.applied);
    let comparison = Comparison {
        source: applied.map_or(source.client.clone(), |it| source.client.at(it.source_ts)),
        target: applied.map_or(target.client.clone(), |it| target.client.at(it.target_ts)),
        filter: selection.filter,
        ttl: args.ttl,
    };
    let at = applied.map(|applied| applied.source_ts);
    let mut verifier = Verifier { args, comparison, source, writer, at, found: 0, mended: 0 };
    let keys = match snapshots {
        Some(snapshots) => snapshots.hold_during(verifier.compare(selection.span)).await?,
        None => verifier.compare(selection.span).await?,
    };
    Ok(verifier.report(keys))
}

impl Verifier {
    /// Returns the number of keys compared.
    async fn compare(&mut self, span: Span) -> Result<u64> {
        let comparison = self.comparison.clone();
        let ranges = comparison
            .ranges(span)
            .map_ok(|range| comparison.screen(range))
            .try_buffered(CHECKSUMS_AT_ONCE);
        // Collected first: a checksum left waiting while keys are compared would run out of time.
        let screened: Vec<_> = ranges.boxed_local().try_collect().await?;
        let (mut keys, mut suspects, mut bytes) = (0, Vec::new(), 0);
        for (range, equal_keys) in screened {
            keys += equal_keys.unwrap_or(0);
            let mut walk = comparison.walk(equal_keys.is_none().then_some(range));
            while let Some((walked, found)) = walk.next().await? {
                keys += walked;
                bytes += found.iter().map(Suspect::size).sum::<usize>();
                suspects.extend(found);
                if bytes > SUSPECT_BYTES_MAX {
                    self.judge(std::mem::take(&mut suspects)).await?;
                    bytes = 0;
                }
            }
        }
        self.judge(suspects).await?;
        Ok(keys)
    }

    async fn judge(&mut self, suspects: Vec<Suspect>) -> Result<()> {
        let patience = if self.at.is_some() { Duration::ZERO } else { self.args.settle };
        let mut differences = self.comparison.settle(suspects, patience).await?;
        self.found += differences.len() as u64;
        for difference in &differences {
            terminal::say(format_args!("{} {}", difference.kind, Readable(&difference.key)));
        }
        if let Some(writer) = &mut self.writer {
            differences
                .retain(|difference| difference.kind != Kind::Extra || self.args.delete_extra);
            repair::mend(&self.comparison, &self.source.clock, writer, &differences).await?;
            self.mended += differences.len() as u64;
        }
        Ok(())
    }

    fn report(&self, keys: u64) -> i32 {
        let Self { found, mended, .. } = *self;
        let verdict = match found - mended {
            0 if found == 0 => format!("equal: {keys} keys compared"),
            0 => format!("repaired: {found} of {keys} keys differed"),
            left if self.args.repair => format!(
                "different: {mended} keys repaired; {left} extra keys stay without --delete-extra"
            ),
            _ => format!("different: {found} of {keys} keys"),
        };
        let at = self.at.map(|ts| format!(", at the source's ts {}", ts.described()));
        let has_unread_ttls = self.source.client.keyspace().mode().is_raw() && !self.args.ttl;
        let caveat = if has_unread_ttls { "; TTLs were not read, which takes --ttl" } else { "" };
        terminal::note(format_args!("{verdict}{}{caveat}", at.unwrap_or_default()));
        i32::from(found > mended)
    }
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
