//! SQL conditions on a row's values, with TiDB's rules for NULL, types and collations.

mod bind;
mod collation;
mod datum;
mod evaluate;
mod functions;
mod like;
mod number;
mod parse;
#[cfg(test)]
mod tests;
mod tree;

use spanfeed_schema::{TableSchema, Value, Zone};

use self::bind::BoundColumn;
use self::evaluate::Scope;
use self::tree::Node;

/// It is checked as far as can be done without a table.
#[derive(Debug)]
pub(crate) struct Condition {
    pub text: String,
    root: Node,
    /// [`Node::Column`] indexes these.
    column_names: Vec<String>,
}

/// Where the columns of a condition are in one table.
pub(crate) struct Binding(Vec<BoundColumn>);

impl Condition {
    pub fn parse(text: &str) -> Result<Self, String> {
        let (root, column_names) = parse::parse(text)?;
        Ok(Self { text: text.trim().into(), root, column_names })
    }

    pub fn bind(&self, table: &TableSchema) -> Result<Binding, String> {
        let columns = self.column_names.iter().map(|name| BoundColumn::find(table, name));
        let columns = columns.collect::<Result<Vec<_>, _>>()?;
        bind::check(&self.root, &columns)?;
        Ok(Binding(columns))
    }

    /// As in `WHERE`, a condition that is NULL does not hold. TIMESTAMP values are read in `zone`.
    pub fn holds(&self, binding: &Binding, row: &[Value<'_>], zone: &Zone) -> bool {
        Scope { columns: &binding.0, row, zone }.truth(&self.root) == Some(true)
    }
}
