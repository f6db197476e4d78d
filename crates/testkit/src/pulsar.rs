//! A real Pulsar broker, a proxy that loses its traffic, and a mock of one.

mod broker;
mod frames;
mod issuer;
mod mock;
mod proxy;

pub use broker::{Broker, DEDUPLICATED, Message, OPEN, PASSWORD, PRIVATE, USER};
pub use issuer::Issuer;
pub use mock::{Fault, Mock};
pub use proxy::{Loss, Proxy};
