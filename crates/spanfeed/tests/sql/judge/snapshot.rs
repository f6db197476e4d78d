//! What some databases of a server hold, as its clients see it.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use spanfeed_testkit::sql::{Row, Session, quoted};

use crate::script::TableName;
use crate::source::writer::Column;

const TEXT_BYTES_MAX: usize = 200;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Snapshot {
    /// Each name, with its collation.
    pub(super) databases: Vec<String>,
    /// By `database.name`.
    pub(super) objects: BTreeMap<String, Object>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Kind {
    Table,
    View,
    /// A view that cannot be read.
    BrokenView,
    Sequence,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Object {
    pub database: String,
    pub name: String,
    pub kind: Kind,
    /// From `SHOW CREATE`. Empty for a view, which is judged by its columns and rows.
    pub create: String,
    /// Each column's name, and in a table its collation.
    pub columns: Vec<(String, String)>,
    pub rows: Vec<String>,
    /// It is a view of a temporary table.
    #[serde(default)]
    pub reads_temporary: bool,
}

impl Snapshot {
    /// `databases` are in lower case. The session must be in UTC.
    pub async fn read(session: &mut Session, databases: &BTreeSet<String>) -> Self {
        let mut snapshot = Self::default();
        for database in spellings(session, databases).await {
            let query = format!(
                "SELECT default_collation_name FROM information_schema.schemata \
                 WHERE schema_name = '{database}'"
            );
            let collation = session.query(&query).await[0][0].replace("utf8mb3", "utf8");
            snapshot.databases.push(format!("{database} {collation}"));
            for row in session.query(&format!("SHOW FULL TABLES FROM {}", quoted(&database))).await
            {
                let kind = match row[1].as_str() {
                    "VIEW" => Kind::View,
                    "SEQUENCE" => Kind::Sequence,
                    _ => Kind::Table,
                };
                let object = Object::read(session, &database, &row[0], kind).await;
                snapshot.objects.insert(format!("{database}.{}", row[0]), object);
            }
        }
        snapshot.mark_views_of_temporary_tables(session).await;
        snapshot
    }

    async fn mark_views_of_temporary_tables(&mut self, session: &mut Session) {
        let quoted_name = |it: &Object| TableName::new(&it.database, &it.name).quoted();
        let temporary = self.objects.values().filter(|it| it.is_temporary());
        let temporary = Vec::from_iter(temporary.map(|it| quoted_name(it).to_lowercase()));
        for view in
            self.objects.values_mut().filter(|it| it.kind == Kind::View && !temporary.is_empty())
        {
            let shown = session.query(&format!("SHOW CREATE VIEW {}", quoted_name(view))).await;
            view.reads_temporary =
                temporary.iter().any(|name| shown[0][1].to_lowercase().contains(name));
        }
    }

    /// Forgets the objects whose names begin with `prefix`, but for those of `kept`.
    pub fn leave_out_tables(&mut self, prefix: &str, kept: &[TableName]) {
        self.objects.retain(|_, object| {
            !object.name.starts_with(prefix)
                || kept.contains(&TableName::new(&object.database, &object.name))
        });
    }

    pub fn has_stored_table(&self) -> bool {
        self.objects.values().any(|object| object.kind == Kind::Table && !object.is_temporary())
    }

    pub(super) fn listing(&self) -> Vec<String> {
        self.objects.iter().map(|(name, object)| format!("{name} {:?}", object.kind)).collect()
    }
}

/// The server's own spellings of those `databases` that it has.
pub(super) async fn spellings(session: &mut Session, databases: &BTreeSet<String>) -> Vec<String> {
    let all = session.query("SHOW DATABASES").await.into_iter().flatten();
    all.filter(|name| databases.contains(&name.to_lowercase())).collect()
}

impl Object {
    pub fn is_temporary(&self) -> bool {
        self.create.starts_with("CREATE GLOBAL TEMPORARY")
    }

    pub async fn read(session: &mut Session, database: &str, name: &str, kind: Kind) -> Self {
        let table = TableName::new(database, name);
        let mut object = Self {
            database: database.into(),
            name: name.into(),
            kind,
            create: String::new(),
            columns: Vec::new(),
            rows: Vec::new(),
            reads_temporary: false,
        };
        if kind != Kind::View {
            let shown = session.query(&format!("SHOW CREATE TABLE {}", table.quoted())).await;
            object.create = shown[0][1].clone();
        }
        if kind == Kind::Sequence {
            return object;
        }
        let columns = Column::all_of(session, &table).await.unwrap_or_default();
        for column in &columns {
            let collation = if kind == Kind::Table { &column.collation } else { "" };
            object.columns.push((column.name.clone(), collation.replace("utf8mb3", "utf8")));
        }
        let list = Vec::from_iter(columns.iter().map(selected)).join(", ");
        match session.try_query(&format!("SELECT {list} FROM {}", table.quoted())).await {
            Ok(rows) => object.rows = rows.iter().map(|row| row_text(&columns, row)).collect(),
            Err(_) if kind == Kind::View => object.kind = Kind::BrokenView,
            Err(refusal) => panic!("cannot read {table}: {refusal}"),
        }
        object.rows.sort();
        object
    }
}

/// An expression that gives all of the column's value, without the padding that only MySQL adds.
fn selected(column: &Column) -> String {
    let name = quoted(&column.name);
    match column.base_type() {
        "float" | "double" => format!("CAST({name} AS DOUBLE)"),
        "year" | "bit" => format!("CAST({name} AS UNSIGNED)"),
        _ if column.type_name.contains("zerofill") => format!("{name} + 0"),
        _ => name,
    }
}

fn row_text(columns: &[Column], row: &Row) -> String {
    let cell = |(column, value): (&Column, &Option<Vec<u8>>)| match value {
        Some(bytes) => format!("{}={}", column.name, cell_text(column, bytes)),
        None => format!("{} IS NULL", column.name),
    };
    Vec::from_iter(columns.iter().zip(row).map(cell)).join(", ")
}

fn cell_text(column: &Column, bytes: &[u8]) -> String {
    match (column.base_type(), str::from_utf8(bytes)) {
        // TiDB can round a value to -0 there, which equals 0 and which MySQL cannot store.
        ("float" | "double", Ok("-0")) if column.type_name.contains(',') => format!("{:?}", 0.0),
        ("float" | "double", Ok(text)) => format!("{:?}", text.parse::<f64>().unwrap()),
        ("json", Ok(text)) => json_text(&serde_json::from_str(text).unwrap()),
        _ if bytes.len() > TEXT_BYTES_MAX => {
            let checksum = crc_fast::checksum(crc_fast::CrcAlgorithm::Crc64Nvme, bytes);
            format!("{} bytes with CRC {checksum:x}", bytes.len())
        }
        (_, Ok(text)) => format!("{text:?}"),
        (_, Err(_)) => format!("0x{}", hex::encode(bytes)),
    }
}

/// The servers order an object's keys differently, and only one prints 2.0 as `2`.
fn json_text(value: &Value) -> String {
    match value {
        Value::Array(items) => {
            format!("[{}]", Vec::from_iter(items.iter().map(json_text)).join(","))
        }
        Value::Object(fields) => {
            let fields = fields.iter().map(|(key, value)| format!("{key:?}:{}", json_text(value)));
            format!("{{{}}}", Vec::from_iter(BTreeSet::from_iter(fields)).join(","))
        }
        Value::Number(number) if number.is_f64() => number.as_f64().unwrap().to_string(),
        other => other.to_string(),
    }
}
