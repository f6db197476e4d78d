//! `cli --server`: TiCDC's commands with its output, carried out by a node.

use serde_json::{Value, json};
use spanfeed_api::{Client, Credentials, Failure, is_valid_id};
use spanfeed_core::Ts;

use super::changefeed::Command as Changefeed;
use super::listing::{self, Output, Row};
use super::{CaptureCommand, Command, ProcessorCommand, TsoCommand, print, refusal};
use crate::admin::Result;
use crate::terminal::say;

struct Node<'a> {
    client: Client,
    address: &'a str,
}

pub(super) async fn execute(url: &str, credentials: &Credentials, command: Command) -> Result<()> {
    let (scheme, address) =
        url.trim().trim_end_matches('/').split_once("://").unwrap_or(("", url.trim()));
    if !["", if credentials.ca.is_some() { "https" } else { "http" }].contains(&scheme)
        || address.contains(['@', '/', '?'])
    {
        return Err(refusal(
            "--server must be http://HOST:PORT, or https://HOST:PORT together with --ca",
        ));
    }
    let node = Node { client: Client::new(credentials)?, address };
    match command {
        Command::Changefeed(command) => node.changefeed(*command).await?,
        Command::Capture(CaptureCommand::List) => {
            let shown = |it: &Value| json!({"id": it["id"], "is-owner": it["is_owner"], "address": it["address"], "cluster-id": it["cluster_id"]});
            print(&node.list("captures", shown).await?);
        }
        Command::Processor(ProcessorCommand::List) => {
            print(&node.list("processors", Value::clone).await?)
        }
        Command::Processor(ProcessorCommand::Query { feed, capture_id }) => {
            let (feed, capture_id) = (checked(&feed.changefeed_id)?, checked(&capture_id)?);
            print(&node.call("GET", &format!("v1/processors/{feed}/{capture_id}"), &()).await?);
        }
        Command::Tso(TsoCommand::Query) => say(node.now().await?),
        Command::Import(_) | Command::Unsafe(_) => return Err(needs_pd()),
    }
    Ok(())
}

