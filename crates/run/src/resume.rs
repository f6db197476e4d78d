//! Which data directory a command resumes, and whether it may.

use std::path::{Path, PathBuf};

use spanfeed_core::identity::{Identity, Subject};
use spanfeed_core::{Error, Result, Ts};
use spanfeed_feed::{DataDir, When, identity};
use spanfeed_sink::Properties;

use crate::options::RunOptions;
use crate::record::{Key, Record};
use crate::{checkpoint, pins};

/// The feed's directory when none is named. Its name follows from the command, so a target that has
/// moved or been replaced would make a new feed, and leave a gap. That feed is looked for first.
pub fn default_path(options: &RunOptions, asked: &Identity, sink: &Properties) -> Result<PathBuf> {
    let own = DataDir::default_path(&Key::of(asked, sink).fingerprint(&sink.directory_hosts))?;
    if own.join(checkpoint::FILE).exists() {
        return Ok(own);
    }
    // A new copy fills a new target.
    let minds_replacement = options.bounds.copy.is_none() || options.target_has_data;
    let is_earlier_run = |stored: &Identity| {
        let mut differences = stored.differences(asked);
        // An older feed's directory may have that setting although its command does not.
        differences.retain(|it| it.subject != Subject::IgnoreIneligible);
        match &differences[..] {
            [] => true,
            [only] if only.subject == Subject::Sink => {
                minds_replacement
                    && stored.target.name == asked.target.name
                    && stored.target.address == asked.target.address
            }
            _ => false,
        }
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
    options: &RunOptions,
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
    let stored = pinned.cloned().unwrap_or_else(|| record.identity(&asked.target.name));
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
    if let Some(difference) = differences.first()
        && !options.target_has_data
    {
        return refuse(
            format!("another feed: {difference}"),
            ". If the target holds all that this command would have delivered so far, say \
             --target-has-data once",
        );
    }
    // An offset such as `-10m` means another ts each time, and so cannot be compared.
    let is_other_start = match options.bounds.start_ts {
        Some(When::At(start_ts)) => start_ts != record.state.start_ts,
        _ => options.bounds.copy.is_some() && record.state.start_ts != Ts::ZERO,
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
