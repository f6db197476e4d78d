//! Where TiDB keeps rows, schemas and DDL jobs.

use spanfeed_core::Span;
use spanfeed_schema::DDL_KEY_PREFIX;

pub(crate) const JOB_TABLE: i64 = (1 << 48) - 2;
pub(crate) const HISTORY_TABLE: i64 = (1 << 48) - 4;
const HANDLE_AT: usize = 11;

/// The keys of all tables: those of every table feed.
pub fn all() -> Span {
    Span::with_prefix(b"t")
}

/// The first keys of [`all`]. No table has any, and progress counts DDL under them.
pub fn ddl() -> Span {
    Span::with_prefix(DDL_KEY_PREFIX)
}

/// The rows of one physical table, without its indexes.
pub fn records(id: i64) -> Span {
    Span::with_prefix(&[&table(id)[..], b"_r"].concat())
}

/// From the history of DDL jobs to those that are under way.
pub fn jobs() -> Span {
    Span { end: records(JOB_TABLE).end, ..records(HISTORY_TABLE) }
}

pub fn jobs_under_way() -> Span {
    records(JOB_TABLE)
}

pub fn databases() -> Span {
    hash("DBs", "")
}

/// The definitions of one database's tables, without their counters.
pub fn tables_of(db: i64) -> Span {
    hash(&format!("DB:{db}"), "Table:")
}

/// The key of one table's definition.
pub fn definition(db: i64, table: i64) -> Vec<u8> {
    let mut key = hash(&format!("DB:{db}"), "").start.to_vec();
    push_grouped(&mut key, &format!("Table:{table}"));
    key
}

/// Where TiDB 6.2 to 6.5 keep `tidb_enable_concurrent_ddl`. While it is off, their jobs go through
/// a queue, and not through the job table.
pub fn job_table_switch() -> Vec<u8> {
    meta("concurrentDDL", b's')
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

pub fn record(id: i64, row_id: i64) -> Vec<u8> {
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
    Span::with_prefix(&[&meta(name, b'h')[..], field.as_bytes()].concat())
}

fn meta(name: &str, kind: u8) -> Vec<u8> {
    let mut key = vec![b'm'];
    push_grouped(&mut key, name);
    key.extend(u64::from(kind).to_be_bytes());
    key
}

/// In groups of eight bytes, each followed by a byte that says how many of them are padding.
fn push_grouped(key: &mut Vec<u8>, text: &str) {
    let (groups, rest) = text.as_bytes().as_chunks::<8>();
    groups.iter().for_each(|group| key.extend(group.iter().chain(&[0xff])));
    key.extend(rest.iter().chain(&[0; 8][rest.len()..]));
    key.push(0xf7 + rest.len() as u8);
}
