//! `redo meta`, `redo verify` and `redo dump`.

use std::io::ErrorKind;

use bytesize::ByteSize;
use serde_json::json;
use spanfeed_codec::json;
use spanfeed_core::{Error, Result, Ts};
use spanfeed_feed::When;
use spanfeed_redo::Log;
use spanfeed_replay::{LogContents, changes_between, verify_log};
use tokio::io::AsyncWriteExt;

use super::until::{Until, resolve};
use crate::cli::terminal::{note, progress_bar, say};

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
    let feed = &manifest.feed;
    let cut = manifest.cut();
    let (changes, bytes) = manifest.totals();
    let restorable_from = (manifest.is_whole() && cut.is_some()).then(|| manifest.earliest());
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
        ("newest consistent point", shown(cut.unwrap_or_default())),
        ("stored up to", shown(manifest.resolved())),
        ("restores an empty target", restores),
        ("size", format!("{changes} changes in {}", ByteSize(bytes))),
    ] {
        say(format_args!("{name:<25}{value}"));
    }
    Ok(())
}

pub async fn verify(log: &Log, memory_bytes: usize) -> Result<()> {
    let contents = verify_log(log, memory_bytes, progress_bar).await?;
    if let [first, rest @ ..] = &contents.faults[..] {
        for error in rest {
            note(error);
        }
        return Err(match contents.faults.len() {
            1 => first.clone(),
            count => first.clone().context(format_args!("{count} files are bad")),
        });
    }
    let LogContents { changes, files, bytes, .. } = contents;
    let bytes = ByteSize(bytes);
    let cut = contents.cut.map_or("none yet".into(), Ts::described);
    say(format_args!(
        "sound: {changes} changes in {files} files of {bytes}; newest consistent point: {cut}"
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
    let mut changes = changes_between(log, &manifest, start, through, memory_bytes).await?;
    let zone = spanfeed_schema::Zone::named(zone.unwrap_or_default())?;
    let printer = spanfeed_codec::rows::plain::Printer::new(zone, true);
    let mut rows = spanfeed_redo::InputBuilder::new(manifest.feed.mode);
    let mut stdout = tokio::io::stdout();
    let mut lines = Vec::new();
    let mut has_more = true;
    while has_more {
        has_more = changes.advance().await?;
        if !has_more {
            json::write_resolved(&mut lines, through.min(manifest.resolved()));
            lines.push(b'\n');
        } else if manifest.feed.mode == spanfeed_core::Mode::Table {
            rows.push_merged(&changes)?;
            for input in rows.finish(&spanfeed_core::Budget::default()) {
                if let spanfeed_sink::Input::Table(event) = input {
                    printer.print(&event, &mut lines);
                }
            }
        } else {
            json::write_change(&mut lines, changes.change());
            lines.push(b'\n');
        }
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
