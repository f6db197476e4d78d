//! Finding a feed's files again, among whatever else the folder holds.

use futures::{StreamExt, TryStreamExt, stream};
use spanfeed_core::{Result, Ts};
use spanfeed_storage::Storage;

use crate::names::{self, META, METADATA, SchemaName};
use crate::settings::{DateSeparator, Layout, WORKERS};
use crate::table_folder::TableFolder;

/// A table's or a database's folder, and its schema files in order.
pub(crate) struct ListedTable {
    pub folder: TableFolder,
    pub schema_names: Vec<SchemaName>,
}

/// A folder that may hold numbered files.
pub(crate) struct ListedData {
    pub storage: Storage,
    /// 0 for a table without partitions.
    pub partition: i64,
    /// Empty if the layout has no dates.
    pub date: String,
}

/// All that have a schema file.
pub(crate) async fn list_tables(root: &Storage) -> Result<Vec<ListedTable>> {
    let mut folders = Vec::new();
    for db in subfolders(root, root.list().await?.folders) {
        let listing = db.list().await?;
        // Another feed may have been given a folder inside this one.
        if listing.objects.iter().any(|name| name == METADATA) {
            continue;
        }
        folders.extend(subfolders(&db, listing.folders));
        folders.push(db);
    }
    let listed = stream::iter(folders).map(list_schemas).buffered(WORKERS);
    let mut tables: Vec<ListedTable> = listed.try_collect().await?;
    tables.retain(|table| !table.schema_names.is_empty());
    Ok(tables)
}

/// The folders of one version of a table.
pub(crate) async fn list_data(
    table: &TableFolder,
    version: Ts,
    layout: &Layout,
) -> Result<Vec<ListedData>> {
    let mut found = Vec::new();
    let mut waiting = vec![(table.0.folder(&version.0.to_string()), 0)];
    while let Some((storage, partition)) = waiting.pop() {
        for name in storage.list().await?.folders {
            let inner = storage.folder(&name);
            if is_date(&name, layout.date_separator, &inner).await? {
                found.push(ListedData { storage: inner, partition, date: name });
            } else if let (0, Some(id @ 1..)) = (partition, names::number(&name)) {
                waiting.push((inner, id.cast_signed()));
            }
        }
        if layout.date_separator == DateSeparator::None {
            found.push(ListedData { storage, partition, date: String::new() });
        }
    }
    found.sort_by(|one, other| one.date.cmp(&other.date));
    Ok(found)
}

async fn is_date(name: &str, separator: DateSeparator, folder: &Storage) -> Result<bool> {
    Ok(match separator {
        DateSeparator::None => false,
        DateSeparator::Day => names::is_day(name),
        DateSeparator::Month => names::is_day(&format!("{name}-01")),
        // A partition's id can look like a year, but its folder holds years and no files.
        DateSeparator::Year => {
            names::is_day(&format!("{name}-01-01"))
                && folder.list().await?.folders.iter().all(|inner| inner == META)
        }
    })
}

async fn list_schemas(storage: Storage) -> Result<ListedTable> {
    let folder = TableFolder(storage);
    Ok(ListedTable { schema_names: folder.schema_names().await?, folder })
}

/// A name that no path can have is none of ours.
fn subfolders(parent: &Storage, names: Vec<String>) -> impl Iterator<Item = Storage> {
    names.into_iter().filter_map(|name| parent.listed_folder(&name).ok())
}
