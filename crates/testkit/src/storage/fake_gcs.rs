//! One bucket in memory that speaks a little of GCS's XML API.
//!
//! It shows that a URI reaches that protocol with its settings, and that the log works with its
//! conditions and listings. It checks no signature, and takes no upload in parts.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::Router;
use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, Path, Query};
use axum::http::{HeaderMap, Method, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::any;
use serde_json::json;
use tempfile::TempDir;
use tokio::task::JoinSet;

use crate::net;

const DATE: &str = "Thu, 01 Jan 2026 00:00:00 GMT";

type Parameters = HashMap<String, String>;

pub struct FakeGcs {
    endpoint: String,
    bucket: Arc<Mutex<Bucket>>,
    key_file: (PathBuf, TempDir),
    _server: JoinSet<()>,
}

#[derive(Default)]
struct Bucket {
    /// Each with its generation.
    objects: BTreeMap<String, (u64, Bytes)>,
    generation: u64,
    /// When each object was written.
    writes: HashMap<String, Vec<Instant>>,
    locks_manifests: bool,
    ignores_conditions: bool,
    headers: BTreeSet<String>,
}

impl FakeGcs {
    pub async fn start() -> Self {
        let bucket = Arc::<Mutex<Bucket>>::default();
        let whole = bucket.clone();
        let single = bucket.clone();
        let on_bucket =
            async move |Query(query): Query<Parameters>| whole.lock().unwrap().list(&query);
        let on_object = async move |method: Method,
                                    Path(name): Path<String>,
                                    headers: HeaderMap,
                                    body: Bytes| {
            single.lock().unwrap().answer(&method, name, &headers, body)
        };
        let routes =
            Router::new().route("/bucket", any(on_bucket)).route("/bucket/{*name}", any(on_object));
        let (endpoint, _server) = net::serve(routes.layer(DefaultBodyLimit::disable())).await;
        let dir = TempDir::new().unwrap();
        let key = json!({"private_key": "", "private_key_id": "", "client_email": "", "disable_oauth": true});
        let path = dir.path().join("key.json");
        std::fs::write(&path, key.to_string()).unwrap();
        Self { endpoint, bucket, key_file: (path, dir), _server }
    }

    pub fn gcs_uri(&self, folder: &str) -> String {
        let endpoint = &self.endpoint;
        let key = self.key_file.0.display();
        format!("gcs://bucket/{folder}?endpoint={endpoint}/storage/v1/&credentials-file={key}")
    }

    /// From now on it answers each write of a manifest with 409.
    pub fn lock_manifests(&self) {
        self.bucket.lock().unwrap().locks_manifests = true;
    }

    /// The times between one write and the next of any one object.
    pub fn rewrite_gaps(&self) -> Vec<Duration> {
        let bucket = self.bucket.lock().unwrap();
        let pairs = bucket.writes.values().flat_map(|times| times.windows(2));
        pairs.map(|pair| pair[1] - pair[0]).collect()
    }

    /// As some S3 look-alikes do.
    pub fn ignore_conditions(&self) {
        self.bucket.lock().unwrap().ignores_conditions = true;
    }

    /// Whether any request for an object had a header that begins so, as in `name: value`.
    pub fn has_seen(&self, header: &str) -> bool {
        self.bucket.lock().unwrap().headers.iter().any(|seen| seen.starts_with(header))
    }

    pub fn names(&self) -> Vec<String> {
        self.bucket.lock().unwrap().objects.keys().cloned().collect()
    }
}

impl Bucket {
    fn answer(
        &mut self,
        method: &Method,
        name: String,
        headers: &HeaderMap,
        body: Bytes,
    ) -> Response {
        let header = |name| headers.get(name).map(|value| value.to_str().unwrap());
        let lines =
            headers.iter().map(|(name, value)| format!("{name}: {}", value.to_str().unwrap()));
        self.headers.extend(lines);
        let tags = |generation: u64| {
            let generation = generation.to_string();
            [
                ("etag", generation.clone()),
                ("x-goog-generation", generation),
                ("last-modified", DATE.into()),
            ]
        };
        let stored = self.objects.get(&name).cloned();
        if method == Method::PUT {
            if self.locks_manifests && name.ends_with("/manifest") {
                return (StatusCode::CONFLICT, "the object is locked").into_response();
            }
            let expected = header("x-goog-if-generation-match");
            let actual = stored.map_or(0, |(generation, _)| generation).to_string();
            if expected.is_some_and(|expected| expected != actual) && !self.ignores_conditions {
                return StatusCode::PRECONDITION_FAILED.into_response();
            }
            self.generation += 1;
            self.writes.entry(name.clone()).or_default().push(Instant::now());
            self.objects.insert(name, (self.generation, body));
            return tags(self.generation).into_response();
        }
        let Some((generation, content)) = stored else {
            return StatusCode::NOT_FOUND.into_response();
        };
        if method == Method::DELETE {
            self.objects.remove(&name);
            return StatusCode::NO_CONTENT.into_response();
        }
        let Some((first, last)) = header("range").and_then(|range| range[6..].split_once('-'))
        else {
            return (tags(generation), content).into_response();
        };
        let first = first.parse().unwrap();
        let last = last.parse::<usize>().unwrap().min(content.len() - 1);
        let range = [("content-range", format!("bytes {first}-{last}/{}", content.len()))];
        (StatusCode::PARTIAL_CONTENT, tags(generation), range, content.slice(first..=last))
            .into_response()
    }

    fn list(&self, query: &Parameters) -> Response {
        let prefix = query.get("prefix").map_or("", |it| it);
        let describe = |(name, (_, content)): (&String, &(u64, Bytes))| {
            Some(match name.strip_prefix(prefix)?.split_once('/') {
                Some((folder, _)) => {
                    format!("<CommonPrefixes><Prefix>{prefix}{folder}/</Prefix></CommonPrefixes>")
                }
                None => format!(
                    "<Contents><Key>{name}</Key><Size>{}</Size>\
                     <LastModified>2026-01-01T00:00:00Z</LastModified></Contents>",
                    content.len()
                ),
            })
        };
        let items: BTreeSet<_> = self.objects.iter().filter_map(describe).collect();
        format!("<ListBucketResult>{}</ListBucketResult>", String::from_iter(items)).into_response()
    }
}