impl Node<'_> {
    async fn changefeed(&self, command: Changefeed) -> Result<()> {
        match command {
            Changefeed::Create(args) => {
                let request = args.request_for_tables(self.now().await?)?;
                self.call("POST", "v1/changefeeds", &request).await?;
                self.announce("Create changefeed successfully!", &request.changefeed_id).await?;
            }
            Changefeed::Update(args) => match args.confirmed_request(self.now().await?)? {
                None => say("No update to changefeed."),
                Some(request) => {
                    self.call(
                        "PUT",
                        &format!("v1/changefeeds/{}", checked(&request.changefeed_id)?),
                        &request,
                    )
                    .await?;
                    self.announce(
                        "Update changefeed config successfully! ",
                        &request.changefeed_id,
                    )
                    .await?;
                }
            },
            Changefeed::List { output: Output::Table, .. } => {
                let feeds = self.list("changefeeds?state=all", Value::clone).await?;
                let rows = feeds.iter().map(|feed| Row {
                    id: feed["id"].as_str().unwrap_or_default(),
                    state: feed["state"].as_str().unwrap_or_default(),
                    checkpoint: Ts(feed["checkpoint_tso"].as_u64().unwrap_or_default()),
                    error: feed["error"]["message"].as_str().unwrap_or_default(),
                });
                listing::print(rows, self.now().await?);
            }
            Changefeed::List { all, output: Output::Json } => {
                let shown = |it: &Value| {
                    let summary = json!({"state": it["state"], "tso": it["checkpoint_tso"], "checkpoint": it["checkpoint_time"], "error": it["error"]});
                    json!({"id": it["id"], "namespace": it["namespace"], "summary": summary})
                };
                print(
                    &self
                        .list(if all { "changefeeds?state=all" } else { "changefeeds" }, shown)
                        .await?,
                );
            }
            Changefeed::Query { feed, simple } => {
                let mut detail = self.on_feed("GET", &feed.changefeed_id, "").await?;
                detail["checkpoint_tso"] = detail["checkpoint_ts"].clone();
                let brief = [
                    "upstream_id",
                    "namespace",
                    "id",
                    "state",
                    "checkpoint_tso",
                    "checkpoint_time",
                    "error",
                ];
                print(&if simple {
                    Value::from_iter(brief.map(|name| (name, detail[name].take())))
                } else {
                    detail
                });
            }
            Changefeed::Explain(feed) => {
                let path = format!("v1/changefeeds/{}/explain", checked(&feed.changefeed_id)?);
                let reply = self.call("GET", &path, &()).await?;
                let (answer, next_step) = (reply["answer"].as_str())
                    .zip(reply["next_step"].as_str())
                    .ok_or_else(|| self.no_node())?;
                super::changefeed::say_explanation(answer, next_step);
            }
            Changefeed::Pause(feed) => {
                drop(self.on_feed("POST", &feed.changefeed_id, "/pause").await?)
            }
            Changefeed::Resume { feed, skip_ddl, target_has_data, .. } => {
                let body = json!({"skip_ddl": skip_ddl.ts, "target_has_data": target_has_data});
                self.send_to_feed("POST", &feed.changefeed_id, "/resume", &body).await?;
            }
            Changefeed::Remove { feed, .. } => {
                match (&feed.changefeed_id, self.on_feed("GET", &feed.changefeed_id, "").await) {
                    (id, Err(failure)) if failure.is("ErrChangeFeedNotExists") => {
                        say(format_args!("Changefeed not found.\nID: {id}"))
                    }
                    (id, detail) => {
                        let (detail, _) = (detail?, self.on_feed("DELETE", id, "").await?);
                        let (checkpoint, uri) = (
                            &detail["checkpoint_ts"],
                            detail["sink_uri"].as_str().unwrap_or_default(),
                        );
                        say(format_args!(
                            "Changefeed remove successfully.\nID: {id}\nCheckpointTs: {checkpoint}\nSinkURI: {uri}"
                        ));
                    }
                }
            }
            Changefeed::Statistics(_) | Changefeed::Wait(_) | Changefeed::Resync(_) => {
                return Err(needs_pd());
            }
        }
        Ok(())
    }

    async fn announce(&self, headline: &str, id: &str) -> Result<()> {
        say(format_args!("{headline}\nID: {id}\nInfo: {}", self.on_feed("GET", id, "").await?));
        Ok(())
    }

    async fn now(&self) -> Result<Ts> {
        let tso = self.call("POST", "v2/tso", &json!({})).await?;
        let parts = tso["timestamp"].as_u64().zip(tso["logic_time"].as_u64());
        parts
            .map(|(unix_ms, logical)| Ts::from_parts(unix_ms, logical))
            .ok_or_else(|| self.no_node())
    }

    async fn list(&self, path: &str, shown: impl Fn(&Value) -> Value) -> Result<Vec<Value>> {
        let list = self.call("GET", &format!("v2/{path}"), &()).await?;
        Ok(list["items"].as_array().ok_or_else(|| self.no_node())?.iter().map(shown).collect())
    }

    async fn on_feed(&self, method: &str, id: &str, rest: &str) -> Result<Value> {
        self.send_to_feed(method, id, rest, &json!({})).await
    }

    async fn send_to_feed(
        &self,
        method: &str,
        id: &str,
        rest: &str,
        body: &Value,
    ) -> Result<Value> {
        let path = format!("v2/changefeeds/{}{rest}", checked(id)?);
        let answer = self.call(method, &path, body).await?;
        Some(answer).filter(Value::is_object).ok_or_else(|| self.no_node())
    }

    /// For an answer of another shape than a node gives.
    fn no_node(&self) -> Failure {
        refusal(format_args!("{} is no node", self.address))
    }

    async fn call(&self, method: &str, path: &str, body: &impl serde::Serialize) -> Result<Value> {
        self.client.call(self.address, method, &format!("/api/{path}"), body).await
    }
}

/// An id that is safe in a path.
fn checked(id: &str) -> Result<&str> {
    Some(id)
        .filter(|id| is_valid_id(id))
        .ok_or_else(|| Failure::parameter(format!("invalid id: {id}")))
}

fn needs_pd() -> Failure {
    refusal("this command works on the metadata itself; give it --pd in place of --server")
}
