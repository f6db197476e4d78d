//! One finding for each check, handed on as soon as it is known.

use std::fmt::Display;
use std::time::Duration;

use spanfeed_core::{Error, Result};

/// Longer than any client waits for its first answer, so that its own error is the one shown.
const TIMEOUT: Duration = Duration::from_secs(40);

pub struct Report(Box<dyn Fn(Finding) + Send + Sync>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    pub verdict: Verdict,
    pub name: String,
    /// What was found and, unless it passed, what to do next.
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Pass,
    /// A feed would start, but may meet trouble.
    Warn,
    /// A feed would be refused, or would not get far.
    Fail,
}

impl Report {
    pub fn new(show: impl Fn(Finding) + Send + Sync + 'static) -> Self {
        Self(Box::new(show))
    }

    pub fn pass(&self, name: &str, found: impl Display) {
        self.add(Verdict::Pass, name, found.to_string());
    }

    pub fn warn(&self, name: &str, found: impl Display, next: &str) {
        self.add(Verdict::Warn, name, format!("{found}. Next: {next}"));
    }

    pub fn fail(&self, name: &str, found: impl Display, next: &str) {
        self.add(Verdict::Fail, name, format!("{found}. Next: {next}"));
    }

    /// Reports a failure of `work`, and leaves its success to the caller.
    pub async fn attempt<T>(
        &self,
        name: &str,
        next: &str,
        work: impl Future<Output = Result<T>>,
    ) -> Option<T> {
        let late = |_| Err(Error::unavailable(format!("no answer in {TIMEOUT:?}")));
        let outcome = tokio::time::timeout(TIMEOUT, work).await.unwrap_or_else(late);
        outcome.inspect_err(|error| self.fail(name, error, next)).ok()
    }

    /// Reports on the storage at `root`. `probe` is its `probe_and_clean_up`.
    pub async fn storage(&self, name: &str, root: &str, probe: impl Future<Output = Result<bool>>) {
        let next = "check the storage's address, its credentials and their permissions";
        match self.attempt(name, next, probe).await {
            Some(true) => self.pass(name, format_args!("{root} takes writes")),
            Some(false) => self.warn(
                name,
                format_args!("{root} allows no delete, so no write was tried"),
                "allow deletes, which a redo log needs and a claim check does not",
            ),
            None => {}
        }
    }

    fn add(&self, verdict: Verdict, name: &str, text: String) {
        (self.0)(Finding { verdict, name: name.into(), text });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn work_that_never_answers_fails_with_the_next_step() {
        let (sender, findings) = std::sync::mpsc::channel();
        let report = Report::new(move |finding| sender.send(finding).unwrap());
        assert_eq!(report.attempt("quick", "nothing", async { Ok(7) }).await, Some(7));
        assert_eq!(report.attempt::<()>("silent", "look", std::future::pending()).await, None);
        let text = "no answer in 40s. Next: look".into();
        let failure = Finding { verdict: Verdict::Fail, name: "silent".into(), text };
        assert_eq!(Vec::from_iter(findings.try_iter()), [failure]);
    }
}
