//! How a table's rows fit the target's own table, whose keys are the ones that can conflict.

use spanfeed_core::{Error, Result};
use spanfeed_schema::definition::{Index, IndexPart};
use spanfeed_schema::{Column, ColumnType, Flags, TableSchema, Value, sql};

use crate::compare;
use crate::connection::Connection;
use crate::server::Server;
use crate::target_table::TargetTable;
use crate::types::pads;

pub(crate) struct TableMapping {
    pub table: TableSchema,
    /// The qualified name, and each column's, as SQL.
    pub name: String,
    pub names: Vec<String>,
    /// The columns that may be assigned.
    pub written: Vec<usize>,
    /// Those of the target's own JSON type, which equals no string.
    pub json: Vec<usize>,
    /// The columns of a unique key that no NULL can be in. Empty if there is none.
    pub identity: Vec<usize>,
    /// Without an identity, the written columns as the target has them. They find a row in its place.
    pub matched: Vec<(usize, Column)>,
    /// Of each unique key, the columns that can tell two rows apart.
    pub keys: Vec<Vec<(usize, Equality)>>,
    /// The columns that only the target has, and whose values must outlast a row's update.
    pub own: Vec<Column>,
    /// The generated columns that both sides compute, if a row can be found again.
    pub computed: Vec<usize>,
    /// The ENUM and SET columns with a label that the target does not show whole.
    pub unsure_labels: Vec<usize>,
    pub is_tidb: bool,
    /// The target computes columns or index entries, and its types are known to hold the source's.
    pub has_expressions: bool,
    /// The `latin1` columns of unique keys. TiDB keeps the bytes that it is given, so it can hold one
    /// letter in two spellings that are the same to MySQL.
    latin1: Vec<usize>,
    /// The columns of unique keys in which spaces at the end count only for the source.
    padded: Vec<usize>,
    /// Where the source's types are not known, the fraction digits that the target's columns keep.
    digits_kept: Vec<(usize, usize)>,
}

/// When the target takes two values for the same.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Equality {
    Exact,
    /// Spaces at the end may not count.
    Padded,
    /// Nor may case or accents.
    Folded,
}

impl TableMapping {
    /// Fails unless the target's table can hold the rows as they are.
    pub async fn read(
        server: &Server,
        connection: &mut Connection,
        table: &TableSchema,
    ) -> Result<Self> {
        let read = TargetTable::read(connection, &table.db, &table.name);
        let Some(target) = server.within(server.call_timeout, read).await? else {
            return Err(server.no_table(table));
        };
        compare::check(table, &target)?;
        Ok(Self::new(table, &target))
    }

