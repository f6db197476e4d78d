//! `--changefeed-id`.

#[derive(clap::Args)]
pub struct Id {
    /// The feed's id
    #[arg(short, long, value_name = "ID")]
    pub changefeed_id: String,
}
