//! The cluster that a command works on.

use std::path::PathBuf;

use spanfeed_api::{Credentials, Overview};
use spanfeed_cluster::{Etcd, Metadata};
use spanfeed_node::admin::{Admin, Result};
use spanfeed_node::secrets::Secrets;

use crate::cli::args::PdArgs;

/// Where the cluster is.
#[derive(clap::Args)]
pub struct ClusterArgs {
    #[command(flatten)]
    pd: PdArgs,
    /// The etcd that the nodes were given [default: the one inside PD]
    #[arg(long, value_name = "ADDRESSES", value_delimiter = ',')]
    etcd: Vec<String>,
    /// The nodes' bearer token, for asking one to check a sink
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// The nodes' secrets, for a check of a sink that cannot wait until one of them runs
    #[arg(long, value_name = "DIRECTORY")]
    secrets_dir: Option<PathBuf>,
    /// Go through this node, as TiCDC's cli does, and not through PD. A new feed is then one of tables
    #[arg(long, value_name = "URL")]
    pub server: Option<String>,
    /// TiCDC's. There is no other
    #[arg(short, long, hide = true, value_parser = ["default"])]
    namespace: Option<String>,
}

/// A cluster that has been reached.
pub struct Cluster {
    pub admin: Admin,
    pub credentials: Credentials,
}

impl ClusterArgs {
    pub async fn reach(&self) -> Result<Cluster> {
        let pd = self.pd.config().connect().await?;
        let metadata = Metadata::new(Etcd::new(&pd, &self.etcd, None)?);
        let secrets = Secrets::new(self.secrets_dir.clone(), self.token_file.clone())?;
        let admin = Admin::new(metadata, secrets, spanfeed_feed::connectors());
        Ok(Cluster { admin, credentials: self.credentials() })
    }

    pub fn credentials(&self) -> Credentials {
        let PdArgs { ca, cert, key, .. } = self.pd.clone();
        Credentials { ca, cert, key, token_file: self.token_file.clone() }
    }
}

impl Cluster {
    pub async fn overview(&self) -> Result<Overview> {
        Ok(self.admin.overview(&self.admin.metadata.view().await?).await)
    }
}
