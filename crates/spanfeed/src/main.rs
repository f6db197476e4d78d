//! The command line.

mod admin;
mod args;
mod cli;
mod config;
mod consume;
mod control;
mod definition;
mod demo;
mod existing;
mod gaps;
mod launch;
mod log_file;
mod logging;
mod playground;
mod run;
mod server;
mod signals;
mod sinks;
mod terminal;
mod verify;
mod version;
mod watch;
mod writing;

/// Past this many, threads cost more memory than they bring speed.
const THREADS_MAX: usize = 8;

fn main() {
    let cli = cli::parse();
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(THREADS_MAX);
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(threads).enable_all().build();
    let runtime = runtime.expect("the system can start a few threads");
    // Exiting from inside does not wait for a thread that is stuck writing to a full pipe.
    runtime.block_on(async { std::process::exit(cli.execute().await) })
}
