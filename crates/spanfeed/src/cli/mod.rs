//! The `spanfeed` program: its flags, and what it prints.

mod allocator;
mod args;
mod check;
pub mod commands;
mod consume;
mod control;
mod demo;
mod dispatch;
mod environment;
mod examples;
mod logging;
mod playground;
mod redo;
mod run;
mod runtime;
mod secret_file;
mod server;
pub mod shell;
mod signals;
mod terminal;
mod usage_error;
mod verify;
mod watch;

pub use self::dispatch::main;
