//! One line for each check, printed as soon as it is known.

use std::cell::Cell;
use std::fmt::Display;
use std::time::Duration;

use spanfeed_core::{Error, Result};

use crate::terminal::{self, Colour};

/// Longer than any client waits for its first answer, so that its own error is the one shown.
const PATIENCE: Duration = Duration::from_secs(40);

#[derive(Default)]
pub struct Report {
    passed: Cell<usize>,
    warned: Cell<usize>,
    failed: Cell<usize>,
}

impl Report {
    pub fn pass(&self, name: &str, found: impl Display) {
        self.passed.update(|count| count + 1);
        print("ok  ", Colour::Green, name, found);
    }

    /// A feed would start, but may meet trouble.
    pub fn warn(&self, name: &str, found: impl Display, next: &str) {
        self.warned.update(|count| count + 1);
        print("warn", Colour::Yellow, name, format_args!("{found}. Next: {next}"));
    }

    /// A feed would be refused, or would not get far.
    pub fn fail(&self, name: &str, found: impl Display, next: &str) {
        self.failed.update(|count| count + 1);
        print("FAIL", Colour::Red, name, format_args!("{found}. Next: {next}"));
    }

    /// Reports a failure of `work`, and leaves its success to the caller.
    pub async fn attempt<T>(
        &self,
        name: &str,
        next: &str,
        work: impl Future<Output = Result<T>>,
    ) -> Option<T> {
        let late = |_| Err(Error::unavailable(format!("no answer in {PATIENCE:?}")));
        let outcome = tokio::time::timeout(PATIENCE, work).await.unwrap_or_else(late);
        outcome.inspect_err(|error| self.fail(name, error, next)).ok()
    }

    /// Returns the exit code.
    pub fn finish(self) -> i32 {
        let [passed, warned, failed] =
            [self.passed, self.warned, self.failed].map(Cell::into_inner);
        terminal::note(format_args!("{passed} passed, {warned} warned, {failed} failed"));
        i32::from(failed > 0)
    }
}

fn print(verdict: &str, colour: Colour, name: &str, text: impl Display) {
    let (verdict, text) = (terminal::paint(verdict, colour), terminal::one_line(text));
    terminal::say(format_args!("{verdict}  {name:<18}  {text}"));
}
