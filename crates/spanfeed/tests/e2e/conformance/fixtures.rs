//! The list of fixtures, which has one for each connector.

mod blackhole;
mod files;
mod kafka;
mod mysql;
mod pulsar;
mod redo;
mod tikv;

use futures::future::join_all;

use super::fixture::{Case, Fixture};

/// Those whose servers are quick to install and to start.
pub const QUICK: &[&dyn Fixture] =
    &[&tikv::Tikv, &kafka::Kafka, &mysql::Mysql, &files::Files, &redo::Redo, &blackhole::Blackhole];

/// Only `scripts/test-slow` starts their servers.
pub const SLOW: &[&dyn Fixture] = &[&pulsar::Pulsar];

pub fn all() -> impl Iterator<Item = &'static dyn Fixture> {
    QUICK.iter().chain(SLOW).copied()
}

pub async fn start(fixtures: &[&dyn Fixture]) -> Vec<Case> {
    join_all(fixtures.iter().map(|fixture| fixture.start())).await.into_iter().flatten().collect()
}
