//! Object storage on loopback: real servers for S3 and Azure, a proxy that makes them misbehave, and
//! stand-ins for the services that cannot run here.
//!
//! Every URI from here carries an endpoint and credentials, so that no client looks for either.

mod azurite;
mod fake_gcs;
mod minio;
mod mock;
mod proxy;

pub use azurite::Azurite;
pub use fake_gcs::FakeGcs;
pub use minio::{ACCESS_KEY, Minio, SECRET_KEY};
pub use mock::{Mock, Reply};
pub use proxy::{Fault, Proxy};
