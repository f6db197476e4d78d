//! `spanfeed verify`: compares a source with its target.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use clap::parser::ValueSource;
use clap::{ArgMatches, Command};
use futures::FutureExt;
use spanfeed_api::Failure;
use spanfeed_cluster::{DEFAULT_CLUSTER, Etcd, Metadata};
use spanfeed_core::key::Readable;
use spanfeed_core::{Error, Mode, Rate, Result};
use spanfeed_feed::{FeedSpec, connectors, parse_memory};
use spanfeed_node::Admin;
use spanfeed_node::secrets::Secrets;
use spanfeed_verify::{
    FeedProgress, FeedWait, KeyOptions, KeyOutcome, RowCounts, TableOptions, TableOutcome,
    TableProgress, VerifyOptions, verify_keys, verify_tables,
};

use crate::cli::args::{ChangeArgs, KeyArgs, PdArgs};
use crate::cli::{logging, terminal};

/// For a cluster's feed to pass a snapshot.
const FEED_TIMEOUT: Duration = Duration::from_secs(600);

#[derive(clap::Args)]
#[command(mut_args = hide_unused)]
pub struct Args {
    // First, since reading another field takes its flag out of the matches.
    #[command(flatten)]
    typed_setting: TypedSetting,
    /// The target, as the feed names it: tikv://PD[,PD] or mysql://USER:PASSWORD@HOST:PORT
    #[arg(long, value_name = "URI", required_unless_present = "changefeed_id")]
    sink_uri: Option<String>,
    /// Compare TTLs too, at the cost of one request for each key
    #[arg(long)]
    ttl: bool,
    /// How long a key or a row must stay different to count; more than the feed's lag
    #[arg(long, value_name = "DURATION", default_value = "15s", value_parser = parse_settle)]
    settle: Duration,
    /// Write the source's value where the target differs; a feed of keys must be stopped
    #[arg(long)]
    repair: bool,
    /// Also delete keys or rows that only the target has
    #[arg(long, requires = "repair")]
    delete_extra: bool,
    /// Keys or rows to read a second, such as 5000, or bytes, such as 10MiB
    #[arg(long, value_name = "RATE")]
    rate_limit: Option<Rate>,
    /// Memory for comparing tables; the process needs up to 64 MiB more
    #[arg(long, value_name = "SIZE", default_value = "512MiB", value_parser = parse_memory)]
    memory: usize,
    /// How much to log
    #[arg(long, value_enum, ignore_case = true, default_value = "warn")]
    log_level: logging::Level,
    #[command(flatten)]
    pd: PdArgs,
    #[command(flatten)]
    cluster: ClusterFeedArgs,
    #[command(flatten)]
    keys: KeyArgs,
    #[command(flatten)]
    changes: ChangeArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "A cluster's feed")]
struct ClusterFeedArgs {
    /// Take the target, and the keys or tables, from this feed
    #[arg(short, long, value_name = "ID")]
    changefeed_id: Option<String>,
    /// The etcd that the nodes were given [default: the one inside PD]
    #[arg(long, value_name = "ADDRESSES", value_delimiter = ',')]
    etcd: Vec<String>,
    /// The --cluster-id that the nodes were given
    #[arg(long, value_name = "NAME", default_value = DEFAULT_CLUSTER)]
    cluster_id: String,
    /// The nodes' secrets, if the feed names any
    #[arg(long, value_name = "DIRECTORY")]
    secrets_dir: Option<PathBuf>,
}

// A flag on the command line that `-c` would overrule. Clap's own conflicts would also count those
// from the environment, which is often a feed's.
struct TypedSetting(Option<String>);

/// Returns the exit code.
pub async fn execute(args: Args) -> Result<i32> {
    logging::start(args.log_level);
    if args.changes.start_ts.or(args.changes.target_ts).is_some() {
        tracing::warn!(
            "--start-ts and --target-ts have no effect: verify compares all that is there now"
        );
    }
    let (spec, identity, feed) = match &args.cluster.changefeed_id {
        Some(id) => {
            if let Some(flag) = &args.typed_setting.0 {
                return Err(Error::invalid(format!(
                    "-c cannot be used with --{flag}: it takes that from the feed"
                )));
            }
            let admin = args.reach_cluster().await?;
            let (spec, identity) = admin.spec(id).await.map_err(as_error)?;
            if args.repair && identity.is_none() {
                return Err(Error::invalid(
                    "the feed has not reached its target yet, so there is no telling which one to repair",
                ));
            }
            (spec, identity, Some(FeedProgress::new(feed_wait(admin, id))))
        }
        None => (args.spec()?, None, None),
    };
    let mode = spec.selection.mode;
    if args.ttl && !mode.is_raw() {
        return Err(Error::invalid("--ttl needs --mode raw: a transactional key has no TTL"));
    }
    if let Some(tables) = &spec.selection.file.tables
        && args.repair
    {
        tables.refuse_repair()?;
    }
    let options = VerifyOptions {
        pd: args.pd.config(),
        settle: args.settle,
        repairs: args.repair,
        deletes_extra: args.delete_extra,
        rate: args.rate_limit,
        identity,
    };
    if mode != Mode::Table {
        let keys = KeyOptions {
            compares_ttls: args.ttl,
            on_difference: |kind, key| terminal::say(format_args!("{kind} {}", Readable(key))),
        };
        return Ok(args.conclude_keys(mode, &verify_keys(spec, &options, &keys).await?));
    }
    let progress = Arc::new(TableProgress::default());
    let tables = TableOptions {
        memory_bytes: args.memory,
        feed,
        progress: progress.clone(),
        on_finding: Box::new(|finding| terminal::say(terminal::one_line(finding))),
    };
    let outcome = tokio::select! {
        outcome = verify_tables(spec, options, tables) => outcome?,
        never = terminal::show_comparison(&progress) => match never {},
    };
    conclude_tables(outcome)
}

