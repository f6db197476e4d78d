//! The rows of a change feed's event, read where they lie.
//!
//! prost cannot borrow. It would make a vector of all rows, and count two references for each,
//! which costs more than all else that happens to a row.

use bytes::Bytes;
use spanfeed_proto::cdcpb::{self, OpType, RowType};

/// The rows in an encoded [`cdcpb::Entries`]. They end early if it is damaged.
pub struct Rows<'a> {
    rest: &'a [u8],
}

/// A [`cdcpb::Row`] whose bytes belong to someone else.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Row<'a> {
    pub start_ts: u64,
    pub commit_ts: u64,
    pub kind: RowType,
    /// An [`OpType`], or one from a later TiKV.
    pub op: i32,
    pub key: &'a [u8],
    pub value: &'a [u8],
    pub old_value: &'a [u8],
    pub expires_at: u64,
    pub generation: u64,
}

enum Field<'a> {
    Number(u64),
    Bytes(&'a [u8]),
    Fixed,
}

impl<'a> Rows<'a> {
    pub fn new(entries: &'a [u8]) -> Self {
        Self { rest: entries }
    }

    /// After the last row, whether there was more that could not be read.
    pub fn is_damaged(&self) -> bool {
        !self.rest.is_empty()
    }
}

impl<'a> Iterator for Rows<'a> {
    type Item = Row<'a>;

    #[inline]
    fn next(&mut self) -> Option<Row<'a>> {
        loop {
            let mut rest = self.rest;
            let row = match field(&mut rest)? {
                (1, Field::Bytes(encoded)) => Some(Row::read(encoded)?),
                (..=1, _) => return None,
                _ => None,
            };
            self.rest = rest;
            if row.is_some() {
                return row;
            }
        }
    }
}

impl<'a> Row<'a> {
    #[inline]
    pub fn op(&self) -> OpType {
        self.op.try_into().unwrap_or_default()
    }

    /// A copy that keeps nothing of its message alive.
    pub fn to_owned(self) -> cdcpb::Row {
        cdcpb::Row {
            start_ts: self.start_ts,
            commit_ts: self.commit_ts,
            r#type: self.kind.into(),
            op_type: self.op,
            key: Bytes::copy_from_slice(self.key),
            value: Bytes::copy_from_slice(self.value),
            old_value: Bytes::copy_from_slice(self.old_value),
            expire_ts_unix_secs: self.expires_at,
            txn_source: 0,
            generation: self.generation,
        }
    }

    #[inline]
    fn read(mut encoded: &'a [u8]) -> Option<Self> {
        let mut row = Self::default();
        while !encoded.is_empty() {
            match field(&mut encoded)? {
                (1, Field::Number(ts)) => row.start_ts = ts,
                (2, Field::Number(ts)) => row.commit_ts = ts,
                (3, Field::Number(kind)) => row.kind = (kind as i32).try_into().unwrap_or_default(),
                (4, Field::Number(op)) => row.op = op as i32,
                (5, Field::Bytes(key)) => row.key = key,
                (6, Field::Bytes(value)) => row.value = value,
                (7, Field::Bytes(value)) => row.old_value = value,
                (8, Field::Number(secs)) => row.expires_at = secs,
                (10, Field::Number(generation)) => row.generation = generation,
                (9, Field::Number(_)) | (11.., _) => {}
                _ => return None,
            }
        }
        Some(row)
    }
}

impl<'a> From<&'a cdcpb::Row> for Row<'a> {
    fn from(row: &'a cdcpb::Row) -> Self {
        Self {
            start_ts: row.start_ts,
            commit_ts: row.commit_ts,
            kind: row.r#type(),
            op: row.op_type,
            key: &row.key,
            value: &row.value,
            old_value: &row.old_value,
            expires_at: row.expire_ts_unix_secs,
            generation: row.generation,
        }
    }
}

/// With its number. Groups, which proto3 does not have, count as damage.
#[inline(always)]
fn field<'a>(bytes: &mut &'a [u8]) -> Option<(u32, Field<'a>)> {
    let tag = u32::try_from(varint(bytes)?).ok()?;
    let field = match tag & 7 {
        0 => Field::Number(varint(bytes)?),
        2 => {
            let length = usize::try_from(varint(bytes)?).ok()?;
            Field::Bytes(bytes.split_off(..length)?)
        }
        1 => bytes.split_off(..8).map(|_| Field::Fixed)?,
        5 => bytes.split_off(..4).map(|_| Field::Fixed)?,
        _ => return None,
    };
    Some((tag >> 3, field))
}

#[inline(always)]
fn varint(bytes: &mut &[u8]) -> Option<u64> {
    let first = *bytes.split_off_first()?;
    if first < 0x80 {
        return Some(first.into());
    }
    let mut number = u64::from(first & 0x7f);
    for shift in [7, 14, 21, 28, 35, 42, 49, 56] {
        let byte = *bytes.split_off_first()?;
        number |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(number);
        }
    }
    let last = *bytes.split_off_first()?;
    (last < 2).then(|| number | u64::from(last) << 63)
}
