//! Certificates and keys, for clients whose libraries would read the files as they are.

use std::io::Read;
use std::path::Path;

use spanfeed_core::{Error, Result, saved};

const BYTES_MAX: u64 = 4 << 20;
/// The tag of a sequence, with which every certificate and key in DER begins.
const DER: u8 = 0x30;

/// PEM without what editors add, or DER untouched.
pub fn read_pem(path: &Path) -> Result<Vec<u8>> {
    let bytes = read(path)?;
    match saved::credentials(&bytes) {
        text if text.windows(10).any(|start| start == b"-----BEGIN") => Ok(text),
        _ if bytes.first() == Some(&DER) => Ok(bytes),
        _ => Err(Error::invalid(format!("{} holds no PEM certificate or key", path.display()))),
    }
}

pub(crate) fn read_text(path: &Path) -> Result<String> {
    Ok(String::from_utf8_lossy(&saved::text(&read(path)?)).into_owned())
}

fn read(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    match std::fs::File::open(path).and_then(|it| it.take(BYTES_MAX + 1).read_to_end(&mut bytes)) {
        Ok(count) if count as u64 <= BYTES_MAX => Ok(bytes),
        Ok(_) => Err(Error::invalid(format!("{} is larger than 4 MiB", path.display()))),
        Err(error) => Err(Error::invalid(format!("cannot read {}: {error}", path.display()))),
    }
}
