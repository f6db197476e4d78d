//! Which target a sink is.

use spanfeed_core::identity::Target;
use spanfeed_core::{Result, Uri};

use super::{Destination, Kind, Scheme};

impl Destination {
    /// This writes nothing.
    pub async fn target(&self) -> Result<Target> {
        Ok(Target { id: self.id().await?, ..target_of(&self.uri) })
    }

    /// For whoever is about to write to `target`. It gives an id to a server that has none.
    pub async fn bind(&self, target: &mut Target) -> Result<()> {
        if let Some(server) = self.mysql() {
            target.id = server.bind().await?;
        }
        Ok(())
    }

    /// What stays the same when addresses, credentials or tuning change.
    pub async fn id(&self) -> Result<Option<String>> {
        Ok(match &self.kind {
            Kind::Tikv(target) => {
                let cluster_id = target.client.pd().cluster_id();
                Some(format!("cluster {cluster_id} keyspace {}", target.client.keyspace().id()))
            }
            Kind::Kafka(config) => {
                let id = spanfeed_sink_kafka::cluster_id(&self.uri, config).await?;
                Some(format!("cluster {id}"))
            }
            Kind::Mysql(server) => server.id().await?,
            Kind::Blackhole(_) | Kind::Archive => None,
        })
    }
}

/// All that a URI tells of its target.
pub fn target_of(uri: &Uri) -> Target {
    let mut hosts = Vec::from_iter(uri.hosts().iter().map(|host| host.to_ascii_lowercase()));
    hosts.sort();
    let hosts = hosts.join(",");
    let (name, address) = match Scheme::of(uri) {
        Scheme::Tikv => match uri.get("keyspace").filter(|name| *name != "DEFAULT") {
            Some(keyspace) => ("tikv".into(), format!("{hosts}, keyspace {keyspace}")),
            None => ("tikv".into(), hosts),
        },
        Scheme::Kafka => (format!("kafka topic {}", uri.path()), hosts),
        Scheme::Mysql => ("mysql".into(), hosts),
        Scheme::Blackhole | Scheme::Redo | Scheme::Unknown => (uri.scheme().into(), String::new()),
    };
    Target { name, address, id: None }
}

/// How checkpoint files and bookmarks name a target. Their default directories follow from it.
pub fn label(target: &Target) -> String {
    match &target.id {
        Some(id) if target.name == "tikv" => format!("tikv {id}"),
        _ => target.name.clone(),
    }
}
