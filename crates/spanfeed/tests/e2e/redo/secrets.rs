//! What other users of the machine, and of the network, get to see.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use spanfeed_testkit::Process;
use spanfeed_testkit::storage::{Azurite, Mock, Reply};

use super::*;

/// Everything below `folder`, with its permissions.
fn modes(folder: &Path) -> Vec<(String, u32)> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        found.push((path.display().to_string(), path.metadata().unwrap().permissions().mode()));
        if path.is_dir() {
            found.extend(modes(&path));
        }
    }
    found
}

#[tokio::test]
async fn a_log_and_a_data_directory_are_closed_to_others_whatever_the_umask() {
    let (source, log) = (Cluster::simulated(quick()).await, Log::local("retention = '1s'"));
    source.client().put("a", "1").await;
    let feed = log.archive(&source);
    let mut command = Command::new("sh");
    command.args(["-c", "umask 0; exec \"$@\"", "sh", BINARY]).args(feed.command().get_args());
    let process = Process::spawn(&mut command);
    let folder = log.dir.path().join("log");
    process.wait_for_output("writing the redo log").await;
    until("a base and its index", || async {
        process.assert_running();
        names(&folder).contains(".index\n")
    })
    .await;
    process.kill();
    for (path, mode) in [modes(&folder), modes(feed.data_dir())].concat() {
        assert_eq!(mode & 0o027, 0, "{path} has the mode {mode:o}");
    }
}

fn names(folder: &Path) -> String {
    let own = fs::read_dir(folder).unwrap().next().unwrap().unwrap().path();
    let files = fs::read_dir(own.join("files")).into_iter().flatten();
    files.map(|entry| format!("{}\n", entry.unwrap().file_name().display())).collect()
}

#[tokio::test]
async fn a_token_goes_over_plain_http_only_if_the_uri_allows_it() {
    let service = Mock::start(|_| Reply::new(403, "")).await;
    // It is no loopback address by its looks, and the kernel takes it to the test's own server.
    let far = service.endpoint.replace("127.0.0.1", "0.0.0.0");
    let signed =
        format!("s3://bucket/log?endpoint={far}&region=r&access-key=a&secret-access-key=b");
    let tokens = [
        (format!("{signed}&session-token=hunter2"), "a session token"),
        (Azurite::sas_uri(&far, "log"), "a SAS token"),
    ];
    let meta = |storage: &str| {
        let mut command = Command::new(BINARY);
        command.args(["redo", "meta", "--storage", storage]).env_clear();
        Process::spawn(&mut command)
    };
    for (storage, secret) in &tokens {
        meta(storage).exit().await.assert_refused(&[secret, "allow-cleartext-secrets=true"]);
    }
    assert_eq!(service.requests(), [""; 0]);

    let allowed = tokens.map(|(storage, _)| storage + "&allow-cleartext-secrets=true");
    for storage in allowed.into_iter().chain([signed, Azurite::uri(&far, "log")]) {
        let before = service.requests().len();
        let _process = meta(&storage);
        until("a request", || async { service.requests().len() > before }).await;
    }
}
