//! `--skip-ddl`.

#[derive(clap::Args)]
pub struct SkipDdlArgs {
    /// Go on without the DDL at this ts, which an error has named. Separate several by commas
    #[arg(long = "skip-ddl", value_name = "TS", value_delimiter = ',', value_parser = parse_ts)]
    pub ts: Vec<u64>,
}

/// A date or an offset would never hit the ts of a DDL.
fn parse_ts(text: &str) -> Result<u64, &'static str> {
    match text.trim().parse() {
        Ok(0) | Err(_) => Err("expected the DDL's ts, such as 463012345678901248"),
        Ok(ts) => Ok(ts),
    }
}
