//! How a table's rows fit the target's own table, whose keys are the ones that can conflict.

use std::collections::BTreeMap;

use mysql_async::Conn;
use mysql_async::prelude::Queryable;
use spanfeed_core::{Error, Result};
use spanfeed_table::{Flags, Table, sql};

use crate::Server;

const COLUMNS: &str = "SELECT column_name, data_type, COALESCE(collation_name, ''), is_nullable = 'YES', \
    COALESCE(generation_expression, '') <> '' FROM information_schema.columns WHERE table_schema = ? AND table_name = ?";
const KEYS: &str = "SELECT index_name, COALESCE(column_name, ''), sub_part IS NOT NULL \
    FROM information_schema.statistics WHERE table_schema = ? AND table_name = ? AND non_unique = 0";

pub(crate) struct Shape {
    pub table: Table,
    /// The qualified name, and each column's, as SQL.
    pub name: String,
    pub names: Vec<String>,
    /// The columns that may be assigned.
    pub written: Vec<usize>,
    /// Those of the target's own JSON type, which equals no string.
    pub json: Vec<usize>,
    /// The columns of a unique key that no NULL can be in. Empty if there is none.
    pub identity: Vec<usize>,
    /// Of each unique key, the columns that can tell two rows apart.
    pub keys: Vec<Vec<(usize, Equality)>>,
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

struct Found {
    equality: Equality,
    is_json: bool,
    is_nullable: bool,
    is_generated: bool,
}

impl Shape {
    pub async fn read(server: &Server, connection: &mut Conn, table: &Table) -> Result<Self> {
        let ask = async {
            let columns: Vec<(String, String, String, bool, bool)> =
                connection.exec(COLUMNS, (&table.db, &table.name)).await?;
            let keys: Vec<(String, String, bool)> =
                connection.exec(KEYS, (&table.db, &table.name)).await?;
            Ok((columns, keys))
        };
        let (columns, key_parts) = server.within(server.call_timeout, ask).await?;
        if columns.is_empty() {
            return Err(Error::invalid(format!(
                "MySQL at {} has no table {table}, or hides it from this user; create it, or start a new feed with --copy",
                server.address
            )));
        }
        let found = |(name, kind, collation, is_nullable, is_generated): (
            String,
            String,
            String,
            bool,
            bool,
        )| {
            let equality = match &*collation {
                "" => Equality::Exact,
                collation if collation.ends_with("_bin") => Equality::Padded,
                _ => Equality::Folded,
            };
            Some((
                table.column_named(&name)?,
                Found { equality, is_json: kind == "json", is_nullable, is_generated },
            ))
        };
        let found: BTreeMap<_, _> = columns.into_iter().filter_map(found).collect();
        let mut keys = BTreeMap::<_, Vec<_>>::new();
        for (index, column, is_prefix) in key_parts {
            let at = table.column_named(&column).filter(|at| found.contains_key(at));
            keys.entry((index != "PRIMARY", index)).or_default().push((at, is_prefix));
        }
        let firm = |parts: &Vec<(Option<usize>, bool)>| {
            parts.iter().map(|(at, _)| at.filter(|at| !found[at].is_nullable)).collect()
        };
        let telling = |parts: &Vec<(Option<usize>, bool)>| {
            parts
                .iter()
                .filter_map(|&(at, is_prefix)| at.filter(|_| !is_prefix))
                .map(|at| (at, found[&at].equality))
                .collect()
        };
        let is_written = |at: &usize| {
            found.get(at).map_or(!table.columns[*at].has(Flags::GENERATED), |it| !it.is_generated)
        };
        let shape = Self {
            name: table.to_string(),
            names: table.columns.iter().map(|column| sql::name(&column.name)).collect(),
            written: (0..table.columns.len()).filter(is_written).collect(),
            json: found.iter().filter(|(_, it)| it.is_json).map(|(at, _)| *at).collect(),
            identity: keys.values().find_map(firm).unwrap_or_default(),
            keys: keys.values().map(telling).collect(),
            table: table.clone(),
        };
        shape.warn_of_merging();
        Ok(shape)
    }

    fn warn_of_merging(&self) {
        let merges = |(at, equality): &&(usize, Equality)| {
            *equality == Equality::Folded && self.table.columns[*at].collation.ends_with("_bin")
        };
        if let Some((at, _)) = self.keys.iter().flatten().find(merges) {
            tracing::warn!(
                "the key column {} of table {} ignores case in the target and not in the source, so rows can replace one another",
                self.names[*at],
                self.name
            );
        }
    }
}
