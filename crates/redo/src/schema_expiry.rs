//! Which table ids the reader of a log of tables must still know.
//!
//! Files do not say when an id is gone. But each one repeats the schemas of its own rows, so an id
//! can be forgotten once every file that has described it is over.

use std::collections::HashMap;

use spanfeed_core::Ts;

/// Up to this many bytes of schemas, nothing is forgotten: learning a table again can cost a sink
/// a round trip. The writer ends a file that has as many for ids that are gone.
pub(crate) const SPARE_SCHEMA_BYTES: usize = 256 << 10;

#[derive(Default)]
pub(crate) struct SchemaExpiry {
    /// By id, the last ts of the files that have described it, and the size of its schema.
    ids: HashMap<i64, (Ts, usize)>,
    bytes: usize,
    /// What was left when ids were last forgotten.
    kept_bytes: usize,
}

impl SchemaExpiry {
    /// Notes a schema from a file whose last change is at `file_end`.
    pub fn add(&mut self, id: i64, schema_bytes: usize, file_end: Ts) {
        let (end, bytes) = self.ids.entry(id).or_default();
        self.bytes = self.bytes - *bytes + schema_bytes;
        *bytes = schema_bytes;
        *end = file_end.max(*end);
    }

    /// The ids to forget before the changes of `ts`. Waiting until the schemas have doubled keeps
    /// the cost of each call constant.
    pub fn take_expired(&mut self, ts: Ts) -> Vec<i64> {
        if self.bytes <= SPARE_SCHEMA_BYTES.max(2 * self.kept_bytes) {
            return Vec::new();
        }
        let mut expired = Vec::new();
        for (id, (_, bytes)) in self.ids.extract_if(|_, (end, _)| *end < ts) {
            self.bytes -= bytes;
            expired.push(id);
        }
        self.kept_bytes = self.bytes;
        expired
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_expires_only_after_every_file_that_has_described_it() {
        let mut expiry = SchemaExpiry::default();
        expiry.add(1, 100, Ts(10));
        expiry.add(2, 100, Ts(30));
        expiry.add(2, 100, Ts(10));
        expiry.add(3, 100, Ts(20));
        assert!(expiry.take_expired(Ts(20)).is_empty(), "a few schemas are kept");

        expiry.add(4, SPARE_SCHEMA_BYTES, Ts(40));
        assert_eq!(expiry.take_expired(Ts(20)), [1]);
    }

    #[test]
    fn ids_that_come_once_do_not_add_up() {
        let mut expiry = SchemaExpiry::default();
        for id in 1..10_000 {
            expiry.take_expired(Ts(id));
            expiry.add(id as i64, 1 << 10, Ts(id));
            assert!(expiry.ids.len() <= (SPARE_SCHEMA_BYTES >> 10) + 1);
        }
    }
}
