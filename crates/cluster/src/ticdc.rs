//! What TiCDC keeps of its changefeeds in the etcd of the source's PD. It is read, and never written.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use spanfeed_core::{Error, Result};
use spanfeed_tikv::Pd;

use crate::Etcd;

pub const ROOT: &str = "/tidb/cdc/";
/// How soon an imported feed notices that TiCDC has taken its changefeed up again.
const WATCH_INTERVAL: Duration = Duration::from_secs(1);

/// One changefeed of TiCDC's. This is a stored format.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct TicdcFeed {
    pub cluster: String,
    pub namespace: String,
    pub name: String,
    /// Its `create-time`, which tells it from a later one of the same name.
    pub created: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Info {
    create_time: String,
    state: String,
}

#[derive(PartialEq)]
enum Activity {
    Removed,
    Idle,
    Running,
}

impl TicdcFeed {
    pub async fn refuse_running(&self, pd: &Pd) -> Result<()> {
        if self.activity(pd).await? == Activity::Running { Err(self.refusal()) } else { Ok(()) }
    }

    /// Returns once TiCDC runs it, which is never if it has been removed there.
    pub async fn until_running(&self, pd: &Pd) -> Error {
        loop {
            tokio::time::sleep(WATCH_INTERVAL).await;
            match self.activity(pd).await {
                Ok(Activity::Running) => return self.refusal(),
                Ok(Activity::Removed) => return std::future::pending().await,
                // TiCDC cannot start without that etcd either.
                Ok(Activity::Idle) | Err(_) => {}
            }
        }
    }

    pub fn key(&self, kind: &str) -> String {
        format!("{ROOT}{}/{}/changefeed/{kind}/{}", self.cluster, self.namespace, self.name)
    }

    async fn activity(&self, pd: &Pd) -> Result<Activity> {
        let etcd = Etcd::inside(pd);
        let Some(pair) = etcd.get(&self.key("info")).await? else { return Ok(Activity::Removed) };
        // What cannot be read is taken to run.
        let info = serde_json::from_slice(&pair.value)
            .unwrap_or(Info { create_time: self.created.clone(), state: String::new() });
        if info.create_time != self.created {
            return Ok(Activity::Removed);
        }
        if ["stopped", "failed", "finished", "removed"].contains(&&*info.state) {
            return Ok(Activity::Idle);
        }
        let captures = etcd.read(&format!("{ROOT}{}/__cdc_meta__/capture/", self.cluster)).await?;
        Ok(if captures.is_empty() { Activity::Idle } else { Activity::Running })
    }

    fn refusal(&self) -> Error {
        Error::invalid(format!(
            "TiCDC runs its changefeed {}, and two writers would undo each other; pause or remove it \
             there, or stop every capture",
            self.name
        ))
    }
}
