//! A real Apache Kafka, what a consumer sees of it, and the validator that judges that.

mod broker;
mod broker_cluster;
mod client;
mod events;
mod glue;
mod kdc;
mod proxy;
mod reader;
mod registry;
mod tokens;
mod validator;

pub use broker::Broker;
pub use broker_cluster::{BrokerCluster, Placement};
pub use client::{PASSWORD, USER};
pub use events::{Change, Event, Record, frames};
pub use glue::Glue;
pub use kdc::{Kdc, PASSWORD_USER, REALM};
pub use proxy::{Loss, Proxy};
pub use reader::Reader;
pub use registry::Registry;
pub use tokens::TokenServer;
pub use validator::{Promise, validate};
