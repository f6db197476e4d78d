//! A table as the target says it is.

use std::collections::BTreeMap;

use mysql_async::Row;
use mysql_async::prelude::{FromValue, Queryable};
use spanfeed_schema::definition::{Index, IndexKind, IndexPart};
use spanfeed_schema::{Column, ColumnType, Flags, sql};

use crate::connection::Connection;
use crate::errors::{NO_SUCH_TABLE, unless};

const STORAGE: &str = "SELECT t.table_type, COALESCE(t.engine, ''), COALESCE(e.transactions, 'YES') \
    FROM information_schema.tables t LEFT JOIN information_schema.engines e ON e.engine = t.engine \
    WHERE t.table_schema = ? AND t.table_name = ?";
const EXPRESSIONS: &str = "SELECT column_name, COALESCE(generation_expression, '') \
    FROM information_schema.columns WHERE table_schema = ? AND table_name = ?";

#[derive(Debug, Default)]
pub(crate) struct TargetTable {
    pub columns: Vec<TargetColumn>,
    /// Without their ids, comments and conditions.
    pub indexes: Vec<Index>,
    pub is_view: bool,
    pub is_tidb: bool,
    /// As [`spanfeed_schema::TableSchema::compares_bytes`].
    pub compares_bytes: bool,
    /// Its engine, if that has no transactions.
    pub unsafe_engine: Option<String>,
}

#[derive(Debug, Default)]
pub(crate) struct TargetColumn {
    /// A type that TiDB lacks is given as a BLOB here.
    pub column: Column,
    /// As the server shows it.
    pub type_text: String,
    pub has_foreign_type: bool,
    pub has_default: bool,
    pub updates_to_now: bool,
    /// Empty unless it is generated.
    pub expression: String,
}

impl TargetTable {
    /// `None` if there is no such table or view.
    pub async fn read(
        connection: &mut Connection,
        db: &str,
        table: &str,
    ) -> mysql_async::Result<Option<Self>> {
        let name = sql::qualified(db, table);
        let columns = connection.query::<Row, _>(format!("SHOW FULL COLUMNS FROM {name}")).await;
        let Some(columns) = unless(&NO_SUCH_TABLE, columns)? else { return Ok(None) };
        let parts: Vec<Row> = connection.query(format!("SHOW INDEX FROM {name}")).await?;
        let storage: Option<(String, String, String)> =
            connection.exec_first(STORAGE, (db, table)).await?;
        let (kind, engine, has_transactions) = storage.unwrap_or_default();
        let mut columns = Vec::from_iter(columns.iter().map(TargetColumn::from_row));
        if columns.iter().any(|it| it.column.has(Flags::GENERATED)) {
            let expressions: Vec<(String, String)> =
                connection.exec(EXPRESSIONS, (db, table)).await?;
            let mut expressions = BTreeMap::from_iter(expressions);
            for it in &mut columns {
                it.expression = expressions.remove(&it.column.name).unwrap_or_default();
            }
        }
        Ok(Some(Self {
            columns,
            indexes: indexes(&parts),
            compares_bytes: connection.compares_bytes,
            is_tidb: connection.is_tidb,
            is_view: kind == "VIEW",
            unsafe_engine: (has_transactions == "NO").then_some(engine),
        }))
    }

    pub fn column(&self, name: &str) -> Option<&TargetColumn> {
        self.place(name).map(|at| &self.columns[at])
    }

    pub fn place(&self, column: &str) -> Option<usize> {
        self.columns.iter().position(|it| sql::same_name(&it.column.name, column))
    }

    pub fn index(&self, name: &str) -> Option<&Index> {
        self.indexes.iter().find(|it| sql::same_name(&it.name, name))
    }
}

impl TargetColumn {
    fn from_row(row: &Row) -> Self {
        let type_text = text(row, "Type");
        let extra = text(row, "Extra").to_lowercase();
        let parsed = parse_type(&type_text);
        let has_foreign_type = parsed.is_none();
        let blob =
            Column { kind: ColumnType::LongText, flags: Flags(Flags::BINARY), ..Column::default() };
        let mut column = Column {
            name: text(row, "Field"),
            collation: text(row, "Collation").replace("utf8mb3", "utf8"),
            auto_increment: extra.contains("auto_increment"),
            ..parsed.unwrap_or(blob)
        };
        if text(row, "Null") == "YES" {
            column.flags.0 |= Flags::NULLABLE;
        }
        if ["virtual generated", "stored generated"].iter().any(|kind| extra.contains(kind)) {
            column.flags.0 |= Flags::GENERATED;
        }
        Self {
            column,
            type_text,
            has_foreign_type,
            has_default: field::<Vec<u8>>(row, "Default").is_some(),
            expression: String::new(),
            updates_to_now: extra.contains("on update"),
        }
    }
}

