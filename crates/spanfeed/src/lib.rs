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
//!
//! The default feature `cli` is the `spanfeed` program, with every sink and the simulator. A program
//! that only watches keys turns it off with `default-features = false`.

#[cfg(feature = "cli")]
mod cli;
#[cfg(all(feature = "cli", any(test, fuzzing)))]
pub mod fuzz;
mod library;

#[cfg(feature = "cli")]
#[doc(hidden)]
pub use cli::main;
pub use library::{Change, Error, ErrorKind, Event, Events, Mode, Watch};
