//! Many seeds, each in a process of its own, so that no seed sees what another has left behind.

use std::collections::BTreeMap;
use std::io::{self, Read, Seek};
use std::process::Command;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// A trial takes well under a second. One that takes this long spins without letting time pass.
const TIMEOUT: Duration = Duration::from_secs(120);
const POLL: Duration = Duration::from_millis(2);

#[derive(Default)]
pub struct Outcomes {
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
) -> Outcomes {
    let seeds = Mutex::new(seeds);
    let outcomes = Mutex::new(Outcomes::default());
    let next = || {
        let has_failed_enough = outcomes.lock().failed.len() >= failures_max;
        if has_failed_enough { None } else { seeds.lock().next() }
    };
    let work = || {
        while let Some(seed) = next() {
            let outcome = trial(program(), seed).unwrap_or_else(|error| Err(error.to_string()));
            let mut outcomes = outcomes.lock();
            match outcome {
                Ok(report) => {
                    outcomes.passed += 1;
                    let seen = report.lines().filter_map(|line| line.strip_prefix("seen: "));
                    for what in seen.flat_map(str::split_whitespace) {
                        *outcomes.seen.entry(what.into()).or_default() += 1;
                    }
                }
                Err(why) => drop(outcomes.failed.insert(seed, why)),
            }
        }
    };
    std::thread::scope(|scope| (0..jobs).for_each(|_| drop(scope.spawn(work))));
    outcomes.into_inner()
}

fn trial(mut program: Command, seed: u64) -> io::Result<Result<String, String>> {
    let mut output = tempfile::tempfile()?;
    let began = Instant::now();
    let program = program.args(["replay", &seed.to_string(), "--quiet"]).env("RUST_BACKTRACE", "0");
    let mut child = program.stdout(output.try_clone()?).stderr(output.try_clone()?).spawn()?;
    let status = loop {
        match child.try_wait()? {
            Some(status) => break status,
            None if began.elapsed() < TIMEOUT => std::thread::sleep(POLL),
            None => {
                child.kill()?;
                child.wait()?;
                return Ok(Err(format!("it did not end in {TIMEOUT:?}")));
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
