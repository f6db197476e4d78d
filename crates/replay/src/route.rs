//! Where `redo apply` starts and where it stops.

use spanfeed_core::{Error, Result, Ts};
use spanfeed_redo::{Log, Manifest, Origin};

/// What the target is taken to hold.
pub fn origin(manifest: &Manifest, restores: bool, start_ts: Option<Ts>) -> Result<Origin> {
    let oldest = manifest.start_ts.max(manifest.floor);
    match start_ts {
        Some(start_ts) if start_ts < oldest => Err(Error::invalid(format!(
            "the log holds only the changes after ts {}, and --start-ts is earlier",
            oldest.described()
        ))),
        Some(start_ts) if manifest.copy_periods.iter().any(|it| it.contains(start_ts)) => {
            Err(Error::invalid(format!(
                "the feed was copying a table at ts {}, and the log lacks some of its changes from \
                 then; start from a backup of before that copy, or of after it",
                start_ts.described()
            )))
        }
        Some(start_ts) => Ok(Origin::Snapshot(start_ts)),
        None if restores && manifest.is_whole() => Ok(Origin::Empty),
        None if restores => Err(Error::invalid(format!(
            "the log holds only the changes after ts {}, so it cannot restore an empty target; that \
             takes a feed with --copy and consistent.retention. If the target holds the source's data \
             as of that ts or a later one, say which with --start-ts",
            oldest.described()
        ))),
        None if manifest.feed.has_sink => Ok(Origin::Sink { serial: manifest.serial }),
        None => Err(Error::invalid(
            "this is an archive, and its feed had no target to repair; restore one with --until latest",
        )),
    }
}

/// The ts to stop at. `asked` is `None` for the latest.
pub async fn goal(
    log: &Log,
    manifest: &Manifest,
    origin: Origin,
    asked: Option<Ts>,
    inexact: bool,
) -> Result<Ts> {
    let ts = asked.unwrap_or(manifest.end());
    let resolved = manifest.resolved();
    if resolved == Ts::ZERO {
        return Err(Error::invalid("the log does not cover all of its feed's keys yet"));
    }
    if ts > manifest.end() {
        return Err(Error::invalid(format!(
            "the log ends at ts {}, before {}; --until latest goes as far as it can",
            resolved.described(),
            ts.described()
        )));
    }
    if asked.is_some() && ts < manifest.earliest() {
        return Err(Error::invalid(format!(
            "the log reaches back only to ts {}, and {} is earlier",
            manifest.earliest().described(),
            ts.described()
        )));
    }
    let cut = log.cut_at(manifest, ts).await?;
    if inexact {
        if cut != Some(ts) {
            tracing::warn!(
                "ts {ts} is no consistent point: some keys will have older values than they had then"
            );
        }
        return Ok(ts);
    }
    let Some(cut) = cut else {
        return Err(Error::invalid(format!(
            "the log has no consistent point up to ts {}, since scans cover all of that time; --inexact goes there \
             all the same",
            ts.described()
        )));
    };
    match origin {
        Origin::Sink { .. } if cut < manifest.overshoot => Err(Error::invalid(format!(
            "the feed ended at its target ts inside a scan, so the target may hold changes from after the \
             newest consistent point, {}; --inexact applies them all",
            cut.described()
        ))),
        Origin::Snapshot(start_ts) if cut < start_ts => Err(Error::invalid(format!(
            "the newest consistent point up to there is {}, which is before --start-ts",
            cut.described()
        ))),
        _ => {
            if cut < ts {
                tracing::warn!(
                    "ts {ts} lies inside a scan; stopping {:.1?} earlier, at a consistent point (--inexact goes on)",
                    ts.since(cut)
                );
            }
            Ok(cut)
        }
    }
}
