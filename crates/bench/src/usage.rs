//! What Linux has charged to a process.

use std::fs;

use spanfeed_testkit::Process;

use crate::report::MIB;

/// `USER_HZ`, the unit of times in `/proc`.
const TICKS_PER_SECOND: f64 = 100.0;

/// User and system time of all its threads, ended ones included.
pub fn cpu_seconds(process: &Process) -> f64 {
    let stat = fs::read_to_string(format!("/proc/{}/stat", process.pid())).unwrap();
    // The program's name, in brackets, may hold spaces.
    let times = stat.rsplit_once(") ").unwrap().1.split(' ').skip(11).take(2);
    times.map(|ticks| ticks.parse::<f64>().unwrap()).sum::<f64>() / TICKS_PER_SECOND
}

pub fn peak_mib(process: &Process) -> f64 {
    process.peak_memory() as f64 / MIB as f64
}
