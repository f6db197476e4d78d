//! `spanfeed watch`: prints changes.

use std::io::{self, Write};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use spanfeed_capture::{Tap, TapEvent, check_delivery, spill, warn_of_overshoot};
use spanfeed_codec::json;
use spanfeed_core::key::Readable;
use spanfeed_core::{Change, Error, OnMismatch, Op, Result, Ts};
use spanfeed_engine::PipelineConfig;
use spanfeed_sink::Delivery;
use tokio::io::AsyncWriteExt;

use crate::cli::args::{ChangeArgs, KeyArgs, LimitArgs, PdArgs};
use crate::cli::{logging, signals, terminal};

#[derive(clap::Args)]
pub struct Args {
    /// One readable line for each change, or one JSON object
    #[arg(long, short, value_enum, ignore_case = true, default_value = "text")]
    output: Output,
    /// How much to log
    #[arg(long, value_enum, ignore_case = true, default_value = "warn")]
    log_level: logging::Level,
    #[command(flatten)]
    pd: PdArgs,
    #[command(flatten)]
    keys: KeyArgs,
    #[command(flatten)]
    changes: ChangeArgs,
    #[command(flatten)]
    limits: LimitArgs,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Output {
    Text,
    Json,
}

struct Printer {
    output: Output,
    /// The last resolved ts printed.
    resolved: Ts,
    /// In table mode.
    rows: Option<spanfeed_codec::rows::plain::Printer>,
    lines: Vec<u8>,
}

/// Returns the exit code.
pub async fn execute(args: Args) -> Result<i32> {
    logging::start(args.log_level);
    let mut selection = args.keys.select()?;
    // A watcher has no older value to take back, and a delete that the source never made would mislead it.
    let on_mismatch = selection.file.filter.on_mismatch.unwrap_or(OnMismatch::Drop);
    selection.filter = selection.filter.with_on_mismatch(on_mismatch);
    let fastest = if selection.mode.is_raw() { Delivery::Eager } else { Delivery::Ordered };
    let delivery = args.changes.delivery().unwrap_or(fastest);
    check_delivery(selection.mode, delivery)?;
    let source = selection.open_source(args.pd.config().connect().await?).await?;
    let now = source.clock.last_reading();
    let tables = selection.tables()?;
    let rows = tables.as_ref().map(|it| {
        spanfeed_codec::rows::plain::Printer::new(
            it.selection.zone.clone(),
            args.output == Output::Json,
        )
    });
    let bounds = args.changes.bounds(None);
    let state = bounds.first_state(selection.mode, selection.span, now)?;
    let target_ts = bounds.target(&state, now)?;
    let stop = signals::stop_token();
    let scratch = (delivery == Delivery::Ordered).then(|| spill::scratch(args.limits.disk));
    let (spill, directory) = scratch.transpose()?.unzip();
    let config = PipelineConfig {
        target_ts,
        tables,
        ..PipelineConfig::new(selection.filter, delivery, spill.unwrap_or_default())
    };

    let mut tap = Tap::open(source, config, state, args.limits.memory, directory).await?;
    let mut printer = Printer { output: args.output, resolved: Ts::ZERO, rows, lines: Vec::new() };
    let printed = stop.run_until_cancelled(printer.print_all(&mut tap)).await;
    let ending = tap.close().await?;
    warn_of_overshoot(ending);
    match printed {
        Some(Err(error)) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Error::invalid(format!("cannot write to standard output: {error}")))
        }
        _ => Ok(terminal::exit_code(ending)),
    }
}

impl Printer {
    async fn print_all(&mut self, tap: &mut Tap) -> io::Result<()> {
        let mut stdout = tokio::io::stdout();
        while let Some(event) = tap.next().await {
            self.lines.clear();
            match &event {
                TapEvent::Changes(changes) => {
                    changes.iter().try_for_each(|change| self.add_change(change))?
                }
                TapEvent::Table(event) => {
                    if let Some(rows) = &self.rows {
                        rows.print(event, &mut self.lines);
                    }
                }
                &TapEvent::Resolved(ts) if self.output == Output::Json && ts > self.resolved => {
                    self.resolved = ts;
                    json::write_resolved(&mut self.lines, ts);
                    self.lines.push(b'\n');
                }
                _ if is_closed() => break,
                _ => {}
            }
            stdout.write_all(&self.lines).await?;
            stdout.flush().await?;
        }
        Ok(())
    }

    fn add_change(&mut self, change: &Change) -> io::Result<()> {
        let out = &mut self.lines;
        let time = change.ts().time();
        let key = Readable(change.key());
        match (self.output, change.op()) {
            (Output::Json, _) => json::write_change(out, change.view()),
            (Output::Text, Op::Delete) => write!(out, "{time} delete {key}")?,
            (Output::Text, Op::Put) => {
                write!(out, "{time} put    {key} = {}", Readable(change.value()))?;
                if change.expires_at() != 0 {
                    write!(
                        out,
                        " (expires {})",
                        Ts::from_parts(change.expires_at().saturating_mul(1000), 0).time()
                    )?;
                }
            }
        }
        if self.output == Output::Text && !change.old_value().is_empty() {
            write!(out, " (was {})", Readable(change.old_value()))?;
        }
        writeln!(out)
    }
}

/// Lets `watch | head` end even if no further change comes to be written.
fn is_closed() -> bool {
    let stdout = io::stdout();
    let mut polled = [PollFd::new(&stdout, PollFlags::empty())];
    poll(&mut polled, Some(&Timespec::default())).is_ok()
        && polled[0].revents().intersects(PollFlags::ERR | PollFlags::HUP)
}
