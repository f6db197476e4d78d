//! The cluster that a command works on.

use std::ffi::OsString;
use std::path::PathBuf;

use spanfeed_api::{Credentials, Login, Overview};
use spanfeed_cluster::{DEFAULT_CLUSTER, Etcd, Metadata};
use spanfeed_compat::ticdc;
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
    server: Option<String>,
    /// The --cluster-id that the nodes were given. `import` takes the feeds of TiCDC's cluster of that name
    #[arg(long, value_name = "NAME", default_value = DEFAULT_CLUSTER)]
    pub cluster_id: String,
    /// A user of the source's TiDB, for nodes that require one
    #[arg(long, value_name = "NAME", env = "TICDC_USER")]
    user: Option<String>,
    /// That user's password
    #[arg(long, value_name = "TEXT", env = "TICDC_PASSWORD", hide_env_values = true)]
    password: Option<String>,
}

/// A cluster that has been reached.
pub struct Cluster {
    pub admin: Admin,
    pub credentials: Credentials,
}

impl ClusterArgs {
    pub async fn reach(&self) -> Result<Cluster> {
        let pd = self.pd.config().connect().await?;
        let metadata = Metadata::new(Etcd::new(&pd, &self.etcd, None)?, &self.cluster_id);
        let secrets = Secrets::new(self.secrets_dir.clone(), self.token_file.clone())?;
        let admin = Admin::new(metadata, secrets, spanfeed_feed::connectors());
        Ok(Cluster { admin, credentials: self.credentials() })
    }

    /// The node to go through, if any. Under TiCDC's name there is one unless `--pd` is typed.
    pub fn server(&self) -> Option<&str> {
        let is_pd = |word: OsString| word.to_string_lossy().split('=').next() == Some("--pd");
        match &self.server {
            None if ticdc::is_program_name() && !std::env::args_os().any(is_pd) => {
                Some(ticdc::DEFAULT_ADDRESS)
            }
            server => server.as_deref(),
        }
    }

    pub fn credentials(&self) -> Credentials {
        let PdArgs { ca, cert, key, .. } = self.pd.clone();
        let password = self.password.clone().unwrap_or_default();
        let login = self.user.clone().map(|user| Login { user, password });
        Credentials { ca, cert, key, token_file: self.token_file.clone(), login }
    }
}

impl Cluster {
    pub async fn overview(&self) -> Result<Overview> {
        Ok(self.admin.overview(&self.admin.metadata.view().await?).await)
    }
}
