//! Watch a range of keys in [TiKV](https://tikv.org), from a program.
//!
//! A [`Watch`] says which keys, and from when. It opens into a stream of [`Event`]s: changes in
//! commit order, and resolved marks between them. A program that stores its last mark resumes from
//! it with [`Watch::after`], and misses nothing.
//!
//! ```no_run
//! use futures::TryStreamExt;
//! use spanfeed::{Event, Mode, Watch};
//!
//! # async fn example() -> Result<(), spanfeed::Error> {
//! let mut events = Watch::new(["127.0.0.1:2379"]).mode(Mode::Txn).prefix("user/").open().await?;
//! while let Some(event) = events.try_next().await? {
//!     match event {
//!         Event::Change(change) => println!("{} changed", change.key.escape_ascii()),
//!         Event::Resolved(ts) => println!("a restart can resume after {ts}"),
//!     }
//! }
//! # Ok(())
//! # }
//! ```
//!
//! It needs a Tokio runtime with I/O and time enabled.

mod admin;
mod allocator;
mod args;
mod check;
mod cli;
mod config;
mod consume;
mod control;
mod data_dir;
mod definition;
mod demo;
mod existing;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod gaps;
mod identity;
mod launch;
mod library;
mod logging;
#[cfg(test)]
mod manual;
mod playground;
mod redo;
mod run;
mod secrets;
mod server;
mod signals;
mod sinks;
mod spill;
mod tables;
mod tap;
mod terminal;
mod verify;
mod version;
mod watch;
mod writing;

/// For the deterministic simulation. It may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::admin::Admin;
    pub use crate::redo::{Args as RedoArgs, run as redo};
    pub use crate::server::{Shares, Worker};
}

#[doc(hidden)]
pub use cli::main;
pub use library::{Change, Error, ErrorKind, Event, Events, Mode, Watch};
