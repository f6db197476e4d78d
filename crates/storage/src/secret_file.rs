//! Certificates and keys, for clients whose libraries would read the files as they are.

use std::fs::File;
use std::path::Path;

use spanfeed_core::{Error, Result, saved};

/// The tag of a sequence, with which every certificate and key in DER begins.
const DER: u8 = 0x30;

/// PEM without what editors add, or DER untouched.
pub fn read_pem(path: &Path) -> Result<Vec<u8>> {
    let bytes = saved::read(path.display(), File::open(path))?;
    match saved::credentials(&bytes) {
        text if text.windows(10).any(|start| start == b"-----BEGIN") => Ok(text),
        _ if bytes.first() == Some(&DER) => Ok(bytes),
        _ => Err(Error::invalid(format!("{} holds no PEM certificate or key", path.display()))),
    }
}

pub(crate) fn read_text(path: &Path) -> Result<String> {
    let bytes = saved::read(path.display(), File::open(path))?;
    Ok(String::from_utf8_lossy(&saved::text(&bytes)).into_owned())
}
