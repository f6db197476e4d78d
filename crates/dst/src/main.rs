//! A deterministic simulation of the whole product: real nodes, with their source, engine,
//! scheduler, TiKV sinks, table pipeline and redo log, on a simulated network, clock and bucket.
//!
//! Internal to spanfeed: this program's interface may change in any release.
//!
//! Start reading at `trial.rs`. `docs/testing.md` says what it checks.

mod ambient;
mod batch;
mod bucket;
mod bugs;
mod copy_crashes;
mod fault;
mod injector;
mod keys;
mod net;
mod node;
mod observer;
mod operator;
mod plan;
mod planting;
mod process;
mod scenario;
mod table_target;
mod tables;
mod trial;
mod world;

use std::fmt;
use std::process::ExitCode;

use clap::Parser;
use tracing_subscriber::fmt::format::Writer;

use crate::trial::Trial;
use crate::world::World;

/// More than this would only say the same again.
const FAILURES_MAX: usize = 30;

#[derive(Parser)]
#[command(about = "A deterministic simulation of spanfeed under faults")]
enum Command {
    /// Run many seeds, and name those that fail
    Seeds {
        count: u64,
        /// The first seed
        #[arg(long, default_value_t = 0)]
        from: u64,
    },
    /// Run one seed, and show the logs of its nodes
    Replay {
        seed: u64,
        /// Show only the outcome
        #[arg(long)]
        quiet: bool,
    },
    /// Plant bugs in a copy of the product, one at a time, and fail unless some seed catches each
    Plant(planting::Args),
}

fn main() -> ExitCode {
    let jobs = std::thread::available_parallelism().map_or(1, usize::from);
    let outcome = match Command::parse() {
        Command::Seeds { count, from } => seeds(from..from.saturating_add(count), jobs),
        Command::Replay { seed, quiet } => replay(seed, quiet),
        Command::Plant(args) => planting::run(&args, jobs),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(why) => {
            println!("failed {why}");
            ExitCode::FAILURE
        }
    }
}

fn seeds(seeds: std::ops::Range<u64>, jobs: usize) -> Result<(), String> {
    let program = std::env::current_exe().map_err(|error| error.to_string())?;
    let outcomes = batch::run(|| std::process::Command::new(&program), seeds, jobs, FAILURES_MAX);
    let seen: Vec<_> =
        outcomes.seen.iter().map(|(what, trials)| format!("{what}={trials}")).collect();
    println!("{} seeds passed\nseen: {}", outcomes.passed, seen.join(" "));
    for (seed, why) in &outcomes.failed {
        println!("seed {seed} {why}");
    }
    match outcomes.failed.len() {
        0 => Ok(()),
        count => Err(format!("with {count} seeds; `replay` shows one")),
    }
}

fn replay(seed: u64, quiet: bool) -> Result<(), String> {
    let scratch = tempfile::tempdir().map_err(|error| error.to_string())?;
    // The folder's name is random. It must not get into a path, since errors that nodes report name those.
    std::env::set_current_dir(&scratch).map_err(|error| error.to_string())?;
    let folder = scratch.path().to_owned();
    // The product survives a task's panic, and a trial must not.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        println!("failed at {} ms: {}", ambient::now_ms(), panic.to_string().replace('\n', " "));
        let _ = std::fs::remove_dir_all(&folder);
        std::process::exit(1);
    }));
    if !quiet {
        let stamp: fn(&mut Writer<'_>) -> fmt::Result = |line| match process::running() {
            process::SERVERS => write!(line, "{:6} ms       ", ambient::now_ms()),
            host => write!(line, "{:6} ms host {host}", ambient::now_ms()),
        };
        tracing_subscriber::fmt().with_timer(stamp).with_target(false).with_ansi(false).init();
    }
    // A new thread has drawn no seeds for its hash tables yet.
    let trial = || {
        ambient::seize(seed);
        let mut trial = Trial::new(seed, ".".into());
        let verdict = trial.run();
        let World { plan, seen, .. } = &trial.world;
        println!("seen: {plan} {}", Vec::from_iter(seen.clone()).join(" "));
        println!(
            "{} checkpoints in {} ms, digest {:016x}",
            trial.observer.judged,
            ambient::now_ms(),
            net::digest()
        );
        verdict.map_err(|why| format!("at {} ms, {plan}: {why}", ambient::now_ms()))
    };
    std::thread::scope(|scope| scope.spawn(trial).join().expect("a panic ends the process"))
}
