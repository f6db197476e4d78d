//! A real S3 server.

use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::{Process, eventually, free_addr, http};

pub const ACCESS_KEY: &str = "spanfeed-test";
pub const SECRET_KEY: &str = "not-a-real-secret";
const EMPTY_SHA256: &str = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855";

/// It has one bucket, named `bucket`. Dropping it stops the server.
pub struct Minio {
    pub endpoint: String,
    _process: Process,
    dir: TempDir,
}

impl Minio {
    /// Starts the one that `scripts/install-minio` has installed, or the one on the `PATH`.
    pub async fn start() -> Self {
        let cache = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
        let cache = cache.unwrap_or_else(|| std::env::home_dir().unwrap().join(".cache"));
        let installed = Some(cache.join("spanfeed/minio/bin/minio")).filter(|path| path.exists());
        let addr = free_addr();
        let dir = TempDir::new().unwrap();
        std::fs::create_dir_all(dir.path().join("data/bucket")).unwrap();
        let mut command = Command::new(installed.unwrap_or("minio".into()));
        command.arg("server").arg(dir.path().join("data"));
        command.args(["--quiet", "--address", &addr.to_string()]);
        command.env("HOME", dir.path());
        command.envs([("MINIO_ROOT_USER", ACCESS_KEY), ("MINIO_ROOT_PASSWORD", SECRET_KEY)]);
        // Otherwise it asks its maker for a newer release, and serves a console on every interface.
        command.envs([("MINIO_UPDATE", "off"), ("MINIO_BROWSER", "off")]);
        let process = Process::spawn(&mut command);
        let endpoint = format!("http://{addr}");
        eventually("MinIO to serve", || async {
            process.assert_running();
            http().get(format!("{endpoint}/minio/health/cluster")).send().await?.error_for_status()
        })
        .await;
        Self { endpoint, _process: process, dir }
    }

    pub fn uri(&self, folder: &str) -> String {
        uri(&self.endpoint, folder)
    }

    /// The names of the objects directly in `folder`, read from the server's disk.
    pub fn objects(&self, folder: &str) -> Vec<String> {
        let objects = children(&self.dir.path().join("data/bucket").join(folder));
        let objects = objects.iter().filter(|path| path.join("xl.meta").exists());
        objects.map(|path| path.file_name().unwrap().to_string_lossy().into_owned()).collect()
    }

    /// An object's content, by its `s3://` location.
    pub fn read(&self, location: &str) -> Vec<u8> {
        let url = location.replacen("s3:/", &self.endpoint, 1);
        let mut curl = Command::new("curl");
        curl.args([
            "--silent",
            "--fail",
            "--noproxy",
            "*",
            "--aws-sigv4",
            "aws:amz:us-east-1:s3",
            &url,
        ]);
        // Older releases of curl leave out the hash of the request's empty body.
        curl.args(["--header", &format!("x-amz-content-sha256: {EMPTY_SHA256}")]);
        curl.args(["--user", &format!("{ACCESS_KEY}:{SECRET_KEY}")]);
        let output = curl.output().unwrap();
        assert!(output.status.success(), "cannot read {location}: {}", output.status);
        output.stdout
    }

    /// Multipart uploads that are neither complete nor aborted.
    pub fn unfinished_uploads(&self) -> usize {
        let by_object = children(&self.dir.path().join("data/.minio.sys/multipart"));
        by_object.iter().map(|object| children(object).len()).sum()
    }
}

pub(super) fn uri(endpoint: &str, folder: &str) -> String {
    format!(
        "s3://bucket/{folder}?endpoint={endpoint}&access-key={ACCESS_KEY}&secret-access-key={SECRET_KEY}"
    )
}

fn children(path: &Path) -> Vec<PathBuf> {
    std::fs::read_dir(path).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}
