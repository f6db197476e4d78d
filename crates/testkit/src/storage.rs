//! Object storage on loopback: real servers for S3 and Azure, a proxy that makes them misbehave, and
//! stand-ins for the services that cannot run here.
//!
//! Every URI from here carries an endpoint and credentials, so that no client looks for either.

mod azurite;
mod minio;
mod mock;
mod proxy;
mod stand_in;

pub use azurite::Azurite;
pub use minio::{ACCESS_KEY, Minio, SECRET_KEY};
pub use mock::{Mock, Reply};
pub use proxy::{Fault, Proxy};
pub use stand_in::StandIn;