impl Args {
    fn spec(&self) -> Result<FeedSpec> {
        let mut selection = self.keys.select()?;
        // The feed's redo log is not read, and its credentials need not be at hand.
        selection.file.consistent = Default::default();
        let uri = self.sink_uri.as_deref().unwrap_or_default().parse()?;
        Ok(FeedSpec::new(&connectors(), selection, uri, None)?)
    }

    async fn reach_cluster(&self) -> Result<Admin> {
        let pd = self.pd.config().connect().await?;
        let metadata =
            Metadata::new(Etcd::new(&pd, &self.cluster.etcd, None)?, &self.cluster.cluster_id);
        let secrets = Secrets::new(self.cluster.secrets_dir.clone(), None)?;
        Ok(Admin::new(metadata, secrets, connectors()))
    }

    /// Prints the verdict, and returns the exit code.
    fn conclude_keys(&self, mode: Mode, outcome: &KeyOutcome) -> i32 {
        let KeyOutcome { compared, different, repaired, snapshot_ts } = *outcome;
        let verdict = match different - repaired {
            0 if different == 0 => format!("equal: {compared} keys compared"),
            0 => format!("repaired: {different} of {compared} keys differed"),
            left if self.repair => format!(
                "different: {repaired} keys repaired; {left} extra keys stay without --delete-extra"
            ),
            _ => format!("different: {different} of {compared} keys"),
        };
        let at = snapshot_ts.map(|ts| format!(", at the source's ts {}", ts.described()));
        let has_unread_ttls = mode.is_raw() && !self.ttl;
        let caveat = if has_unread_ttls { "; TTLs were not read, which takes --ttl" } else { "" };
        terminal::note(format_args!("{verdict}{}{caveat}", at.unwrap_or_default()));
        i32::from(different > repaired)
    }
}

impl clap::FromArgMatches for TypedSetting {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let keys = <KeyArgs as clap::Args>::augment_args(Command::new("keys"));
        let mut ids = keys.get_arguments().map(|flag| flag.get_id().as_str()).chain(["sink_uri"]);
        let typed = ids.find(|id| matches.value_source(id) == Some(ValueSource::CommandLine));
        Ok(Self(typed.map(|id| id.replace('_', "-"))))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}

impl clap::Args for TypedSetting {
    fn augment_args(command: Command) -> Command {
        command
    }

    fn augment_args_for_update(command: Command) -> Command {
        command
    }
}

/// Prints the verdict, and returns the exit code. A table that could not be compared is an error, unless
/// something else is different.
fn conclude_tables(outcome: TableOutcome) -> Result<i32> {
    let TableOutcome { other_definitions, unchecked, left_out, without_rows, .. } = outcome;
    let RowCounts { compared, different, repaired, filtered, undated, unrepaired, .. } =
        outcome.rows;
    let left = different - repaired;
    let is_different = left + other_definitions > 0;
    let mut summary = format!(
        "{} of {} compared",
        counted(compared, "row", "rows"),
        counted(outcome.compared, "table", "tables")
    );
    for (count, one, many, rest) in [
        (repaired, "row", "rows", " repaired"),
        (left, "row differs", "rows differ", ""),
        (
            unrepaired.extra,
            "of them is extra, and stays",
            "of them are extra, and stay",
            " without --delete-extra",
        ),
        (
            unrepaired.kept,
            "of them is extra, and stays",
            "of them are extra, and stay",
            " since the feed's filters may have kept such rows",
        ),
        (
            unrepaired.blocked,
            "of them stays",
            "of them stay",
            " since another row has the same unique value",
        ),
        (unrepaired.keyless, "of them stays", "of them stay", " since the table has no key"),
        (
            unrepaired.undone,
            "of them differs",
            "of them differ",
            " after the repair's writes; look for a trigger or another writer in the target",
        ),
        (
            other_definitions,
            "table differs in its definition",
            "tables differ in their definitions",
            "",
        ),
        (unchecked, "table", "tables", " could not be compared"),
        (filtered, "row differs", "rows differ", " as the event filters allow"),
        (undated, "row has", "rows have", " an earlier day where the source stores none"),
        (left_out, "table without a key is", "tables without a key are", " left out"),
        (
            without_rows,
            "table whose rows are all filtered is",
            "tables whose rows are all filtered are",
            " left out",
        ),
    ] {
        if count > 0 {
            summary += &format!("; {}{rest}", counted(count, one, many));
        }
    }
    let verdict = match outcome.first_failure {
        _ if is_different => "different",
        Some(failure) => return Err(Error::invalid(format!("{failure} ({summary})"))),
        None if repaired > 0 => "repaired",
        None => "equal",
    };
    terminal::note(format_args!("{verdict}: {summary}"));
    Ok(i32::from(is_different))
}

fn counted(count: u64, one: &str, many: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { many })
}

fn feed_wait(admin: Admin, id: &str) -> FeedWait {
    let feed = Arc::new((admin, id.to_owned()));
    Box::new(move |ts| {
        let feed = feed.clone();
        async move {
            let (admin, id) = &*feed;
            let waited = admin.wait(id, ts, Some(FEED_TIMEOUT)).await;
            waited
                .map_err(|failure| as_error(failure).context("it differs, but its feed is behind"))
        }
        .boxed()
    })
}

fn as_error(failure: Failure) -> Error {
    Error::invalid(failure.to_string())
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
