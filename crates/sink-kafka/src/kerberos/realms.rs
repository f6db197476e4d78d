//! The process's Kerberos settings: those of each feed's `krb5.conf`, over those of the machine.
//!
//! The library finds them only through `KRB5_CONFIG`, which cannot be set safely once there are
//! threads. So from the start that names a file which is filled later.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Write};
use std::sync::OnceLock;
use std::time::Duration;

use spanfeed_core::{Error, Result};
use tokio::sync::Mutex;

use super::unnamed_file::UnnamedFile;

pub const VARIABLE: &str = "KRB5_CONFIG";
/// The library looks for changes to a file that it has open once a second.
const REREAD_DELAY: Duration = Duration::from_secs(1);

static REALMS: OnceLock<Realms> = OnceLock::new();

struct Realms {
    /// The machine's files, as the variable had them.
    original: OsString,
    merged: UnnamedFile,
    /// The text of each file that `merged` holds, by its path.
    texts: Mutex<BTreeMap<String, Vec<u8>>>,
}

/// Call it before the process starts any thread. Later it does nothing.
#[allow(unsafe_code, reason = "it sets a variable of the environment")]
pub fn prepare_process() {
    let is_only_thread = std::fs::read_dir("/proc/self/task").is_ok_and(|tasks| tasks.count() == 1);
    let (true, Ok(empty)) = (is_only_thread, File::open("/dev/null")) else { return };
    let realms = REALMS.get_or_init(|| Realms {
        original: std::env::var_os(VARIABLE).unwrap_or_else(|| "/etc/krb5.conf".into()),
        merged: UnnamedFile::new(empty),
        texts: Mutex::default(),
    });
    let files = [OsStr::new(realms.merged.path()), &realms.original].join(OsStr::new(":"));
    // SAFETY: there is no other thread to read the environment meanwhile.
    unsafe { std::env::set_var(VARIABLE, files) };
}

/// The machine's own files, if the variable no longer names only those.
pub fn original() -> Option<&'static OsStr> {
    REALMS.get().map(|realms| &*realms.original)
}

/// Adds the file at `path`, or takes its new text.
pub async fn add(path: &str) -> Result<()> {
    let Some(realms) = REALMS.get() else {
        return Err(Error::invalid(format!(
            "sasl-gssapi-kerberos-config-path needs /proc; leave it out, and set {VARIABLE}"
        )));
    };
    let failed =
        |error: io::Error| Error::invalid(format!("cannot use {path:?} for Kerberos: {error}"));
    let text = std::fs::read(path).map_err(failed)?;
    let mut texts = realms.texts.lock().await;
    if texts.get(path) == Some(&text) {
        return Ok(());
    }
    let mut updated = texts.clone();
    updated.insert(path.into(), text);
    let mut file = tempfile::tempfile().map_err(failed)?;
    for text in updated.values() {
        file.write_all(&[text, &b"\n"[..]].concat()).map_err(failed)?;
    }
    realms.merged.replace(file).map_err(failed)?;
    *texts = updated;
    tokio::time::sleep(REREAD_DELAY).await;
    Ok(())
}
