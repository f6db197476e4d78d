//! The keys and values that TiDB writes for schemas, DDL jobs and rows. There is no SQL here: a
//! statement is only text that a job carries.

mod shop;

use std::sync::atomic::{AtomicI64, Ordering};

use serde_json::{Value, json};

pub use self::shop::Shop;
use crate::keys::encode;

const JOB_TABLE: i64 = (1 << 48) - 2;
const HISTORY_TABLE: i64 = (1 << 48) - 4;
const TYPES: [(&str, u8); 10] = [
    ("tinyint", 1),
    ("int", 3),
    ("float", 4),
    ("timestamp", 7),
    ("bigint", 8),
    ("varchar", 15),
    ("json", 245),
    ("enum", 247),
    ("longtext", 251),
    ("text", 252),
];

/// A key, and its value or `None` for a delete.
pub type Write = (Vec<u8>, Option<Vec<u8>>);

#[derive(Clone, Debug)]
pub enum Datum {
    Null,
    Int(i64),
    Bytes(Vec<u8>),
}

impl From<i64> for Datum {
    fn from(number: i64) -> Self {
        Self::Int(number)
    }
}

impl From<&str> for Datum {
    fn from(text: &str) -> Self {
        Self::Bytes(text.into())
    }
}

/// Databases, tables, partitions and jobs share one counter, and here schema versions do too.
pub fn new_id() -> i64 {
    static NEXT: AtomicI64 = AtomicI64::new(100);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

pub fn name(name: &str) -> Value {
    json!({"O": name, "L": name.to_lowercase()})
}

pub fn id_of(info: &Value) -> i64 {
    info["id"].as_i64().expect("a definition has an id")
}

pub fn database(db_name: &str) -> Value {
    json!({"id": new_id(), "db_name": name(db_name), "charset": "utf8mb4", "collate": "utf8mb4_bin", "state": 5})
}

/// `columns` is like `id int, name varchar`. The first is the primary key, and the handle.
pub fn table(table_name: &str, columns: &str) -> Value {
    let mut table = json!({
        "id": new_id(),
        "name": name(table_name),
        "charset": "utf8mb4",
        "collate": "utf8mb4_bin",
        "state": 5,
        "pk_is_handle": true,
        "cols": [],
        "index_info": null,
        "partition": null,
    });
    columns.split(", ").for_each(|column| _ = add_column(&mut table, column));
    table["cols"][0]["type"]["Flag"] = 4099.into();
    table
}

/// Returns the new column's definition. Its id is its position, from 1.
pub fn add_column<'a>(table: &'a mut Value, column: &str) -> &'a mut Value {
    let (column_name, kind) = column.rsplit_once(' ').expect("a column has a name and a type");
    let (_, code) = TYPES.iter().find(|(known, _)| *known == kind).expect("the type is listed");
    let (charset, collation) = if [15, 247, 251, 252].contains(code) {
        ("utf8mb4", "utf8mb4_bin")
    } else {
        ("binary", "binary")
    };
    let length = if kind == "varchar" { 255 } else { -1 };
    let scale = if kind == "float" { -1 } else { 0 };
    let field = json!({"Tp": code, "Flag": 0, "Flen": length, "Decimal": scale, "Charset": charset, "Collate": collation, "Elems": null});
    let columns = table["cols"].as_array_mut().expect("a table has columns");
    let offset = columns.len();
    columns.push_mut(json!({"id": offset + 1, "name": name(column_name), "offset": offset, "state": 5, "version": 2, "type": field}))
}

pub fn put_database(db: &Value) -> Write {
    (meta_key("DBs", &format!("DB:{}", db["id"])), Some(db.to_string().into()))
}

pub fn put_table(db: &Value, table: &Value) -> Write {
    (
        meta_key(&format!("DB:{}", db["id"]), &format!("Table:{}", table["id"])),
        Some(table.to_string().into()),
    )
}

