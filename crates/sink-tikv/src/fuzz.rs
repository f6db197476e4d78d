//! Fuzz target: the applied-ts record.

use crate::txn::applied_ts::{decode, encode};

spanfeed_fuzzkit::targets!(applied_ts: 1000);

fn applied_ts(input: &[u8]) -> Option<()> {
    let (written, position) = decode(b"", input).ok()?;
    assert_eq!(decode(b"", &encode(&position, written)), Ok((written, position)));
    Some(())
}
