//! A node's defaults and bounds.

mod commands;
mod public_address;
mod reports;
mod secrets;
mod stalls;
