//! Certificates and keys, for clients whose libraries would read the files as they are.

use std::fs::File;
use std::path::Path;
use std::sync::LazyLock;

use rustls::RootCertStore;
use rustls::pki_types::CertificateDer;
use spanfeed_core::{Error, Result, text_file};

/// The tag of a sequence, with which every certificate and key in DER begins.
const DER: u8 = 0x30;

/// PEM without what editors add, or DER untouched.
pub fn read_pem(path: &Path) -> Result<Vec<u8>> {
    let bytes = text_file::read(path.display(), File::open(path))?;
    match text_file::credentials(&bytes) {
        text if text.windows(10).any(|start| start == b"-----BEGIN") => Ok(text),
        _ if bytes.first() == Some(&DER) => Ok(bytes),
        _ => Err(Error::invalid(format!("{} holds no PEM certificate or key", path.display()))),
    }
}

/// The authorities that this machine trusts, or those of `SSL_CERT_FILE` and `SSL_CERT_DIR`.
pub fn system_roots() -> &'static [CertificateDer<'static>] {
    static ROOTS: LazyLock<Vec<CertificateDer<'static>>> = LazyLock::new(|| {
        let mut roots = rustls_native_certs::load_native_certs().certs;
        // One that is too old to be parsed would make a client refuse the whole list.
        roots.retain(|root| RootCertStore::empty().add(root.clone()).is_ok());
        roots
    });
    &ROOTS
}

pub(crate) fn read_text(path: &Path) -> Result<String> {
    let bytes = text_file::read(path.display(), File::open(path))?;
    Ok(String::from_utf8_lossy(&text_file::text(&bytes)).into_owned())
}
