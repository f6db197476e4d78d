//! Data directories. Installing one takes seconds, so each server gets a copy of its flavor's first.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use tokio::sync::Mutex;

use super::flavor::Flavor;
use crate::Process;
use crate::folders::{remove_at_exit, server_dir};

const SMALL: [&str; 4] = [
    "--skip-name-resolve",
    "--innodb-buffer-pool-size=32M",
    "--innodb-flush-log-at-trx-commit=2",
    "--innodb-flush-method=nosync",
];

/// Makes `command` keep its files in `home`.
pub fn configure(mut command: Command, home: &Path) -> Command {
    command.args(SMALL);
    command.arg(format!("--datadir={}", home.join("data").display()));
    command.arg(format!("--tmpdir={}", home.display()));
    if rustix::process::geteuid().is_root() {
        command.arg("--user=root");
    }
    command
}

/// Gives `home` the data directory of a server that has never run.
pub async fn fill<F: Flavor>(home: &Path) {
    let mut copy = Command::new("cp");
    copy.arg("-Rp").arg(template::<F>().await).arg(home.join("data"));
    Process::spawn(&mut copy).exit().await.assert_code(0);
}

async fn template<F: Flavor>() -> PathBuf {
    static BY_FLAVOR: Mutex<BTreeMap<&str, PathBuf>> = Mutex::const_new(BTreeMap::new());
    let mut by_flavor = BY_FLAVOR.lock().await;
    if let Some(template) = by_flavor.get(F::NAME) {
        return template.clone();
    }
    let home = server_dir().keep();
    remove_at_exit(&home);
    Process::spawn(&mut configure(F::installer(), &home)).exit().await.assert_code(0);
    let template = home.join("data");
    if let Some(name) = F::ID_FILE {
        std::fs::remove_file(template.join(name)).unwrap();
    }
    by_flavor.insert(F::NAME, template.clone());
    template
}
