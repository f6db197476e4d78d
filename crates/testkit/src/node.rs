//! One `spanfeed server` as a child process.

use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;

use reqwest::Method;
use reqwest::header::HeaderMap;
use serde_json::Value;
use tempfile::TempDir;

use crate::{Exit, Process, Signal, eventually, metrics};

/// One address and one data directory, through any number of runs.
pub struct Node {
    pub addr: SocketAddr,
    pub(crate) url: String,
    pub(crate) client: reqwest::Client,
    /// What every run is started with. Arguments and variables can be added between runs.
    pub command: Command,
    pub(crate) dir: TempDir,
    /// Earlier runs are kept for their output.
    pub(crate) runs: Vec<Process>,
    /// It has been started, and not killed, stopped or frozen since.
    pub(crate) awake: bool,
}

/// The answer to an HTTP request.
#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: String,
}

impl Node {
    /// Begins a run, and does not wait for it.
    pub fn spawn(&mut self) -> &Process {
        self.runs.push(Process::spawn(&mut self.command));
        self.awake = true;
        self.process()
    }

    /// Begins a run, and waits until it has joined the cluster.
    pub async fn start(&mut self) {
        self.spawn();
        self.id().await;
    }

    /// The latest run.
    pub fn process(&self) -> &Process {
        self.runs.last().expect("the node was never started")
    }

    /// Both streams of the latest run.
    pub fn log(&self) -> String {
        self.process().stdout() + &self.process().stderr()
    }

    /// Holds `server.toml` and `data`, and is the node's working directory.
    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// Sends SIGTERM, and asserts a clean end.
    pub async fn stop(&mut self) -> Exit {
        self.awake = false;
        self.process().signal(Signal::TERM);
        let exit = self.process().exit().await;
        exit.assert_code(0);
        exit
    }

    /// `kill -9` of a run that must have lasted until now.
    pub fn kill(&mut self) {
        self.awake = false;
        self.process().assert_running();
        self.process().kill();
    }

    /// Returns at once. The others notice when its lease ends.
    pub fn freeze(&mut self) {
        self.awake = false;
        self.process().signal(Signal::STOP);
    }

    pub fn thaw(&mut self) {
        self.awake = true;
        self.process().signal(Signal::CONT);
    }

    /// The id under which it is a member now. A node that has lost its lease takes a new one.
    pub async fn id(&self) -> String {
        eventually("a node to have an id", || async {
            let status = self.get("/status").await;
            let id = status.try_json().and_then(|status| Some(status["id"].as_str()?.to_owned()));
            id.filter(|id| !id.is_empty()).ok_or(status)
        })
        .await
    }

    pub fn url(&self, path: &str) -> String {
        format!("{}{path}", self.url)
    }

    /// A request that the caller can add headers to. It presents the source's certificate, if that has one.
    pub fn build(&self, method: &str, path: &str) -> reqwest::RequestBuilder {
        self.client.request(Method::from_bytes(method.as_bytes()).unwrap(), self.url(path))
    }

    pub async fn get(&self, path: &str) -> Answer {
        self.request("GET", path, "").await
    }

    /// Sends `body` as JSON if it begins like JSON, and otherwise as a form.
    pub async fn request(&self, method: &str, path: &str, body: &str) -> Answer {
        let json = body.starts_with(['{', '[', '"']);
        let kind = if json { "application/json" } else { "application/x-www-form-urlencoded" };
        self.send(self.build(method, path).header("content-type", kind).body(body.to_owned())).await
    }

    /// Tries again until the node answers, whatever the answer.
    pub async fn send(&self, request: reqwest::RequestBuilder) -> Answer {
        eventually(&format!("an answer from {}", self.addr), || async {
            self.process().assert_running();
            let answer = request.try_clone().unwrap().send().await?;
            let status = answer.status().as_u16();
            let headers = answer.headers().clone();
            Ok::<_, reqwest::Error>(Answer { status, headers, body: answer.text().await? })
        })
        .await
    }

    /// The sum of the samples of `series` whose labels hold every one of `labels`, such as `feed="a"`.
    pub async fn metric(&self, series: &str, labels: &[&str]) -> Option<f64> {
        metrics::sum(&self.get("/metrics").await.body, series, labels)
    }
}

impl Answer {
    #[track_caller]
    pub fn assert_status(&self, status: u16) -> &Self {
        assert_eq!(self.status, status, "{}", self.body);
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        self.try_json().unwrap_or_else(|| panic!("not JSON: {self:?}"))
    }

    pub(crate) fn try_json(&self) -> Option<Value> {
        serde_json::from_str(&self.body).ok()
    }
}
