//! The list of fixtures, which has one for each connector.

mod blackhole;
mod files;
mod kafka;
mod mysql;
mod redo;
mod tikv;

use futures::future::join_all;

use super::fixture::{Case, Fixture};

pub const ALL: &[&dyn Fixture] =
    &[&tikv::Tikv, &kafka::Kafka, &mysql::Mysql, &files::Files, &redo::Redo, &blackhole::Blackhole];

pub async fn start_all() -> Vec<Case> {
    join_all(ALL.iter().map(|fixture| fixture.start())).await.into_iter().flatten().collect()
}
