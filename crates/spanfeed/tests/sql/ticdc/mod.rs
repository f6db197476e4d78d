//! Beside the real TiCDC, on a live TiDB. With `SPANFEED_RECORD`, these write the recordings that
//! `filters.rs`, `e2e/tables/ticdc_client.rs` and `ticdc_import.rs` replay.

mod client;
mod filters;
mod import;
mod node;
mod wiretap;

use std::path::Path;

fn record(name: &str, contents: &serde_json::Value) {
    if std::env::var_os("SPANFEED_RECORD").is_some() {
        let file = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../testdata/ticdc").join(name);
        std::fs::write(file, format!("{contents:#}\n")).unwrap();
    }
}
