//! Folders and buckets, by URI: local or NFS folders, S3, GCS and Azure.
//!
//! Internal to spanfeed: this crate's interface may change in any release.

mod aws;
mod azure;
mod backend;
mod local;
mod parts;
mod secret_file;
mod storage;
mod trial;

pub use backend::simulate;
pub use parts::PART_BYTES;
pub use secret_file::read_pem;
pub use storage::{Listing, Storage, Version};

/// HTTP clients panic without one. A program's own earlier choice stands.
#[allow(deprecated, reason = "ring is the only provider that is built")]
pub fn choose_tls_provider() {
    let _ = rustls::crypto::ring::default_provider().install_default();
}
