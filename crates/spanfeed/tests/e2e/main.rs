//! Tests of the `spanfeed` binary as its users meet it.
//!
//! They reach clusters only through the public protocol. With `SPANFEED_TEST_BIN` naming a folder that holds
//! `pd-server` and `tikv-server` they start real clusters, and otherwise simulated ones. The tests under
//! `simulated` stage what no real server does on demand, and always use the simulator.
//!
//! Most of a test's time goes in waiting for a checkpoint, so run more of them at once than there are cores.

mod bad_input;
mod check;
mod cluster;
mod common;
mod conformance;
mod console;
mod consumers;
mod control;
mod copy;
mod data_dir;
mod deployment;
mod explain;
mod gc;
mod identity;
mod kafka;
mod limits;
mod manual;
mod mistakes;
mod node_safety;
mod operation;
mod ordered;
mod playground;
mod pulsar;
mod recordings;
mod redo;
mod replication;
mod runbook;
mod safe_defaults;
mod saved_files;
mod selection;
mod server_access;
mod server_metrics;
mod server_process;
mod server_settings;
mod simulated;
mod soak;
mod sources;
mod storm;
mod tables;
mod targets;
mod terminal;
mod tikv_cdc;
mod timestamps;
mod transactions;
mod upgrade;
mod verify;
mod watch;
mod watchers;