    pub fn new(table: &TableSchema, target: &TargetTable) -> Self {
        let there = |at: usize| target.column(&table.columns[at].name).map(|it| &it.column);
        let shared = || (0..table.columns.len()).filter_map(|at| Some((at, there(at)?)));
        let key_columns = |index: &Index| {
            let whole = index.parts.iter().filter_map(|part| match part {
                IndexPart::Column { name, prefix: None } => table.column_named(name),
                _ => None,
            });
            whole.filter_map(|at| Some((at, Equality::of(there(at)?)))).collect()
        };
        let identity = compare::identity(table, target);
        let own = target.columns.iter().filter(|it| {
            let is_computed = it.updates_to_now || it.column.has(Flags::GENERATED);
            !is_computed && !identity.is_empty() && table.column_named(&it.column.name).is_none()
        });
        let digits_kept = shared().filter_map(|(at, column)| match column.kind {
            _ if compare::is_exact(table) => None,
            ColumnType::Decimal
            | ColumnType::Datetime
            | ColumnType::Timestamp
            | ColumnType::Time => Some((at, column.scale.max(0) as usize)),
            kind => kind.is_integer().then_some((at, 0)),
        });
        let matched = shared().filter(|(_, it)| !it.has(Flags::GENERATED) && identity.is_empty());
        let computed = shared().filter(|(_, it)| it.has(Flags::GENERATED) && !identity.is_empty());
        let keyed =
            || shared().filter(|(at, _)| table.columns[*at].has(Flags::UNIQUE | Flags::HANDLE));
        let padded =
            keyed().filter(|(_, it)| table.compares_bytes && !target.compares_bytes && pads(it));
        let latin1 = keyed().filter(|(_, it)| !target.is_tidb && it.charset() == "latin1");
        let unsure_labels = shared().filter(|(at, there)| {
            let mut pairs = there.labels.iter().zip(&table.columns[*at].labels);
            pairs.any(|(shown, label)| shown.contains('?') && shown != label)
        });
        let mut parts = target.indexes.iter().flat_map(|index| &index.parts);
        let has_expressions = target.columns.iter().any(|it| it.column.has(Flags::GENERATED))
            || parts.any(|part| part.column().is_none());
        Self {
            has_expressions: has_expressions && compare::is_exact(table),
            unsure_labels: unsure_labels.map(|(at, _)| at).collect(),
            is_tidb: target.is_tidb,
            latin1: latin1.map(|(at, _)| at).collect(),
            computed: computed.map(|(at, _)| at).collect(),
            matched: matched.map(|(at, it)| (at, it.clone())).collect(),
            padded: padded.map(|(at, _)| at).collect(),
            name: table.to_string(),
            names: table.columns.iter().map(|column| sql::name(&column.name)).collect(),
            written: shared()
                .filter(|(_, it)| !it.has(Flags::GENERATED))
                .map(|(at, _)| at)
                .collect(),
            json: shared()
                .filter(|(_, it)| it.kind == ColumnType::Json)
                .map(|(at, _)| at)
                .collect(),
            keys: target
                .indexes
                .iter()
                .filter(|index| index.is_unique())
                .map(key_columns)
                .collect(),
            own: own.map(|it| it.column.clone()).collect(),
            digits_kept: digits_kept.collect(),
            identity,
            table: table.clone(),
        }
    }

    /// Refuses the values that the target would spoil without an error, even in a strict session.
    pub fn check_values(&self, values: &[Value<'_>]) -> Result<()> {
        let value = |at: usize| values.get(at).copied().unwrap_or(Value::Null);
        let bytes = |at: usize| value(at).as_bytes().unwrap_or_default();
        if let Some(&at) = self.padded.iter().find(|&&at| bytes(at).ends_with(b" ")) {
            return Err(Error::invalid(format!(
                "a value of the key column {} of table {} ends in a space, which counts in the source \
                 and not in the target. Give it a NO PAD collation there, such as utf8mb4_0900_bin, \
                 and start again",
                self.names[at], self.name
            )));
        }
        if let Some(&at) = self.latin1.iter().find(|&&at| str::from_utf8(bytes(at)).is_err()) {
            return Err(Error::invalid(format!(
                "a value of the key column {} of table {} is not UTF-8, and the target could take it \
                 for one that is. Make the column VARBINARY there, load the table again, and start again",
                self.names[at], self.name
            )));
        }
        for &(at, kept) in &self.digits_kept {
            let has_more_digits = |text: &[u8]| {
                let fraction = text.splitn(2, |byte| *byte == b'.').nth(1).unwrap_or_default();
                fraction.iter().skip(kept).any(|digit| *digit != b'0')
            };
            if value(at).with_text(has_more_digits) {
                return Err(Error::invalid(format!(
                    "column {} of the target's table {} keeps {kept} fraction digits, and a row has \
                     more. Alter it to match the source's, and start again",
                    self.names[at], self.name
                )));
            }
        }
        Ok(())
    }
}

impl Equality {
    fn of(column: &Column) -> Self {
        match &column.collation {
            _ if !column.has_charset() => Self::Exact,
            collation if collation.ends_with("_bin") => Self::Padded,
            _ => Self::Folded,
        }
    }
}
