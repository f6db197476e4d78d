//! Folders and buckets, by URI: local or NFS folders, S3, GCS and Azure.
//!
//! Internal to spanfeed: this crate's interface may change in any release.

mod aws;
mod azure;
mod backend;
mod cleartext;
mod clients;
mod create;
mod failure;
mod gcs;
mod listing;
mod local;
mod multipart;
mod options;
mod probe;
mod secret_file;
mod storage;

pub use aws::{AwsIdentity, AwsSigner};
pub use backend::simulate;
pub use listing::Listing;
pub use secret_file::{read_pem, system_roots};
pub use storage::{Storage, Version};

/// HTTP clients panic without one. A program's own earlier choice stands.
#[allow(deprecated, reason = "ring is the only provider that is built")]
pub fn choose_tls_provider() {
    let _ = rustls::crypto::ring::default_provider().install_default();
}
