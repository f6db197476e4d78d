//! One bucket in memory that speaks a little of GCS's XML API and of Azure's Blob API.
//!
//! It shows that a URI reaches the right protocol with its settings, and that the log works with
//! that protocol's conditions and listings. Only for Azure does it check signatures and take parts.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, Path, Query};
use axum::http::{HeaderMap, Method, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::any;
use serde_json::json;
use tempfile::TempDir;
use tokio::task::JoinSet;

use super::shared_key::{self, ACCOUNT, KEY};
use crate::net;

const DATE: &str = "Thu, 01 Jan 2026 00:00:00 GMT";

type Parameters = HashMap<String, String>;

pub struct StandIn {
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
    /// Azure's parts that belong to no object yet, by id.
    blocks: HashMap<String, Bytes>,
    ignores_conditions: bool,
    headers: BTreeSet<String>,
}

impl StandIn {
    pub async fn start() -> Self {
        let bucket = Arc::<Mutex<Bucket>>::default();
        let (whole, single) = (bucket.clone(), bucket.clone());
        let on_bucket = async move |Query(query): Query<Parameters>, body: String| {
            let mut bucket = whole.lock().unwrap();
            if body.is_empty() { bucket.list(&query) } else { bucket.delete_batch(&body) }
        };
        let on_object = async move |method: Method,
                                    Path(name): Path<String>,
                                    Query(query): Query<Parameters>,
                                    headers: HeaderMap,
                                    body: Bytes| {
            let mut bucket = single.lock().unwrap();
            if query.contains_key("comp") {
                return bucket.upload(name, &query, &headers, body).into_response();
            }
            bucket.answer(&method, name, &headers, body)
        };
        let routes =
            Router::new().route("/bucket", any(on_bucket)).route("/bucket/{*name}", any(on_object));
        let routes = routes.layer(axum::middleware::from_fn(shared_key::check));
        let (endpoint, _server) = net::serve(routes.layer(DefaultBodyLimit::disable())).await;
        let dir = TempDir::new().unwrap();
        let key = json!({"private_key": "", "private_key_id": "", "client_email": "", "disable_oauth": true});
        let path = dir.path().join("key.json");
        std::fs::write(&path, key.to_string()).unwrap();
        Self { endpoint, bucket, key_file: (path, dir), _server }
    }

    pub fn gcs_uri(&self, folder: &str) -> String {
        let (endpoint, key) = (&self.endpoint, self.key_file.0.display());
        format!("gcs://bucket/{folder}?endpoint={endpoint}/storage/v1/&credentials-file={key}")
    }

    pub fn azure_uri(&self, folder: &str) -> String {
        let endpoint = &self.endpoint;
        format!(
            "azure://bucket/{folder}?endpoint={endpoint}&account-name={ACCOUNT}&account-key={KEY}"
        )
    }

    /// As some S3 look-alikes do.
    pub fn ignore_conditions(&self) {
        self.bucket.lock().unwrap().ignores_conditions = true;
    }

    /// Whether any request for an object had a header that begins so, as in `name: value`. Those
    /// of an upload begin with `block ` or `blocklist `.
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
            let absent = header("if-none-match").and(Some("0"));
            let expected = header("x-goog-if-generation-match").or(header("if-match")).or(absent);
            let actual = stored.map_or(0, |(generation, _)| generation).to_string();
            if expected.is_some_and(|expected| expected != actual) && !self.ignores_conditions {
                return StatusCode::PRECONDITION_FAILED.into_response();
            }
            self.generation += 1;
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
        let (first, last) =
            (first.parse().unwrap(), last.parse::<usize>().unwrap().min(content.len() - 1));
        let range = [("content-range", format!("bytes {first}-{last}/{}", content.len()))];
        (StatusCode::PARTIAL_CONTENT, tags(generation), range, content.slice(first..=last))
            .into_response()
    }

    /// Azure's Put Block, and its Put Block List, whose good news is always lost.
    fn upload(
        &mut self,
        name: String,
        query: &Parameters,
        headers: &HeaderMap,
        body: Bytes,
    ) -> StatusCode {
        for (header, value) in headers {
            self.headers.insert(format!("{} {header}: {}", query["comp"], value.to_str().unwrap()));
        }
        if let Some(id) = query.get("blockid") {
            self.blocks.insert(id.clone(), body);
            return StatusCode::CREATED;
        }
        let entries = str::from_utf8(&body).unwrap().split("<Uncommitted>").skip(1);
        let blocks = entries.map(|entry| self.blocks.remove(entry.split_once('<')?.0));
        let Some(blocks) = blocks.collect::<Option<Vec<_>>>() else {
            return StatusCode::BAD_REQUEST;
        };
        self.generation += 1;
        self.objects.insert(name, (self.generation, blocks.concat().into()));
        StatusCode::SERVICE_UNAVAILABLE
    }

    fn list(&self, query: &Parameters) -> Response {
        let (prefix, is_azure) =
            (query.get("prefix").map_or("", |it| it), query.contains_key("comp"));
        let describe = |(name, (_, content)): (&String, &(u64, Bytes))| {
            let (folder, size) = (name.strip_prefix(prefix)?.split_once('/'), content.len());
            Some(match (folder, is_azure) {
                (Some((folder, _)), true) => {
                    format!("<BlobPrefix><Name>{prefix}{folder}/</Name></BlobPrefix>")
                }
                (Some((folder, _)), false) => {
                    format!("<CommonPrefixes><Prefix>{prefix}{folder}/</Prefix></CommonPrefixes>")
                }
                (None, true) => format!(
                    "<Blob><Name>{name}</Name><Properties><Last-Modified>{DATE}</Last-Modified>\
                     <Content-Length>{size}</Content-Length><Content-Type>a/b</Content-Type></Properties></Blob>"
                ),
                (None, false) => format!(
                    "<Contents><Key>{name}</Key><Size>{size}</Size>\
                     <LastModified>2026-01-01T00:00:00Z</LastModified></Contents>"
                ),
            })
        };
        let items =
            String::from_iter(self.objects.iter().filter_map(describe).collect::<BTreeSet<_>>());
        match is_azure {
            true => format!("<EnumerationResults><Blobs>{items}</Blobs></EnumerationResults>"),
            false => format!("<ListBucketResult>{items}</ListBucketResult>"),
        }
        .into_response()
    }

    /// Azure's only way to delete that the client uses.
    fn delete_batch(&mut self, body: &str) -> Response {
        for rest in body.lines().filter_map(|line| line.strip_prefix("DELETE /bucket/")) {
            self.objects.remove(rest.split([' ', '?']).next().unwrap());
        }
        let part = "--b\r\nContent-ID: 0\r\n\r\nHTTP/1.1 202 Accepted\r\n\r\n\r\n--b--\r\n";
        (StatusCode::ACCEPTED, [("content-type", "multipart/mixed; boundary=b")], part)
            .into_response()
    }
}
