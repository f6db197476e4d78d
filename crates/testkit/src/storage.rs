//! Object storage on loopback: a real S3 server, a proxy that makes it misbehave, and a stand-in for
//! the services that cannot run here.
//!
//! Every URI from here carries an endpoint and credentials, so that no client looks for either.

mod minio;
mod proxy;
mod shared_key;
mod stand_in;

pub use minio::{ACCESS_KEY, Minio, SECRET_KEY};
pub use proxy::{Fault, Proxy};
pub use stand_in::StandIn;
