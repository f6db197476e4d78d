//! Questions to every store, for checking a cluster. None reaches the data.

use std::time::Duration;

use spanfeed_core::{Error, Result, causes};
use spanfeed_proto::keyspacepb::LoadKeyspaceRequest;
use spanfeed_proto::keyspacepb::keyspace_client::KeyspaceClient;
use spanfeed_proto::metapb;
use tonic::Code;

use crate::client::parse_version;
use crate::http::get_json;
use crate::{Pd, Server, describe};

const CALL_TIMEOUT: Duration = Duration::from_secs(5);

/// A TiKV store, as PD lists it.
pub struct ListedStore {
    pub id: u64,
    pub address: String,
    /// Major and minor.
    pub version: (u32, u32),
    status_address: String,
}

impl Pd {
    /// Leaves out TiFlash, which leads no region.
    pub async fn list_stores(&self) -> Result<Vec<ListedStore>> {
        let is_tikv = |store: &metapb::Store| {
            !store.labels.iter().any(|it| it.key == "engine" && it.value.starts_with("tiflash"))
        };
        let listed = self.stores().await?.into_iter().filter(is_tikv).map(|store| ListedStore {
            id: store.id,
            address: store.address,
            version: parse_version(&store.version),
            status_address: store.status_address,
        });
        Ok(listed.collect())
    }

    /// Calls a method that no store has, so that only its gRPC layer answers.
    pub async fn reach_store(&self, store: &ListedStore) -> Result<()> {
        let channel = self.connector().channel(&store.address, Server::Store)?;
        let mut client = KeyspaceClient::new(channel);
        let call = client.load_keyspace(LoadKeyspaceRequest::default());
        let why = match tokio::time::timeout(CALL_TIMEOUT, call).await {
            Ok(Err(status)) if status.code() == Code::Unimplemented => return Ok(()),
            Ok(Err(status)) => describe(&status),
            Ok(Ok(_)) => "it is a PD".into(),
            Err(_) => "no answer in time".into(),
        };
        Err(Error::unavailable(format!("store {} at {} ({why})", store.id, store.address)))
    }

    /// Its `raftstore.raft-entry-max-size`, such as `8MiB`, which only its status port tells.
    pub async fn write_limit(&self, store: &ListedStore) -> Result<String> {
        #[derive(serde::Deserialize)]
        struct Config {
            raftstore: Raftstore,
        }
        #[derive(serde::Deserialize)]
        #[serde(rename_all = "kebab-case")]
        struct Raftstore {
            raft_entry_max_size: String,
        }
        let tls = self.connector().tls();
        let config = get_json::<Config>(tls, &store.status_address, "/config", CALL_TIMEOUT);
        let config = config.await.map_err(|error| Error::unavailable(causes(&error)))?;
        Ok(config.raftstore.raft_entry_max_size)
    }
}
