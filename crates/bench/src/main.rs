//! The benchmark. It measures a `spanfeed` binary from outside, and prints Markdown tables.
//!
//! Internal to spanfeed: `scripts/bench` builds and runs it, and `docs/performance.md` gives the method.

mod background;
mod bounds;
mod catch_up;
mod changes;
mod chart;
mod cluster;
mod contest;
mod copy;
mod files;
mod lag;
mod redo;
mod regions;
mod report;
mod scale;
mod sink;
mod subscriber;
mod table;
mod throughput;
mod txn;
mod usage;

use std::num::NonZero;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::pin::Pin;
use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use tokio::runtime::Runtime;

use crate::bounds::{Destination, Grouping, Setting};
use crate::cluster::Fault;
use crate::contest::Contest;
use crate::copy::Job;
use crate::report::{Figure, Line, Report};
use crate::scale::Work;
use crate::sink::Kind;
use crate::throughput::Traffic;

const VALUES: [(&str, usize); 2] = [("100B", 100), ("1KiB", 1024)];
const SINKS: [Kind; 3] = [Kind::Tikv, Kind::Kafka, Kind::Blackhole];
const DESTINATIONS: [(&str, Destination); 3] =
    [("kafka", Destination::Kafka), ("mysql", Destination::Mysql), ("redo", Destination::Redo)];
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
    /// TiKV-CDC's program, to take turns with in the rows catch-up/ and lag/tikv/
    #[arg(long, value_name = "PATH")]
    peer: Option<PathBuf>,
    /// How many times each program runs in those rows, and in those beside mysqldump and TiCDC
    #[arg(long, default_value = "3")]
    runs: NonZero<usize>,
    /// The rows of the larger table in copy/ and verify/table. The sizes in files/ follow it
    #[arg(long, value_name = "COUNT", default_value_t = 200_000, value_parser = clap::value_parser!(u32).range(1000..))]
    table_rows: u32,
    /// Prints the chart of the tables in this file as SVG, and runs nothing
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
}

/// A row panics if its result is wrong.
type Row<'a> = (String, Pin<Box<dyn Future<Output = Vec<Line>> + 'a>>);

#[derive(Default)]
struct Rows<'a>(Vec<Row<'a>>);

impl<'a> Rows<'a> {
    fn add(&mut self, name: impl Into<String>, row: impl Future<Output = Vec<Figure>> + 'a) {
        self.add_lines(name, async { vec![Line { label: "", figures: row.await }] });
    }

    fn add_lines(&mut self, name: impl Into<String>, row: impl Future<Output = Vec<Line>> + 'a) {
        self.0.push((name.into(), Box::pin(row)));
    }
}

