//! `cli import`. It reads TiKV-CDC's keys and never writes them, so the way back stays open.

use spanfeed_api::Failure;
use spanfeed_cluster::{Etcd, Feed, FeedState, View};
use spanfeed_core::{ErrorKind, Ts, Uri};
use spanfeed_engine::overtaken;

use super::peer::{self, Imported};
use super::refusal;
use crate::admin::{Admin, Result};
use crate::terminal;

#[derive(clap::Args)]
pub struct Args {
    /// Only these feeds [default: all]
    #[arg(short, long, value_name = "IDS", value_delimiter = ',')]
    changefeed_id: Vec<String>,
    /// Make every check and say what would be imported, but store nothing
    #[arg(long)]
    dry_run: bool,
}

/// Checks every feed before it stores any.
pub async fn execute(admin: &Admin, args: Args) -> Result<()> {
    let theirs = read(admin).await?;
    let (view, safe_point) = (admin.metadata.view().await?, admin.pd().gc_safe_point().await?);
    let mut ids = if args.changefeed_id.is_empty() { theirs.ids() } else { args.changefeed_id };
    ids.sort();
    ids.dedup();
    let (mut feeds, mut refusals) = (Vec::new(), Vec::new());
    for id in ids {
        match check(&theirs, &id, &view, safe_point) {
            Ok(Ok(imported)) => feeds.push((id, imported)),
            Ok(Err(why)) => terminal::say(format_args!("{id}: skipped, {why}")),
            Err(failure) => refusals.push(format!("\n{id}: {failure}")),
        }
    }
    if !refusals.is_empty() {
        return Err(refusal(format_args!(
            "nothing is imported; -c chooses feeds{}",
            refusals.concat()
        )));
    }
    // PD takes no hold below its lowest, so the oldest goes first: if it is held, all can be.
    feeds.sort_by_key(|(_, imported)| view.checkpoint(&imported.feed));
    for (id, Imported { feed, notes }) in &feeds {
        let stored = if args.dry_run { Ok(true) } else { admin.metadata.create(id, feed).await };
        if !stored.map_err(|error| error.context(id))? {
            return Err(refusal(format_args!("{id}: {TAKEN}")));
        }
        let (checkpoint, uri) =
            (view.checkpoint(feed).described(), Uri::mask(&feed.definition.sink_uri));
        terminal::say(format_args!("{id}: {} at {checkpoint}, to {uri}", feed.state.name()));
        notes.iter().for_each(|note| terminal::say(format_args!("  {note}")));
    }
    let verb = if args.dry_run { "Would import" } else { "Imported" };
    terminal::say(format_args!("{verb} {} changefeeds", feeds.len()));
    Ok(())
}

const TAKEN: &str = "spanfeed has another feed of this id";

/// TiKV-CDC's keys are in PD's own etcd. Only a PD that has none leaves them to `--etcd`.
async fn read(admin: &Admin) -> Result<peer::Metadata> {
    let pairs = match Etcd::new(admin.pd(), &[], None)?.read(peer::PREFIX).await {
        Err(error) if error.kind() == ErrorKind::Invalid => {
            admin.metadata.etcd().read(peer::PREFIX).await
        }
        pairs => pairs,
    };
    Ok(peer::Metadata::new(pairs?))
}

/// The feed, or why there is nothing to do.
fn check(
    theirs: &peer::Metadata,
    id: &str,
    view: &View,
    safe_point: Ts,
) -> Result<Result<Imported, &'static str>> {
    let imported = theirs.feed(id)?;
    let Imported { feed: feed @ Feed { definition, state, .. }, .. } = &imported;
    match view.feed(id) {
        _ if *state == FeedState::Removed => return Ok(Err("it was removed")),
        Some(ours) if ours.definition.created == definition.created => {
            return Ok(Err("it is imported already"));
        }
        Some(_) => return Err(refusal(TAKEN)),
        None => {}
    }
    if state.runs() && theirs.has_nodes() {
        return Err(refusal(
            "TiKV-CDC still runs it, and two writers would undo each other; pause it there, or stop every capture",
        ));
    }
    if state.holds_gc() && view.needs(feed) < safe_point {
        return Err(Failure::from(overtaken(view.needs(feed), safe_point)));
    }
    Ok(Ok(imported))
}