/// A job that is done. `table` is the definition after it, or null for a database's.
pub fn job(action: u8, db: &Value, table: &Value, query: &str) -> Value {
    let id = new_id();
    json!({
        "id": id,
        "type": action,
        "schema_id": db["id"],
        "table_id": table["id"].as_i64().unwrap_or(0),
        "state": 4,
        "schema_state": 5,
        "query": query,
        "raw_args": null,
        "version": 1,
        "binlog": {"SchemaVersion": id, "DBInfo": table.is_null().then_some(db), "TableInfo": table, "MultipleTableInfos": null},
    })
}

pub fn put_job(job: &Value) -> Write {
    put_row(JOB_TABLE, id_of(job), &[(5, job.to_string().as_str().into())])
}

/// The definition of `mysql.tidb_ddl_job`, as far as a feed looks at it.
pub fn job_table() -> Value {
    let mut table = table("tidb_ddl_job", "job_id bigint");
    table["id"] = JOB_TABLE.into();
    table
}

/// `SET GLOBAL tidb_enable_concurrent_ddl`, in TiDB 6.2 to 6.5.
pub fn put_concurrent_ddl(is_on: bool) -> Write {
    let key = [&b"m"[..], &encode(b"concurrentDDL"), &u64::from(b's').to_be_bytes()].concat();
    (key, Some(if is_on { "1" } else { "0" }.into()))
}

pub fn put_history(job: &Value) -> Write {
    put_row(HISTORY_TABLE, id_of(job), &[(2, job.to_string().as_str().into())])
}

/// The last step of a DDL that leaves `table` under the same id, or of one on `db` if that is null.
pub fn ddl(action: u8, db: &Value, table: &Value, query: &str) -> Vec<Write> {
    vec![
        if table.is_null() { put_database(db) } else { put_table(db, table) },
        put_job(&job(action, db, table, query)),
    ]
}

pub fn record_key(table: i64, handle: i64) -> Vec<u8> {
    [&b"t"[..], &(table ^ i64::MIN).to_be_bytes(), b"_r", &(handle ^ i64::MIN).to_be_bytes()]
        .concat()
}

pub fn put_row(table: i64, handle: i64, columns: &[(u32, Datum)]) -> Write {
    (record_key(table, handle), Some(row(columns)))
}

/// In the second format. Column ids must ascend.
pub fn row(columns: &[(u32, Datum)]) -> Vec<u8> {
    let mut ids = Vec::new();
    let mut null_ids = Vec::new();
    let mut ends = Vec::new();
    let mut data = Vec::<u8>::new();
    for (id, datum) in columns {
        match datum {
            Datum::Null => {
                null_ids.push(*id);
                continue;
            }
            Datum::Int(number) => {
                let width = [1, 2, 4]
                    .into_iter()
                    .find(|width| [0, -1].contains(&(number >> (8 * width - 1))));
                data.extend(&number.to_le_bytes()[..width.unwrap_or(8)]);
            }
            Datum::Bytes(bytes) => data.extend(bytes),
        }
        ids.push(*id);
        ends.push(data.len() as u32);
    }
    let is_large = data.len() > 65_535 || columns.iter().any(|(id, _)| *id > 255);
    let mut row = vec![0x80, u8::from(is_large)];
    row.extend([ids.len(), null_ids.len()].iter().flat_map(|count| (*count as u16).to_le_bytes()));
    for (numbers, width) in [(ids, 1), (null_ids, 1), (ends, 2)] {
        row.extend(numbers.iter().flat_map(|number| {
            number.to_le_bytes().into_iter().take(if is_large { 4 } else { width })
        }));
    }
    row.extend(data);
    row
}

fn meta_key(hash: &str, field: &str) -> Vec<u8> {
    [&b"m"[..], &encode(hash.as_bytes()), &u64::from(b'h').to_be_bytes(), &encode(field.as_bytes())]
        .concat()
}
