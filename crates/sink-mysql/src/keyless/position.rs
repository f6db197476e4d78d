//! Which changes of one physical table the target has. No I/O.
//!
//! A table's changes come in the order of their commit ts, so one ts covers all before it. Those of one
//! ts have no order to rely on: a copy reads several regions at once, and cuts its pages anew after a
//! crash. So each of them has a bit.

use std::collections::BTreeMap;

use spanfeed_core::Ts;

use crate::window::RowOrigin;

/// This and the order of the bits are a stored format.
const ROWS_PER_BLOCK: i64 = 1024;

#[derive(Debug, Default, PartialEq)]
pub(super) struct Position {
    /// The target has every change before it.
    pub ts: Ts,
    /// Of the changes at `ts`, by [`block_of`] their row. A row has two bits, lowest first: its old
    /// image is deleted, and its new one inserted. Zero bytes at the end are left out.
    pub blocks: BTreeMap<i64, Vec<u8>>,
}

pub(super) fn block_of(origin: RowOrigin) -> i64 {
    origin.row_id.div_euclid(ROWS_PER_BLOCK)
}

impl Position {
    /// Moves past a write, and returns whether the target lacked it. If the write is at `self.ts`,
    /// its stored block must be among `self.blocks`.
    pub fn admit(&mut self, origin: RowOrigin, is_delete: bool) -> bool {
        if origin.ts < self.ts {
            return false;
        }
        if origin.ts > self.ts {
            self.ts = origin.ts;
            self.blocks.clear();
        }
        let bit = 2 * origin.row_id.rem_euclid(ROWS_PER_BLOCK) as usize + usize::from(!is_delete);
        let block = self.blocks.entry(block_of(origin)).or_default();
        block.resize(block.len().max(bit / 8 + 1), 0);
        let mask = 1 << (bit % 8);
        let is_new = block[bit / 8] & mask == 0;
        block[bit / 8] |= mask;
        is_new
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Those of `writes` that are admitted. `+7@10` inserts row 7 at ts 10, and `-7@10` deletes it.
    fn admitted(position: &mut Position, writes: &str) -> String {
        let is_admitted = |write: &&str| {
            let (row_id, ts) = write[1..].split_once('@').unwrap();
            let origin = RowOrigin {
                table_id: 1,
                ts: Ts(ts.parse().unwrap()),
                row_id: row_id.parse().unwrap(),
            };
            position.admit(origin, write.starts_with('-'))
        };
        Vec::from_iter(writes.split(' ').filter(is_admitted)).join(" ")
    }

    #[test]
    fn each_write_is_admitted_once_whatever_the_order_within_its_ts() {
        let mut position = Position::default();
        assert_eq!(admitted(&mut position, "+5000@10 +1@10 +5000@10"), "+5000@10 +1@10");
        assert_eq!(admitted(&mut position, "+1@10 +2@10 +5000@10 -1@20"), "+2@10 -1@20");
        assert_eq!(admitted(&mut position, "+2@10 -1@20 +1@20 +1@20"), "+1@20");
        assert_eq!(position.blocks.len(), 1);
    }

    #[test]
    fn the_bits_are_frozen() {
        let mut position = Position::default();
        admitted(&mut position, "-0@10 +0@10 +5@10 +1025@10 --1024@10");
        let blocks = [(-1, vec![0x01]), (0, vec![0x03, 0x08]), (1, vec![0x08])].into();
        assert_eq!(position, Position { ts: Ts(10), blocks });
    }
}
