//! The benchmark. It measures a `spanfeed` binary from outside, and prints Markdown tables.
//!
//! Internal to spanfeed: `scripts/bench` builds and runs it, and `docs/performance.md` gives the method.

mod changes;
mod cluster;
mod lag;
mod redo;
mod report;
mod sink;
mod table;
mod throughput;
mod txn;
mod usage;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::pin::Pin;
use std::process::ExitCode;

use clap::Parser;
use tokio::runtime::Runtime;

use crate::cluster::Fault;
use crate::report::{Figure, Report};
use crate::sink::Kind;
use crate::throughput::Traffic;

const VALUES: [(&str, usize); 2] = [("100B", 100), ("1KiB", 1024)];
const TRAFFIC: [(&str, Traffic); 2] = [("backlog", Traffic::Backlog), ("live", Traffic::Live)];

/// Measures spanfeed. Exits 1 if a row's result is wrong; a missed target is only printed.
#[derive(Parser)]
#[command(args_override_self = true)]
struct Args {
    /// Runs the rows whose names contain one of these [default: all]
    rows: Vec<String>,
    /// Prints the rows' names, and runs nothing
    #[arg(long)]
    list: bool,
    /// The program to measure [default: the spanfeed beside this one]
    #[arg(long)]
    binary: Option<PathBuf>,
}

/// A row panics if its result is wrong.
type Row = (String, Pin<Box<dyn Future<Output = Vec<Figure>>>>);

fn rows(binary: PathBuf) -> Vec<Row> {
    let mut rows: Vec<Row> = Vec::new();
    for (how, traffic) in TRAFFIC {
        for (size, bytes) in VALUES {
            for kind in [Kind::Tikv, Kind::Kafka, Kind::Blackhole] {
                let row = throughput::speed(binary.clone(), traffic, kind, bytes);
                rows.push((format!("speed/{how}/{}/{size}", kind.name()), Box::pin(row)));
            }
        }
    }
    for (size, bytes) in VALUES {
        rows.push((format!("lag/tikv/{size}"), Box::pin(lag::tikv(binary.clone(), bytes))));
        rows.push((format!("lag/kafka/{size}"), Box::pin(lag::kafka(binary.clone(), bytes))));
    }
    for (how, traffic) in TRAFFIC {
        for ((size, bytes), budget) in VALUES.into_iter().zip([8, 128]) {
            for kind in [Kind::Tikv, Kind::Kafka] {
                let row = throughput::memory(binary.clone(), traffic, kind, bytes, budget);
                let name = format!("memory/{how}/{}/{size}/{budget}MiB", kind.name());
                rows.push((name, Box::pin(row)));
            }
        }
    }
    for (how, traffic) in TRAFFIC {
        for (size, bytes) in VALUES {
            let row = txn::speed(binary.clone(), traffic, bytes);
            rows.push((format!("txn/{how}/{size}"), Box::pin(row)));
        }
    }
    rows.push(("txn/2GiB".into(), Box::pin(txn::giant(binary.clone()))));
    for (how, traffic) in TRAFFIC {
        rows.push((format!("redo/{how}/1KiB"), Box::pin(redo::speed(binary.clone(), traffic))));
    }
    rows.push(("redo/recovery-point".into(), Box::pin(redo::recovery_point(binary.clone()))));
    for (sink, to_kafka) in [("blackhole", false), ("kafka", true)] {
        rows.push((
            format!("table/canal-json/{sink}"),
            Box::pin(table::speed(binary.clone(), to_kafka)),
        ));
    }
    rows.push(("table/idle".into(), Box::pin(table::idle(binary.clone()))));
    for (name, fault) in [
        ("kill/worker", Fault::KillWorker),
        ("kill/owner", Fault::KillOwner),
        ("rolling-restart", Fault::RollingRestart),
    ] {
        let row = cluster::interruption(binary.clone(), fault);
        rows.push((format!("cluster/{name}"), Box::pin(row)));
    }
    for kind in [Kind::Tikv, Kind::Kafka] {
        let row = cluster::idle(binary.clone(), kind);
        rows.push((format!("cluster/idle/{}", kind.name()), Box::pin(row)));
    }
    rows
}

fn main() -> ExitCode {
    let args = Args::parse();
    let beside = || std::env::current_exe().expect("Linux tells").with_file_name("spanfeed");
    let mut rows = rows(args.binary.unwrap_or_else(beside));
    let unknown = |part: &&String| !rows.iter().any(|(name, _)| name.contains(*part));
    if let Some(part) = args.rows.iter().find(unknown) {
        eprintln!("error: no row's name contains {part:?}; --list shows them");
        return ExitCode::from(2);
    }
    rows.retain(|(name, _)| args.rows.is_empty() || args.rows.iter().any(|it| name.contains(it)));
    if args.list {
        rows.iter().for_each(|(name, _)| println!("{name}"));
        return ExitCode::SUCCESS;
    }
    let (mut report, mut failed, count) = (Report::default(), 0, rows.len());
    for (name, row) in rows {
        // With a runtime of its own, nothing of one row runs on into the next.
        let runtime = Runtime::new().expect("the system can start a few threads");
        match catch_unwind(AssertUnwindSafe(|| runtime.block_on(row))) {
            Ok(figures) => report.print(&name, &figures),
            Err(_) => {
                eprintln!("error: the row {name} failed");
                failed += 1;
            }
        }
    }
    println!("\nRows: {count}. Failed: {failed}. Targets missed: {}.", report.missed);
    ExitCode::from(u8::from(failed > 0))
}
