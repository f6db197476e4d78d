//! A client of one node, which gives the replies that TiCDC's `cli --server` prints.

use std::path::Path;

use serde::Serialize;
use serde_json::{Value, json};
use spanfeed_api::model::{FeedRequest, ResumeRequest};
use spanfeed_api::table_model::{TablePage, TablesRequest};
use spanfeed_api::{Client, Credentials, Failure, is_valid_feed_id};
use spanfeed_core::Ts;
use spanfeed_node::admin::Result;

/// Where TiCDC's server listens and its `cli` calls, unless they are told otherwise.
pub const DEFAULT_ADDRESS: &str = "127.0.0.1:8300";

/// The fields of `changefeed query --simple`.
const BRIEF_FIELDS: [&str; 7] =
    ["upstream_id", "namespace", "id", "state", "checkpoint_tso", "checkpoint_time", "error"];

pub struct Server<'a> {
    client: Client,
    address: &'a str,
}

impl<'a> Server<'a> {
    pub fn new(url: &'a str, credentials: &Credentials) -> Result<Self> {
        let address = address_in(url, credentials.ca.is_some()).ok_or_else(|| {
            let why = "--server must be http://HOST:PORT, or https://HOST:PORT together with --ca";
            Failure::refused("", why)
        })?;
        Ok(Self { client: Client::new(credentials)?, address })
    }

    pub async fn now(&self) -> Result<Ts> {
        let tso = self.call("POST", "v2/tso", &json!({})).await?;
        let parts = tso["timestamp"].as_u64().zip(tso["logic_time"].as_u64());
        let (unix_ms, logical) = parts.ok_or_else(|| self.no_node())?;
        Ok(Ts::from_parts(unix_ms, logical))
    }

    pub async fn captures(&self) -> Result<Vec<Value>> {
        let shown = |capture: &Value| {
            json!({
                "id": capture["id"],
                "is-owner": capture["is_owner"],
                "address": capture["address"],
                "cluster-id": capture["cluster_id"],
            })
        };
        Ok(self.list("captures").await?.iter().map(shown).collect())
    }

    pub async fn processors(&self) -> Result<Vec<Value>> {
        self.list("processors").await
    }

    pub async fn processor(&self, feed: &str, node: &str) -> Result<Value> {
        self.call("GET", &format!("v1/processors/{}/{}", checked(feed)?, checked(node)?), &()).await
    }

    /// Without `all`, those that have finished or been removed are left out.
    pub async fn feeds(&self, namespace: &str, all: bool) -> Result<Vec<Value>> {
        let shown = |feed: &Value| {
            let summary = json!({
                "state": feed["state"],
                "tso": feed["checkpoint_tso"],
                "checkpoint": feed["checkpoint_time"],
                "error": feed["error"],
            });
            json!({"id": feed["id"], "namespace": feed["namespace"], "summary": summary})
        };
        let state = if all { "all" } else { "" };
        let path = format!("changefeeds?namespace={}&state={state}", checked(namespace)?);
        Ok(self.list(&path).await?.iter().map(shown).collect())
    }

    pub async fn feed(&self, id: &str) -> Result<Value> {
        self.call_feed("GET", id, "", &json!({})).await
    }

    pub async fn query(&self, id: &str, is_simple: bool) -> Result<Value> {
        let mut detail = self.feed(id).await?;
        detail["checkpoint_tso"] = detail["checkpoint_ts"].clone();
        if is_simple {
            return Ok(Value::from_iter(BRIEF_FIELDS.map(|name| (name, detail[name].take()))));
        }
        Ok(detail)
    }

    /// The answer, and the next step.
    pub async fn explain(&self, id: &str) -> Result<[String; 2]> {
        let reply =
            self.call("GET", &format!("v1/changefeeds/{}/explain", checked(id)?), &()).await?;
        let text =
            |name: &str| reply[name].as_str().map(str::to_owned).ok_or_else(|| self.no_node());
        Ok([text("answer")?, text("next_step")?])
    }

    pub async fn tables(&self, id: &str, request: &TablesRequest) -> Result<TablePage> {
        let path = format!("v1/changefeeds/{}/tables?{}", checked(id)?, request.to_query());
        serde_json::from_value(self.call("GET", &path, &()).await?).map_err(|_| self.no_node())
    }

    pub async fn create(&self, request: &FeedRequest) -> Result<()> {
        self.call("POST", "v1/changefeeds", request).await.map(drop)
    }

    pub async fn update(&self, request: &FeedRequest) -> Result<()> {
        let path = format!("v1/changefeeds/{}", checked(&request.changefeed_id)?);
        self.call("PUT", &path, request).await.map(drop)
    }

    pub async fn pause(&self, id: &str) -> Result<()> {
        self.call_feed("POST", id, "/pause", &json!({})).await.map(drop)
    }

    pub async fn resume(&self, id: &str, request: &ResumeRequest) -> Result<()> {
        self.call_feed("POST", id, "/resume", &json!(request)).await.map(drop)
    }

    /// The feed as it was. `None` if there was none.
    pub async fn remove(&self, id: &str) -> Result<Option<Value>> {
        let detail = match self.feed(id).await {
            Err(failure) if failure.is("ErrChangeFeedNotExists") => return Ok(None),
            detail => detail?,
        };
        self.call_feed("DELETE", id, "", &json!({})).await?;
        Ok(Some(detail))
    }

    async fn list(&self, path: &str) -> Result<Vec<Value>> {
        let list = self.call("GET", &format!("v2/{path}"), &()).await?;
        list["items"].as_array().cloned().ok_or_else(|| self.no_node())
    }

    async fn call_feed(&self, method: &str, id: &str, rest: &str, body: &Value) -> Result<Value> {
        let answer =
            self.call(method, &format!("v2/changefeeds/{}{rest}", checked(id)?), body).await?;
        if answer.is_object() { Ok(answer) } else { Err(self.no_node()) }
    }

    async fn call(&self, method: &str, path: &str, body: &impl Serialize) -> Result<Value> {
        self.client.call(self.address, method, &format!("/api/{path}"), body).await
    }

    /// For an answer of another shape than a node gives.
    fn no_node(&self) -> Failure {
        Failure::refused("", format_args!("{} is no node", self.address))
    }
}

/// Whether the program was started under TiCDC's name, and so has its defaults.
pub fn is_program_name() -> bool {
    let program = std::env::args_os().next().unwrap_or_default();
    Path::new(&program).file_name().is_some_and(|name| name == "cdc")
}

fn address_in(url: &str, has_tls: bool) -> Option<&str> {
    let url = url.trim();
    let (scheme, address) = url.trim_end_matches('/').split_once("://").unwrap_or(("", url));
    let is_right_scheme = ["", if has_tls { "https" } else { "http" }].contains(&scheme);
    (is_right_scheme && !address.contains(['@', '/', '?'])).then_some(address)
}

/// An id that is safe in a path.
fn checked(id: &str) -> Result<&str> {
    if is_valid_feed_id(id) { Ok(id) } else { Err(Failure::parameter(format!("invalid id: {id}"))) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_is_a_host_and_a_port_and_its_scheme_agrees_with_tls() {
        assert_eq!(address_in(" http://a:1/ ", false), Some("a:1"));
        assert_eq!(address_in("a:1", true), Some("a:1"));
        assert_eq!(address_in("http://a:1", true), None);
        assert_eq!(address_in("http://a:1/api", false), None);
    }
}
