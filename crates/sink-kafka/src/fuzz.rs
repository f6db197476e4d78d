//! Fuzz target: the position of an exactly-once feed.

use crate::position::{decode, encode};

spanfeed_fuzzkit::targets!(position: 1000);

fn position(input: &[u8]) -> Option<()> {
    let position = decode(input).ok()?;
    assert_eq!(decode(&encode(&position)), Ok(position));
    Some(())
}