/// Reads a type such as `decimal(10,2) unsigned`. `None` for one that TiDB lacks.
pub(crate) fn parse_type(text: &str) -> Option<Column> {
    let (name, rest) = text.split_at(text.find(['(', ' ']).unwrap_or(text.len()));
    let (kind, holds_bytes) = ColumnType::named(&name.to_lowercase())?;
    let (inner, attributes) =
        rest.strip_prefix('(').and_then(|it| it.rsplit_once(')')).unwrap_or(("", rest));
    let mut sizes = inner.split(',').map(|size| size.trim().parse().unwrap_or(-1));
    let first = sizes.next().unwrap_or(-1);
    let second = sizes.next().unwrap_or(-1);
    let mut column = Column { kind, length: first, scale: second, ..Column::default() };
    match kind {
        ColumnType::Enum | ColumnType::Set => column.labels = labels(inner),
        ColumnType::Datetime | ColumnType::Timestamp | ColumnType::Time => {
            column.length = -1;
            column.scale = first;
        }
        _ => {}
    }
    if holds_bytes {
        column.flags.0 |= Flags::BINARY;
    }
    if attributes.contains("unsigned") {
        column.flags.0 |= Flags::UNSIGNED;
    }
    column.zerofill = attributes.contains("zerofill");
    Some(column)
}

/// Reads `'a','it''s'`. Backslashes stay as they are shown.
fn labels(list: &str) -> Vec<String> {
    let mut labels = Vec::new();
    let mut open: Option<String> = None;
    let mut characters = list.chars().peekable();
    while let Some(character) = characters.next() {
        match (&mut open, character) {
            (None, '\'') => open = Some(String::new()),
            (None, _) => {}
            (Some(_), '\'') if characters.next_if_eq(&'\'').is_none() => labels.extend(open.take()),
            (Some(label), _) => label.push(character),
        }
    }
    labels
}

/// From the rows of `SHOW INDEX`, which has one for each part, in order.
fn indexes(rows: &[Row]) -> Vec<Index> {
    let mut indexes: Vec<Index> = Vec::new();
    for row in rows {
        let name = text(row, "Key_name");
        let part = match text(row, "Expression") {
            expression if ["", "NULL"].contains(&&*expression) => {
                IndexPart::Column { name: text(row, "Column_name"), prefix: field(row, "Sub_part") }
            }
            expression => IndexPart::Expression(expression),
        };
        if let Some(index) = indexes.iter_mut().find(|index| index.name == name) {
            index.parts.push(part);
            continue;
        }
        indexes.push(Index {
            kind: match (&*name, &*text(row, "Non_unique")) {
                ("PRIMARY", _) => IndexKind::Primary,
                (_, "0") => IndexKind::Unique,
                _ => IndexKind::Plain,
            },
            name,
            parts: vec![part],
            is_invisible: text(row, "Visible") == "NO",
            is_global: text(row, "Global") == "YES",
            ..Index::default()
        });
    }
    indexes
}

/// `None` for NULL, and for a field that this kind of server does not show.
fn field<T: FromValue>(row: &Row, name: &str) -> Option<T> {
    row.get_opt(name)?.ok()
}

fn text(row: &Row, name: &str) -> String {
    String::from_utf8_lossy(&field::<Vec<u8>>(row, name).unwrap_or_default()).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_type_reads_back_as_it_is_written() {
        for text in [
            "int(11) unsigned zerofill",
            "bigint",
            "decimal(10,2) unsigned",
            "datetime(3)",
            "varbinary(7)",
            "mediumblob",
            "enum('a',')','it''s','','x'',''y')",
        ] {
            assert_eq!(parse_type(text).unwrap().full_type(), text);
        }
        assert_eq!(parse_type("geometry"), None);
    }
}
