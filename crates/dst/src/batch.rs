//! Many seeds, each in a process of its own, so that no seed sees what another has left behind.

use std::collections::BTreeMap;
use std::io::{self, Read, Seek};
use std::process::Command;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// A trial takes well under a second. One that takes this long spins without letting time pass.
const PATIENCE: Duration = Duration::from_secs(120);
const POLL: Duration = Duration::from_millis(2);

#[derive(Default)]
pub struct Tally {
    pub passed: u64,
    /// What each seed that failed had to say.
    pub failed: BTreeMap<u64, String>,
    /// In how many of the trials that passed each thing was seen.
    pub seen: BTreeMap<String, u64>,
}

/// `program` makes the command for this program. No seed is begun after `failures_max` have failed.
pub fn run(
    program: impl Fn() -> Command + Sync,
    seeds: impl Iterator<Item = u64> + Send,
    jobs: usize,
    failures_max: usize,
) -> Tally {
    let (seeds, tally) = (Mutex::new(seeds), Mutex::new(Tally::default()));
    let next = || seeds.lock().next().filter(|_| tally.lock().failed.len() < failures_max);
    let work = || {
        while let Some(seed) = next() {
            let outcome = trial(program(), seed).unwrap_or_else(|error| Err(error.to_string()));
            let mut tally = tally.lock();
            match outcome {
                Ok(report) => {
                    tally.passed += 1;
                    let seen = report.lines().filter_map(|line| line.strip_prefix("seen: "));
                    for what in seen.flat_map(str::split_whitespace) {
                        *tally.seen.entry(what.into()).or_default() += 1;
                    }
                }
                Err(why) => drop(tally.failed.insert(seed, why)),
            }
        }
    };
    std::thread::scope(|scope| (0..jobs).for_each(|_| drop(scope.spawn(work))));
    tally.into_inner()
}

fn trial(mut program: Command, seed: u64) -> io::Result<Result<String, String>> {
    let (mut output, began) = (tempfile::tempfile()?, Instant::now());
    let program = program.args(["replay", &seed.to_string(), "--quiet"]).env("RUST_BACKTRACE", "0");
    let mut child = program.stdout(output.try_clone()?).stderr(output.try_clone()?).spawn()?;
    let status = loop {
        match child.try_wait()? {
            Some(status) => break status,
            None if began.elapsed() < PATIENCE => std::thread::sleep(POLL),
            None => {
                child.kill()?;
                child.wait()?;
                return Ok(Err(format!("it did not end in {PATIENCE:?}")));
            }
        }
    };
    let mut report = String::new();
    output.rewind()?;
    output.read_to_string(&mut report)?;
    let why = || {
        report
            .lines()
            .rfind(|line| line.starts_with("failed"))
            .map_or(status.to_string(), str::to_owned)
    };
    Ok(if status.success() { Ok(report) } else { Err(why()) })
}
