//! `cli changefeed list --output table`.

use std::time::Duration;

use spanfeed_core::Ts;

use crate::cli::terminal::{self, Colour};

const COLUMN_NAMES: [&str; 5] = ["ID", "STATE", "LAG", "CHECKPOINT", "ERROR"];

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Output {
    /// TiKV-CDC's, or with --server TiCDC's
    Json,
    Table,
}

pub struct Row<'a> {
    pub id: &'a str,
    pub state: &'a str,
    /// Zero while a first copy lasts.
    pub checkpoint: Ts,
    pub error: &'a str,
}

/// `now` is the source's time.
pub fn print<'a>(rows: impl IntoIterator<Item = Row<'a>>, now: Ts) {
    let rows = rows.into_iter().map(|row| row.cells(now));
    let lines = Vec::from_iter(std::iter::once(COLUMN_NAMES.map(String::from)).chain(rows));
    let width = |column: usize| lines.iter().map(|line| line[column].len()).max().unwrap_or(0);
    let [id_width, state_width, lag_width, checkpoint_width] = [0, 1, 2, 3].map(width);
    for [id, state, lag, checkpoint, error] in &lines {
        let padded = format!("{state:state_width$}");
        let state = match &**state {
            "normal" => terminal::paint(&padded, Colour::Green),
            "stopped" | "warning" => terminal::paint(&padded, Colour::Yellow),
            "error" | "failed" => terminal::paint(&padded, Colour::Red),
            _ => padded,
        };
        let line = format!(
            "{id:id_width$}  {state}  {lag:>lag_width$}  {checkpoint:checkpoint_width$}  {error}"
        );
        terminal::say(line.trim_end());
    }
}

impl Row<'_> {
    fn cells(self, now: Ts) -> [String; 5] {
        let lag = Duration::from_secs(now.since(self.checkpoint).as_secs());
        let lag = humantime::format_duration(lag).to_string();
        let (lag, checkpoint) = match (self.checkpoint, self.state) {
            (Ts::ZERO, _) => ("-".into(), "copying".into()),
            (ts, "finished") => ("-".into(), ts.time().to_string()),
            (ts, _) => (lag.split(' ').take(2).collect(), ts.time().to_string()),
        };
        let [id, state, error] = [self.id, self.state, self.error].map(terminal::one_line);
        [id, state, lag, checkpoint, error]
    }
}
