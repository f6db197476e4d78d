//! Sees to it that the rows which are in the target have the source's values after a DDL.

use spanfeed_core::{Error, Result};
use spanfeed_schema::definition::{ColumnDefinition, ConvertedRows, IndexPart};
use spanfeed_schema::sql::{self, create};
use spanfeed_schema::{Column, ColumnType, Value};

use super::alteration::Alteration;
use super::converted_rows::ConvertedRowWrites;
use super::session::Session;
use super::{columns, conversion};
use crate::statements::push_literal;
use crate::types::{holds, is_same_type};

/// Refuses a new column whose name the target's owner has used for other values.
pub(super) async fn check_new_columns(
    session: &mut Session<'_>,
    alteration: &Alteration<'_>,
) -> Result<()> {
    if alteration.is_repeat {
        return Ok(());
    }
    let table = alteration.after;
    for new in added(alteration) {
        let Some(found) = alteration.target.column(&new.column.name) else { continue };
        let Some(fill) = fill_of(alteration, new, &found.column) else { continue };
        let name = sql::name(&new.column.name);
        if session.has_row(&format!("{table} WHERE {}", differs(&found.column, &fill))).await? {
            return Err(Error::invalid(format!(
                "the target's table {table} has a column {name} already, with other values than the \
                 source's new one; drop or rename it, and start again"
            )));
        }
    }
    Ok(())
}

/// Prepares the columns whose values the DDL converts, and refuses it if the target might convert one
/// in another way that is not among the `converted_rows`. Returns whether the table has changed.
pub(super) async fn prepare_conversions(
    session: &mut Session<'_>,
    alteration: &Alteration<'_>,
    converted_rows: Option<&ConvertedRows>,
) -> Result<bool> {
    let table = alteration.after;
    let mut has_changed = false;
    let mut due = Vec::new();
    for new in table.columns.iter().filter(|it| it.generated.is_none()) {
        let Some(old) = alteration.before.column_with_id(new.id).filter(|old| *old != new) else {
            continue;
        };
        let Some(found) = alteration.target_column(new).map(|it| &it.column) else { continue };
        if is_same_type(found, &new.column) && !is_same_type(&old.column, &new.column) {
            continue;
        }
        // A wider type would come to other values, such as 1.5000 for 1.50.
        if !holds(&new.column, &old.column)
            && !holds(&old.column, found)
            && holds(found, &old.column)
        {
            let column = Column { name: found.name.clone(), ..old.column.clone() };
            let narrow = create::column(&ColumnDefinition { column, ..old.clone() }, "");
            session.run(&format!("ALTER TABLE {table} MODIFY COLUMN {narrow}")).await?;
            has_changed = true;
        }
        due.push((&found.name, &old.column, &new.column));
    }

    let is_untouched = alteration.before.columns.iter().all(|old| {
        let new =
            table.column_with_id(old.id).filter(|new| !is_same_type(&old.column, &new.column));
        alteration.target.column(&old.column.name).is_some()
            && new.is_none_or(|new| due.iter().any(|(.., it)| **it == new.column))
    });
    let converted_rows = match converted_rows {
        // Without a key they could not be found afterwards.
        Some(converted_rows) if is_untouched && session.keyless.is_some() => {
            ConvertedRowWrites::before(session, converted_rows).await?.apply(session).await?;
            None
        }
        Some(converted_rows) if is_untouched => {
            Some(ConvertedRowWrites::before(session, converted_rows).await?)
        }
        _ => None,
    };
    let carried = converted_rows.as_ref().map_or("FALSE".into(), ConvertedRowWrites::condition);
    for &(name, old, new) in &due {
        let Some(doubt) = conversion::doubt(name, old, new, alteration.dialect) else { continue };
        if session.has_row(&format!("{table} WHERE ({doubt}) AND NOT ({carried})")).await? {
            return Err(Error::invalid(format!(
                "the target may convert some values of column {} of table {table} from {} to {} in \
                 another way than the source did; load the table into the target as it was at this ts, \
                 and skip the DDL",
                sql::name(name),
                old.full_type(),
                new.full_type()
            )));
        }
    }
    // A row that is converted wrong could be lost, meet another row, or be refused.
    let keys = alteration.target.indexes.iter().filter(|index| index.is_unique());
    let keyed = Vec::from_iter(keys.flat_map(|index| &index.parts).filter_map(IndexPart::column));
    if let Some(converted_rows) = converted_rows
        && due
            .iter()
            .any(|(name, _, new)| keyed.contains(&name.as_str()) || new.kind == ColumnType::Json)
    {
        converted_rows.apply(session).await?;
    }
    Ok(has_changed)
}

/// Gives the older rows the source's value in the new columns that no default has filled.
pub(super) async fn fill_columns(
    session: &mut Session<'_>,
    alteration: &Alteration<'_>,
) -> Result<()> {
    let Alteration { after, target, .. } = *alteration;
    for new in added(alteration) {
        let is_filled = match target.column(&new.column.name) {
            None => {
                columns::takes_literal_default(&new.column)
                    || alteration.fills.get(&new.id) == Some(&None)
            }
            Some(_) => !alteration.is_repeat,
        };
        if is_filled {
            continue;
        }
        let altered = session.existing(after).await?;
        let Some(found) = altered.column(&new.column.name).map(|it| &it.column) else { continue };
        let Some(fill) = fill_of(alteration, new, found) else { continue };
        let name = sql::name(&new.column.name);
        // A column that is assigned does not take the present time.
        let clocks = altered.columns.iter().filter(|it| it.updates_to_now);
        let clocks = clocks.map(|it| sql::name(&it.column.name)).filter(|clock| *clock != name);
        let clocks = String::from_iter(clocks.map(|clock| format!(", {clock} = {clock}")));
        let update =
            format!("UPDATE {after} SET {name} = {fill}{clocks} WHERE {}", differs(found, &fill));
        session.run(&update).await?;
    }
    Ok(())
}

/// The condition that the target's column is not `value`, letter for letter.
fn differs(column: &Column, value: &str) -> String {
    let name = sql::name(&column.name);
    if column.kind.is_string() && column.has_charset() {
        return format!("NOT (CAST(CONVERT({name} USING utf8mb4) AS BINARY) <=> {value})");
    }
    format!("NOT ({name} <=> {value})")
}

/// As SQL that can be compared with the target's column.
fn fill_of(alteration: &Alteration<'_>, new: &ColumnDefinition, found: &Column) -> Option<String> {
    let Some(cell) = alteration.fills.get(&new.id)? else { return Some("NULL".into()) };
    let mut literal = String::new();
    push_literal(&mut literal, &new.column, Value::from_text(&new.column, cell.as_bytes()));
    Some(if found.kind == ColumnType::Json { format!("CAST({literal} AS JSON)") } else { literal })
}

/// The new columns that rows store.
fn added<'a>(alteration: &Alteration<'a>) -> impl Iterator<Item = &'a ColumnDefinition> + use<'a> {
    let Alteration { before, after, .. } = *alteration;
    after
        .columns
        .iter()
        .filter(|it| before.column_with_id(it.id).is_none() && it.generated.is_none())
}
