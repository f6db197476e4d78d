//! What Linux has charged to a process.

use std::fs;

use spanfeed_testkit::Process;

use crate::report::MIB;

/// `USER_HZ`, the unit of times in `/proc`.
const TICKS_PER_SECOND: f64 = 100.0;

/// User and system time of all its threads, ended ones included.
pub fn cpu_seconds(process: &Process) -> f64 {
    seconds(&stat(process.pid()), 11)
}

/// The same of the calling thread.
pub fn thread_cpu_seconds() -> f64 {
    seconds(&stat("thread-self"), 11)
}

/// How long the machine's cores have been idle or waiting for a disk, added up.
pub fn idle_seconds() -> f64 {
    seconds(&fs::read_to_string("/proc/stat").unwrap(), 4)
}

pub fn peak_mib(process: &Process) -> f64 {
    process.peak_memory() as f64 / MIB as f64
}

/// The CPU-seconds and the peak MiB of a program that ends by itself, and well.
pub async fn usage_to_exit(process: &Process) -> (f64, f64) {
    let mut peak_bytes = 0;
    // A program that has ended shows its times until it is waited for, but not its memory.
    while !stat(process.pid()).starts_with('Z') {
        peak_bytes = process.try_peak_memory().unwrap_or(peak_bytes);
        tokio::time::sleep(std::time::Duration::from_millis(5)).await;
    }
    let cpu = cpu_seconds(process);
    process.exit().await.assert_code(0);
    (cpu, peak_bytes as f64 / MIB as f64)
}

/// The fields after the program's name, which may hold spaces.
fn stat(task: impl std::fmt::Display) -> String {
    let stat = fs::read_to_string(format!("/proc/{task}/stat")).unwrap();
    stat.rsplit_once(") ").unwrap().1.to_owned()
}

/// The sum of the two times from field `first` on.
fn seconds(fields: &str, first: usize) -> f64 {
    let times = fields.split_whitespace().skip(first).take(2);
    times.map(|ticks| ticks.parse::<f64>().unwrap()).sum::<f64>() / TICKS_PER_SECOND
}
