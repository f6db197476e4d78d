//! Writing to the terminal, around the status line. A closed pipe is never an error here.

use std::convert::Infallible;
use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::sync::LazyLock;
use std::sync::atomic::Ordering;
use std::time::Duration;

use bytesize::ByteSize;
pub use clap::builder::styling::AnsiColor as Colour;
use indicatif::{
    HumanCount, MultiProgress, ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle,
};
use spanfeed_core::metrics::Sent;
use spanfeed_engine::{Ending, Status};
use spanfeed_verify::TableProgress;
use tokio::time::{Instant, sleep};

const REDRAW_INTERVAL: Duration = Duration::from_millis(500);
const NOTE_INTERVAL: Duration = Duration::from_secs(10);
const BAR_STEPS: u64 = 1000;
/// The feed has reached its target ts, and has delivered changes from after it too.
const OVERSHOOT_EXIT_CODE: i32 = 3;

static SCREEN: LazyLock<MultiProgress> =
    LazyLock::new(|| MultiProgress::with_draw_target(ProgressDrawTarget::stderr()));

/// Standard error, with the status line lifted out of the way of each write.
pub struct Stderr;

/// A progress bar over bytes, on a terminal, until it is dropped.
pub fn progress_bar(what: &'static str, total_bytes: u64) -> spanfeed_replay::ProgressBar {
    let style = style("{msg} [{bar:20}] {percent}% | {bytes} of {total_bytes}, {bytes_per_sec}");
    let bar = ProgressBar::new(total_bytes).with_style(style).with_message(what);
    let bar = SCREEN.add(bar.with_finish(ProgressFinish::AndClear));
    Box::new(move |bytes| bar.inc(bytes))
}

impl Write for Stderr {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let _ = SCREEN.suspend(|| io::stderr().write_all(bytes));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Prints a line of a command's result.
pub fn say(line: impl Display) {
    let _ = SCREEN.suspend(|| writeln!(io::stdout(), "{line}"));
}

/// Prints a line about a command's work.
pub fn note(line: impl Display) {
    let _ = Stderr.write_all(format!("{line}\n").as_bytes());
}

/// `None` at the end of input.
pub fn read_line() -> Option<String> {
    tokio::task::block_in_place(|| std::io::stdin().lines().next()?.ok())
}

/// Only a terminal gets colour, and not if its user has asked for none.
pub fn has_colour(stream: impl IsTerminal) -> bool {
    stream.is_terminal()
        && std::env::var_os("NO_COLOR").is_none_or(|it| it.is_empty())
        && std::env::var_os("TERM").is_none_or(|it| it != "dumb")
}

/// For standard output.
pub fn paint(text: &str, colour: Colour) -> String {
    let style = colour.on_default();
    if has_colour(io::stdout()) { format!("{style}{text}{style:#}") } else { text.to_owned() }
}

/// Text from elsewhere, with nothing that could break a line or steer a terminal.
pub fn one_line(text: impl Display) -> String {
    text.to_string().replace(char::is_control, " ")
}

/// Prints an error as TiKV-CDC does, and returns its exit code.
pub fn fail_as_peer(error: impl Display) -> i32 {
    note(format_args!("Error: {error}\n{error}"));
    1
}

pub fn exit_code(ending: Ending) -> i32 {
    match ending {
        Ending::Finished { overshoot: Some(_) } => OVERSHOOT_EXIT_CODE,
        Ending::Finished { overshoot: None } | Ending::Stopped => 0,
    }
}

/// Keeps one line up to date until dropped, if standard error is a terminal.
pub async fn show_status(status: Status, sent: Sent) {
    if !io::stderr().is_terminal() {
        return;
    }
    let line = SCREEN.add(ProgressBar::new(BAR_STEPS).with_finish(ProgressFinish::AndClear));
    let mut last = Counts::of(&sent);
    loop {
        sleep(REDRAW_INTERVAL).await;
        let now = Counts::of(&sent);
        let snapshot = status.snapshot();
        let per_second = |count: u64| (count as f64 / (now.at - last.at).as_secs_f64()) as u64;
        let changes = HumanCount(per_second(now.changes - last.changes));
        let rate =
            format!("{changes} changes/s, {}/s", ByteSize(per_second(now.bytes - last.bytes)));
        last = now;
        if let Some(share) = snapshot.copied {
            line.set_style(style("copying [{bar:20}] {percent}% | {wide_msg}"));
            line.set_position((share * BAR_STEPS as f64) as u64);
            line.set_message(format!("{} keys | {rate}", HumanCount(now.changes)));
        } else {
            line.set_style(style("{wide_msg}"));
            let checkpoint = snapshot.checkpoint.time();
            let lag = snapshot.lag.as_secs_f64();
            let held = status.blocking_lock().map(|lock| format!(" | {lock}")).unwrap_or_default();
            line.set_message(format!("{rate} | checkpoint {checkpoint}, lag {lag:.1}s{held}"));
        }
    }
}

/// Keeps one line up to date until dropped. Without a terminal, it prints one now and then.
pub async fn show_comparison(progress: &TableProgress) -> Infallible {
    let is_terminal = io::stderr().is_terminal();
    let interval = if is_terminal { REDRAW_INTERVAL } else { NOTE_INTERVAL };
    let line = ProgressBar::no_length().with_style(style("{wide_msg}"));
    let line = SCREEN.add(line.with_finish(ProgressFinish::AndClear));
    let began = Instant::now();
    loop {
        sleep(interval).await;
        let rows = progress.rows_read.load(Ordering::Relaxed);
        let text = format!(
            "comparing: {} of {} tables done | {} rows read, {}/s",
            progress.tables_done.load(Ordering::Relaxed),
            progress.tables.load(Ordering::Relaxed),
            HumanCount(rows),
            HumanCount((rows as f64 / began.elapsed().as_secs_f64()) as u64)
        );
        if is_terminal { line.set_message(text) } else { note(text) }
    }
}

/// What a sink had taken at one moment.
#[derive(Clone, Copy)]
struct Counts {
    at: Instant,
    changes: u64,
    bytes: u64,
}

impl Counts {
    fn of(sent: &Sent) -> Self {
        Self { at: Instant::now(), changes: sent.changes(), bytes: sent.bytes() }
    }
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template)
        .expect("the template is a constant")
        .progress_chars("=> ")
}
