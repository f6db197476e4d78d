//! Fuzz target: the applied-ts record.

use crate::txn::ledger::{decode, encode};

spanfeed_fuzzkit::targets!(ledger: 1000);

fn ledger(input: &[u8]) -> Option<()> {
    let (written, position) = decode(b"", input).ok()?;
    assert_eq!(decode(b"", &encode(&position, written)), Ok((written, position)));
    Some(())
}
