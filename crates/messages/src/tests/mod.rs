//! The whole driver, over a transport in memory.

mod keys;
mod memory;
mod rows;
mod settings;
