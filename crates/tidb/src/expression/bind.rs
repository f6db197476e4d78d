//! A condition's columns in one table, and the check that their types suit it.

use spanfeed_schema::sql::{name, same_name};
use spanfeed_schema::{Column, ColumnType, Family, TableSchema};

use super::collation::Collation;
use super::datum::Datum;
use super::functions::Function;
use super::tree::Node;

pub struct BoundColumn {
    /// Its place in a row.
    pub at: usize,
    pub column: Column,
    pub collation: Collation,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Null,
    Number,
    Text,
    Date,
    Time,
}

impl BoundColumn {
    pub fn find(table: &TableSchema, wanted: &str) -> Result<Self, String> {
        let Some(at) = table.column_named(wanted) else {
            let is_virtual = table.virtual_columns.iter().any(|(it, _)| same_name(it, wanted));
            let stored = if is_virtual { "stored " } else { "" };
            return Err(format!("the table has no {stored}column {}", name(wanted)));
        };
        let column = table.columns[at].clone();
        let collation = if column.holds_bytes() {
            Collation::Binary
        } else if table.compares_bytes {
            Collation::CodePoints { pads: false }
        } else if column.has_charset() {
            let unknown = || format!("the collation {} is not supported", column.collation);
            Collation::named(&column.collation).ok_or_else(unknown)?
        } else {
            Collation::DEFAULT
        };
        Ok(Self { at, column, collation })
    }

    fn kind(&self) -> Result<Kind, String> {
        match self.column.kind.family() {
            Family::Exact | Family::Float | Family::Bit | Family::Year => Ok(Kind::Number),
            Family::Text | Family::Label => Ok(Kind::Text),
            Family::DateTime => Ok(Kind::Date),
            Family::Time => Ok(Kind::Time),
            Family::Json | Family::Vector => Err(format!(
                "the {} column {} can only be tested with IS NULL",
                if self.column.kind == ColumnType::Json { "JSON" } else { "VECTOR" },
                name(&self.column.name)
            )),
        }
    }
}

/// Refuses what TiDB would evaluate by rules that we lack.
pub fn check(node: &Node, columns: &[BoundColumn]) -> Result<(), String> {
    kind_of(node, columns).map(drop)
}

fn kind_of(node: &Node, columns: &[BoundColumn]) -> Result<Kind, String> {
    let kinds = |nodes: &[Node]| -> Result<Vec<Kind>, String> {
        nodes.iter().map(|node| kind_of(node, columns)).collect()
    };
    match node {
        Node::Column(at) => return columns[*at].kind(),
        Node::Constant(value) => return Ok(kind_of_constant(value)),
        Node::Is(None, operand) if matches!(**operand, Node::Column(_)) => {}
        Node::Not(operand) | Node::Is(_, operand) | Node::Regexp(operand, _) => {
            check(operand, columns)?;
        }
        Node::All(operands) | Node::Any(operands) => drop(kinds(operands)?),
        Node::Arithmetic(_, operands) | Node::Like { operands, .. } => drop(kinds(&**operands)?),
        Node::Compare(_, operands) => check_comparison(&kinds(&**operands)?)?,
        Node::In(operands) => check_comparison(&kinds(operands)?)?,
        Node::Case(arms, otherwise) => {
            let mut results = vec![kind_of(otherwise, columns)?];
            for arm in arms {
                results.push(kinds(arm)?[1]);
            }
            return common_kind(&results);
        }
        Node::Call(function, arguments) => return kind_of_call(*function, &kinds(arguments)?),
    }
    Ok(Kind::Number)
}

fn kind_of_constant(value: &Datum<'_>) -> Kind {
    match value {
        Datum::Null => Kind::Null,
        Datum::Number(_) => Kind::Number,
        Datum::Text(_) => Kind::Text,
        Datum::Date(_) | Datum::DateTime(_) => Kind::Date,
        Datum::Time(_) => Kind::Time,
    }
}

fn kind_of_call(function: Function, arguments: &[Kind]) -> Result<Kind, String> {
    use Function::{Concat, Left, Lower, Right, Substring, Trim, TrimEnd, TrimStart, Upper};
    match function {
        Function::If => common_kind(&arguments[1..]),
        Function::Coalesce => common_kind(arguments),
        Function::NullIf => check_comparison(arguments).map(|()| arguments[0]),
        Concat | Lower | Upper | Left | Right | Substring | Trim | TrimStart | TrimEnd => {
            Ok(Kind::Text)
        }
        Function::Date => Ok(Kind::Date),
        _ => Ok(Kind::Number),
    }
}

/// TiDB would put the time on the day that it is.
fn check_comparison(kinds: &[Kind]) -> Result<(), String> {
    if kinds.contains(&Kind::Date) && kinds.contains(&Kind::Time) {
        return Err("a date cannot be compared with a TIME".into());
    }
    Ok(())
}

fn common_kind(results: &[Kind]) -> Result<Kind, String> {
    let mut known = results.iter().filter(|kind| **kind != Kind::Null);
    let first = *known.next().unwrap_or(&Kind::Null);
    if known.any(|kind| *kind != first) {
        return Err("the results of IF, IFNULL, COALESCE or CASE must be of one type".into());
    }
    Ok(first)
}
