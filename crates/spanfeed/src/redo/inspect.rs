//! `redo meta`, `redo verify` and `redo dump`.

use std::io::ErrorKind;

use bytesize::ByteSize;
use serde_json::json;
use spanfeed_codec::json;
use spanfeed_core::{Error, Result, Ts};
use spanfeed_redo::{Depth, Entry, Log, Manifest, Merge};
use tokio::io::AsyncWriteExt;

use super::{Until, resolve};
use crate::args::When;
use crate::terminal::{Meter, note, say};

const LINES_BYTES: usize = 64 << 10;

#[derive(clap::Args)]
pub struct MetaArgs {
    /// Lines to read, or one JSON object
    #[arg(long, short, value_enum, ignore_case = true, default_value = "text")]
    output: Output,
}

#[derive(clap::Args)]
pub struct DumpArgs {
    /// Only changes after this: a ts, a date and time, or an offset such as -10m
    #[arg(long, value_name = "WHEN", allow_hyphen_values = true)]
    start_ts: Option<When>,
    /// Only changes up to this
    #[arg(long, value_name = "WHEN", allow_hyphen_values = true, default_value = "latest")]
    until: Until,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Output {
    Text,
    Json,
}

pub async fn meta(log: &Log, args: &MetaArgs) -> Result<()> {
    let manifest = log.manifest().await?;
    let (feed, cut, (changes, bytes)) = (&manifest.feed, manifest.cut(), manifest.totals());
    let restorable_from =
        Some(manifest.earliest()).filter(|_| manifest.is_whole() && cut.is_some());
    if args.output == Output::Json {
        let text = |ts: Ts| ts.to_string();
        let catalog = log.catalog(&manifest, manifest.floor, Ts::MAX).await?;
        let gaps =
            Vec::from_iter(catalog.gaps().iter().map(|&(start, end)| [text(start), text(end)]));
        say(json!({
            "feed": log.name(),
            "mode": feed.mode,
            "cluster_id": feed.cluster_id.to_string(),
            "keyspace_id": feed.keyspace_id,
            "checkpoint": text(manifest.checkpoint()),
            "cut": cut.map(text),
            "resolved": text(manifest.resolved()),
            "earliest": text(manifest.earliest()),
            "restorable": restorable_from.is_some(),
            "gaps": gaps,
            "changes": changes,
            "bytes": bytes,
        }));
        return Ok(());
    }
    // TiCDC's line. Its resolved ts is where `apply` stops.
    say(format_args!(
        "checkpoint-ts:{}, resolved-ts:{}",
        manifest.checkpoint(),
        cut.unwrap_or_default()
    ));
    let shown = |ts: Ts| if ts == Ts::ZERO { "none yet".into() } else { ts.described() };
    let restores = match restorable_from {
        Some(from) => format!("from {}", from.described()),
        None if manifest.is_whole() => "not yet".into(),
        None => "no; it holds no whole copy".into(),
    };
    for (name, value) in [
        ("feed", log.name().to_owned()),
        (
            "source",
            format!(
                "{} keys of keyspace {}, cluster {}",
                feed.mode, feed.keyspace_id, feed.cluster_id
            ),
        ),
        ("checkpoint", shown(manifest.checkpoint())),
        ("newest true cut", shown(cut.unwrap_or_default())),
        ("stored up to", shown(manifest.resolved())),
        ("restores an empty target", restores),
        ("size", format!("{changes} changes in {}", ByteSize(bytes))),
    ] {
        say(format_args!("{name:<25}{value}"));
    }
    Ok(())
}

pub async fn verify(log: &Log, memory_bytes: usize) -> Result<()> {
    let (manifest, files) = all_files(log).await?;
    let (mut faults, meter) = (Vec::new(), Meter::new("verifying", size(&files)));
    log.check(&files, Depth::Changes, memory_bytes, |file, checked| {
        meter.add(file.bytes);
        match checked {
            Err(error) if error.kind() == spanfeed_core::ErrorKind::Unavailable => {
                return Err(error);
            }
            checked => faults.extend(checked.err().map(|error| (file.clone(), error))),
        }
        Ok(())
    })
    .await?;
    drop(meter);
    // A running feed collects files meanwhile.
    let floor = if faults.is_empty() { manifest.floor } else { log.manifest().await?.floor };
    faults.retain(|(file, _)| floor == manifest.floor || file.max_ts > floor);
    match &faults[..] {
        [] => {}
        [(_, error)] => return Err(error.clone()),
        [(_, first), rest @ ..] => {
            rest.iter().for_each(|(_, error)| note(error));
            return Err(first.clone().context(format_args!("{} files are bad", faults.len())));
        }
    }
    let changes: u64 = files.iter().map(|file| file.changes).sum();
    let cut = manifest.cut().map_or("none yet".into(), Ts::described);
    let (count, bytes) = (files.len(), ByteSize(size(&files)));
    say(format_args!(
        "sound: {changes} changes in {count} files of {bytes}; newest true cut: {cut}"
    ));
    Ok(())
}

pub async fn dump(
    log: &Log,
    args: &DumpArgs,
    memory_bytes: usize,
    zone: Option<&str>,
) -> Result<()> {
    let manifest = log.manifest().await?;
    let start = args.start_ts.and_then(resolve);
    let through = args.until.ts().unwrap_or(Ts::MAX).min(manifest.end());
    if let Some(asked) = start.into_iter().chain([through]).find(|&ts| ts < manifest.floor) {
        return Err(Error::invalid(format!(
            "the log no longer holds the changes before ts {}, and {} is earlier",
            manifest.floor.described(),
            asked.described()
        )));
    }
    let after = start.unwrap_or(manifest.floor);
    let mut files = log.catalog(&manifest, after, through).await?.files;
    if start.is_none() {
        files.extend(log.base(&manifest).await?);
    }
    let mut changes =
        Merge::new(log, files, after, through, memory_bytes).in_mode(manifest.feed.mode);
    let zone = spanfeed_schema::Zone::named(zone.unwrap_or_default())?;
    let mut rows = (manifest.feed.mode == spanfeed_core::Mode::Table)
        .then(|| spanfeed_codec::rows::plain::Printer::new(zone, true));
    let (mut stdout, mut lines, mut has_more) = (tokio::io::stdout(), Vec::new(), true);
    while has_more {
        has_more = changes.advance().await?;
        match &mut rows {
            _ if !has_more => json::write_resolved(&mut lines, through.min(manifest.resolved())),
            Some(rows) => rows.print(changes.change(), &mut lines)?,
            None => json::write_change(&mut lines, changes.change()),
        }
        lines.extend((!has_more || rows.is_none()).then_some(b'\n'));
        if lines.len() >= LINES_BYTES || !has_more {
            match stdout.write_all(&lines).await.and(stdout.flush().await) {
                Ok(()) => lines.clear(),
                Err(error) if error.kind() == ErrorKind::BrokenPipe => break,
                Err(error) => {
                    return Err(Error::invalid(format!(
                        "cannot write to standard output: {error}"
                    )));
                }
            }
        }
    }
    Ok(())
}

pub(super) fn size(files: &[Entry]) -> u64 {
    files.iter().map(|file| file.bytes).sum()
}

async fn all_files(log: &Log) -> Result<(Manifest, Vec<Entry>)> {
    let mut manifest = log.manifest().await?;
    loop {
        let catalog = log.catalog(&manifest, manifest.floor, Ts::MAX);
        match tokio::try_join!(log.base(&manifest), catalog) {
            Ok((base, catalog)) => return Ok((manifest, [base, catalog.files].concat())),
            Err(error) => {
                let floor = manifest.floor;
                manifest = log.manifest().await?;
                if manifest.floor == floor {
                    return Err(error);
                }
            }
        }
    }
}
