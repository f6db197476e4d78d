//! Where TiDB keeps rows, schemas and DDL jobs.

use spanfeed_core::Span;

pub(crate) const JOB_TABLE: i64 = (1 << 48) - 2;
pub(crate) const HISTORY_TABLE: i64 = (1 << 48) - 4;
const HANDLE_AT: usize = 11;

/// The keys of all tables: those of every table feed.
pub fn all() -> Span {
    Span::with_prefix(b"t")
}

/// The first keys of [`all`]. No table has any, and DDL travels under them.
pub fn ddl() -> Span {
    Span::with_prefix(b"t\0")
}

/// The rows of one physical table, without its indexes.
pub fn records(id: i64) -> Span {
    Span::with_prefix(&[&table(id)[..], b"_r"].concat())
}

/// The rows of the DDL jobs that are under way.
pub fn running_jobs() -> Span {
    records(JOB_TABLE)
}

/// From the history of DDL jobs to those that are under way.
pub fn jobs() -> Span {
    Span { end: running_jobs().end, ..records(HISTORY_TABLE) }
}

pub fn databases() -> Span {
    hash("DBs", "")
}

/// The definitions of one database's tables, without their counters.
pub fn tables_of(db: i64) -> Span {
    hash(&format!("DB:{db}"), "Table:")
}

#[inline]
pub fn table(id: i64) -> [u8; 9] {
    let mut key = [b't'; 9];
    key[1..].copy_from_slice(&comparable(id));
    key
}

#[inline]
pub fn table_id(key: &[u8]) -> Option<i64> {
    key.strip_prefix(b"t")?.first_chunk().map(from_comparable)
}

#[inline]
pub fn is_record(key: &[u8]) -> bool {
    key.get(HANDLE_AT - 2..HANDLE_AT) == Some(b"_r")
}

/// What follows the table in a record key.
#[inline]
pub(crate) fn handle(key: &[u8]) -> &[u8] {
    key.get(HANDLE_AT..).unwrap_or_default()
}

/// A row's handle, if it is an integer.
#[inline]
pub fn row_id(key: &[u8]) -> Option<i64> {
    handle(key).as_array().map(from_comparable)
}

pub(crate) fn record(id: i64, row_id: i64) -> Vec<u8> {
    [&table(id)[..], b"_r", &comparable(row_id)].concat()
}

#[inline]
pub(crate) fn from_comparable(bytes: &[u8; 8]) -> i64 {
    i64::from_be_bytes(*bytes) ^ i64::MIN
}

#[inline]
fn comparable(number: i64) -> [u8; 8] {
    (number ^ i64::MIN).to_be_bytes()
}

/// The fields of a hash that begin with `field`, which is shorter than a group of eight.
fn hash(name: &str, field: &str) -> Span {
    let (groups, rest) = name.as_bytes().as_chunks::<8>();
    let mut key = vec![b'm'];
    groups.iter().for_each(|group| key.extend(group.iter().chain(&[0xff])));
    key.extend(rest.iter().chain(&[0; 8][rest.len()..]));
    key.push(0xf7 + rest.len() as u8);
    key.extend(u64::from(b'h').to_be_bytes().iter().chain(field.as_bytes()));
    Span::with_prefix(&key)
}
