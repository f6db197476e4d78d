//! A server: it joins the cluster, serves the API and runs the spans that it is given.

mod backend;
mod membership;
mod running_spans;
mod secret_runner;
mod serve;
mod settings;
mod shares;
mod spill_dir;
mod tables;
mod users;
mod watchers;
mod worker;

pub use self::serve::serve;
pub use self::settings::Settings;
pub use self::shares::Shares;
pub use self::worker::Worker;
