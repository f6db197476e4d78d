//! Which data directory a command resumes, and whether it may.

use std::path::{Path, PathBuf};

use spanfeed_core::identity::{Identity, Subject};
use spanfeed_core::{Error, Result, Ts, Uri};

use super::record::{self, Record};
use super::{Args, checkpoint, pins};
use crate::args::When;
use crate::data_dir::DataDir;
use crate::identity;
use crate::sinks::Scheme;

/// The feed's directory when none is named. Its name follows from the command, so a target that has
/// moved or been replaced would make a new feed, and leave a gap. That feed is looked for first.
pub fn default_path(args: &Args, asked: &Identity, uri: &Uri) -> Result<PathBuf> {
    // TiKV's id is in the key. For the others addresses stand in, or two targets would share a directory.
    let sink_hosts = match Scheme::of(uri) {
        Scheme::Kafka | Scheme::Mysql => uri.hosts(),
        _ => &[],
    };
    let own = DataDir::default_path(&record::Key::of(asked).fingerprint(sink_hosts))?;
    if own.join(checkpoint::FILE).exists() {
        return Ok(own);
    }
    // A new copy fills a new target.
    let minds_replacement = !args.changes.copy || args.target_has_data;
    let is_earlier_run = |stored: &Identity| match &stored.differences(asked)[..] {
        [] => true,
        [only] if only.subject == Subject::Sink => {
            let (stored, asked) = (&stored.target, &asked.target);
            minds_replacement && stored.name == asked.name && stored.address == asked.address
        }
        _ => false,
    };
    let siblings = own.parent().and_then(|parent| parent.read_dir().ok());
    let mut siblings = Vec::from_iter(siblings.into_iter().flatten().flatten().map(|it| it.path()));
    siblings.retain(|path| path.join(checkpoint::FILE).exists());
    let mut earlier = Vec::new();
    for path in siblings {
        if let Some(stored) = pinned_in(&path).filter(is_earlier_run) {
            earlier.push((stored.target.id != asked.target.id, path));
        }
    }
    Ok(earlier.into_iter().min().map_or(own, |(_, path)| path))
}

/// The command that started a feed also resumes it. One that asks for another feed is refused, not
/// ignored. `pinned` is `None` for a feed that has not stored its whole identity yet.
pub fn check(
    args: &Args,
    record: &Record,
    pinned: Option<&Identity>,
    asked: &Identity,
    data_dir: &DataDir,
) -> Result<()> {
    let refuse = |what: String, other_way: &str| {
        Err(Error::invalid(format!(
            "the data directory {} belongs to {what}; give a new feed a --data-dir of its own{other_way}",
            data_dir.path().display()
        )))
    };
    let stored = pinned.cloned().unwrap_or_else(|| record.identity());
    let differences = stored.differences(asked);
    for difference in &differences {
        match difference.subject {
            Subject::Source => return refuse(format!("another cluster: {difference}"), ""),
            Subject::Mode | Subject::Keyspace | Subject::Range => {
                return refuse(format!("another feed: {}", differences[0]), "");
            }
            _ => {}
        }
    }
    if let Some(difference) = differences.first().filter(|_| !args.target_has_data) {
        return refuse(
            format!("another feed: {difference}"),
            ". If the target holds all that this command would have delivered so far, say \
             --target-has-data once",
        );
    }
    // An offset such as `-10m` means another ts each time, and so cannot be compared.
    let is_other_start = match args.changes.start_ts {
        Some(When::At(start_ts)) => start_ts != record.state.start_ts,
        _ => args.changes.copy && record.state.start_ts != Ts::ZERO,
    };
    match record.state.start_ts {
        _ if !is_other_start => Ok(()),
        Ts::ZERO => refuse("another feed: it began with --copy".into(), ""),
        start_ts => refuse(format!("another feed: it began at ts {start_ts}, without a copy"), ""),
    }
}

/// A directory that cannot be read is none of this feed's business.
fn pinned_in(path: &Path) -> Option<Identity> {
    identity::decode(&pins::peek(path, identity::PIN)?).ok()
}
