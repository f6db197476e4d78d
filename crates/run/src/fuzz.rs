//! Fuzz targets: `checkpoint.json`.

use serde_json::Value;

use crate::record::{self, Record};

spanfeed_fuzzkit::targets!(checkpoint: 500);

/// With its checksum corrected.
fn checkpoint(input: &[u8]) -> Option<()> {
    let _ = Record::decode(input);
    let mut file: Value = serde_json::from_slice(input).ok()?;
    *file.get_mut("crc32c")? = record::checksum(file.get("feed")?).into();
    let record = Record::decode(file.to_string().as_bytes()).ok()?;
    assert_eq!(Record::decode(&record.encode()), Ok(record));
    Some(())
}
