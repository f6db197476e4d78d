//! Puts a table's columns into the source's order.

use spanfeed_schema::definition::{ColumnDefinition, IndexKind, TableDefinition};
use spanfeed_schema::sql::{self, create};

use super::alteration::Alteration;

/// `FIRST` or `AFTER` for the column at `at`, with a space before it.
pub(super) fn place(alteration: &Alteration<'_>, at: usize) -> String {
    let will_be_there = |column: &&ColumnDefinition| {
        alteration.before.column_with_id(column.id).is_none()
            || alteration.target_column(column).is_some()
    };
    match alteration.after.columns[..at].iter().rfind(will_be_there) {
        Some(previous) => format!(" AFTER {}", sql::name(&previous.column.name)),
        None => " FIRST".into(),
    }
}

/// The ids of the columns to move, so that all stand in the source's new order. The others are the
/// heaviest run that is in order already, since TiDB refuses to touch some columns at all.
pub(super) fn moved(alteration: &Alteration<'_>) -> Vec<i64> {
    let Alteration { before, after, target, .. } = *alteration;
    let old_place = |new: &ColumnDefinition| before.columns.iter().position(|it| it.id == new.id);
    if after.columns.iter().filter_map(old_place).is_sorted() {
        return Vec::new();
    }
    let kept = Vec::from_iter(after.columns.iter().filter_map(|new| {
        let place = target.place(&alteration.target_column(new)?.column.name)?;
        let weight = match before.column_with_id(new.id)? {
            old if old != new => 1,
            _ if is_depended_on(after, new) => 2 * after.columns.len(),
            _ => 2,
        };
        Some((new.id, place, weight))
    }));
    // For each column, the heaviest run that ends with it: its weight, and the column before.
    let mut runs: Vec<(usize, Option<usize>)> = Vec::new();
    for (at, &(_, place, weight)) in kept.iter().enumerate() {
        let previous = (0..at).filter(|&it| kept[it].1 < place).max_by_key(|&it| runs[it].0);
        runs.push((weight + previous.map_or(0, |it| runs[it].0), previous));
    }
    let last = (0..runs.len()).max_by_key(|&it| runs[it].0);
    let staying = Vec::from_iter(std::iter::successors(last, |&it| runs[it].1));
    (0..kept.len()).filter(|at| !staying.contains(at)).map(|at| kept[at].0).collect()
}

/// Whether it is generated, or a part of the primary key, of the partitioning or of an expression.
fn is_depended_on(table: &TableDefinition, definition: &ColumnDefinition) -> bool {
    let name = &definition.column.name;
    let quoted = sql::name(name).to_lowercase();
    let keys = table.indexes.iter().filter(|index| {
        index.kind == IndexKind::Primary || index.parts.iter().any(|part| part.column().is_none())
    });
    let mut texts = (keys.map(create::index))
        .chain(table.partitioning.iter().map(create::partitioning))
        .chain(table.columns.iter().filter_map(|it| Some(it.generated.clone()?.expression)));
    definition.generated.is_some()
        || table.foreign_keys.iter().any(|key| key.columns.contains(name))
        || texts.any(|text| text.to_lowercase().contains(&quoted))
}
