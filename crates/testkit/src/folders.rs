//! Temporary folders of servers.

use std::path::Path;
use std::process::{Command, Stdio};

use tempfile::TempDir;

/// For the data of a server that is not under test. `scripts/test` puts these in memory, where the
/// server waits for no disk. The product's own files always go to the disk.
pub(crate) fn server_dir() -> TempDir {
    match std::env::var_os("SPANFEED_TEST_SERVER_DATA") {
        Some(parent) => TempDir::new_in(parent).unwrap(),
        None => TempDir::new().unwrap(),
    }
}

/// The shell's input closes however this process ends. The second try follows the server's last write.
pub(crate) fn remove_at_exit(folder: &Path) {
    let script = r#"trap '' INT; read _; rm -rf "$0" || rm -rf "$0""#;
    let mut shell = Command::new("sh");
    shell.args(["-c", script]).arg(folder);
    shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
    std::mem::forget(shell.spawn().unwrap());
}
