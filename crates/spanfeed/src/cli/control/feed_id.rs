//! `--changefeed-id` and `--namespace`.

use spanfeed_api::{DEFAULT_NAMESPACE, qualified_id};

#[derive(clap::Args)]
pub struct Id {
    /// The feed's id
    #[arg(short, long, value_name = "ID")]
    changefeed_id: String,
    #[command(flatten)]
    namespace: Namespace,
}

#[derive(clap::Args)]
pub struct Namespace {
    /// TiCDC's namespace. A feed outside the default one is also known as NAMESPACE.ID
    #[arg(short, long, value_name = "NAME", default_value = DEFAULT_NAMESPACE)]
    pub namespace: String,
}

impl Id {
    pub fn qualified(&self) -> String {
        qualified_id(&self.namespace.namespace, &self.changefeed_id)
    }
}