fn rows(contest: &Contest, table_rows: u32) -> Vec<Row<'_>> {
    let mut rows = Rows::default();
    let binary = || contest.ours.clone();
    for (size, bytes) in VALUES {
        for kind in SINKS {
            rows.add_lines(
                format!("catch-up/{}/{size}", kind.name()),
                catch_up::row(contest, kind, bytes),
            );
        }
    }
    for (size, bytes) in VALUES {
        rows.add_lines(format!("lag/tikv/{size}"), lag::tikv(contest, bytes));
    }
    for (size, bytes) in VALUES {
        rows.add(format!("lag/kafka/{size}"), lag::kafka(binary(), bytes));
    }
    rows.add("lag/ordered", lag::ordered(binary()));
    rows.add_lines("regions/idle", regions::idle(binary()));
    rows.add("regions/store-dies", regions::store_dies(binary()));
    for (name, work, most) in [
        ("backlog", Work::Backlog, 3_000_000),
        ("regions", Work::Regions, 200_000),
        ("feeds", Work::Feeds, 200),
        ("tables", Work::Tables, 100_000),
    ] {
        rows.add(format!("scale/{name}"), scale::row(binary(), work, most));
    }
    for (size, bytes) in VALUES {
        for kind in SINKS {
            rows.add(
                format!("flood/{}/{size}", kind.name()),
                throughput::live(binary(), kind, bytes),
            );
        }
    }
    for (how, traffic) in TRAFFIC {
        for ((size, bytes), budget) in VALUES.into_iter().zip([8, 128]) {
            for kind in [Kind::Tikv, Kind::Kafka] {
                let row = throughput::memory(binary(), traffic, kind, bytes, budget);
                rows.add(format!("memory/{how}/{}/{size}/{budget}MiB", kind.name()), row);
            }
        }
    }
    for (name, setting) in [
        ("filter", Setting::Filter),
        ("event-filters", Setting::EventFilters),
        ("dispatchers", Setting::Dispatchers),
    ] {
        for (kind, shape) in bounds::RULE_SHAPES {
            rows.add(format!("bound/rules/{name}/{kind}"), bounds::rules(binary(), setting, shape));
        }
    }
    for (name, destination) in DESTINATIONS {
        rows.add(format!("bound/5MB-rows/{name}"), bounds::large_rows(binary(), destination));
    }
    for (how, grouping) in [("grouped", Grouping::Grouped), ("single", Grouping::Single)] {
        for (name, destination) in DESTINATIONS.into_iter().chain([("apply", Destination::Archive)])
        {
            let row = bounds::truncations(binary(), destination, grouping);
            rows.add(format!("bound/truncations/{how}/{name}"), row);
        }
    }
    for at_once in [1, 64] {
        rows.add(format!("bound/requests/{at_once}"), bounds::refused_requests(binary(), at_once));
    }
    for (how, traffic) in TRAFFIC {
        for (size, bytes) in VALUES {
            rows.add(format!("txn/{how}/{size}"), txn::speed(binary(), traffic, bytes));
        }
    }
    rows.add("txn/2GiB", txn::giant(binary()));
    for (how, traffic) in TRAFFIC {
        rows.add(format!("redo/{how}/1KiB"), redo::speed(binary(), traffic));
    }
    rows.add("redo/recovery-point", redo::recovery_point(binary()));
    for (sink, to_kafka) in [("blackhole", false), ("kafka", true)] {
        rows.add(format!("table/canal-json/{sink}"), table::speed(binary(), to_kafka));
    }
    rows.add("table/idle", table::idle(binary()));
    let scale = table_rows as usize;
    for protocol in ["csv", "canal-json", "parquet"] {
        rows.add(format!("files/speed/{protocol}"), files::speed(binary(), protocol, 5 * scale));
    }
    for protocol in ["csv", "parquet"] {
        let row = files::many_tables(binary(), protocol, scale / 20, scale);
        rows.add(format!("files/tables/{protocol}"), row);
    }
    for (name, fault) in [
        ("kill/worker", Fault::KillWorker),
        ("kill/owner", Fault::KillOwner),
        ("rolling-restart", Fault::RollingRestart),
    ] {
        rows.add(format!("cluster/{name}"), cluster::interruption(binary(), fault));
    }
    for kind in [Kind::Tikv, Kind::Kafka] {
        rows.add(format!("cluster/idle/{}", kind.name()), cluster::idle(binary(), kind));
    }
    // These come last, since their MySQL and their TiDB run until the benchmark ends.
    for (name, resolved_ms) in [("1s", 1000), ("200ms", 200)] {
        let row = background::resync(binary(), Duration::from_millis(resolved_ms));
        rows.add(format!("resync/{name}"), row);
    }
    rows.add("verify/background", background::check(binary()));
    for (name, job) in [
        ("verify/table", Job::Verify),
        ("copy/mysql", Job::CopyToMysql),
        ("copy/kafka", Job::CopyToKafka),
    ] {
        rows.add_lines(name, copy::row(contest, job, table_rows));
    }
    rows.add_lines("files/ticdc", files::beside_ticdc(contest, table_rows));
    rows.0
}

fn main() -> ExitCode {
    run(Args::parse()).unwrap_or_else(|why| {
        eprintln!("error: {why}");
        ExitCode::from(2)
    })
}

fn run(args: Args) -> Result<ExitCode, String> {
    if let Some(path) = args.chart {
        let text = std::fs::read_to_string(&path).map_err(|error| error.to_string());
        let svg = text.and_then(|text| Ok(chart::draw(&text.replace('\r', ""))?));
        print!("{}", svg.map_err(|why| format!("cannot draw {}: {why}", path.display()))?);
        return Ok(ExitCode::SUCCESS);
    }
    if let Some(peer) = args.peer.as_ref().filter(|peer| !peer.is_file()) {
        return Err(format!(
            "--peer must name the program tikv-cdc, and {} is no file",
            peer.display()
        ));
    }
    let beside = || std::env::current_exe().expect("Linux tells").with_file_name("spanfeed");
    let contest = Contest {
        ours: args.binary.unwrap_or_else(beside),
        peer: args.peer,
        runs: args.runs.get(),
    };
    let mut rows = rows(&contest, args.table_rows);
    let unknown = |part: &&String| !rows.iter().any(|(name, _)| name.contains(*part));
    if let Some(part) = args.rows.iter().find(unknown) {
        return Err(format!("no row's name contains {part:?}; --list shows them"));
    }
    rows.retain(|(name, _)| args.rows.is_empty() || args.rows.iter().any(|it| name.contains(it)));
    if args.list {
        rows.iter().for_each(|(name, _)| println!("{name}"));
        return Ok(ExitCode::SUCCESS);
    }
    let mut report = Report::default();
    let mut failed = 0;
    let count = rows.len();
    for (name, row) in rows {
        // With a runtime of its own, nothing of one row runs on into the next.
        let runtime = Runtime::new().expect("the system can start a few threads");
        match catch_unwind(AssertUnwindSafe(|| runtime.block_on(row))) {
            Ok(lines) => lines.iter().for_each(|line| report.print(&name, line)),
            Err(_) => {
                eprintln!("error: the row {name} failed");
                failed += 1;
            }
        }
    }
    println!("\nRows: {count}. Failed: {failed}. Targets missed: {}.", report.missed);
    Ok(ExitCode::from(u8::from(failed > 0)))
}
