//! One table's folder: its schema files, and where its next file of rows goes.

use bytes::Bytes;
use spanfeed_core::{Error, Result, Ts};
use spanfeed_schema::Action;
use spanfeed_storage::Storage;

use crate::names::{self, INDEX, META, SchemaName};
use crate::records;
use crate::schema_file::SchemaFile;
use crate::settings::Layout;

const INDEX_BYTES_MAX: u64 = 1024;

/// A table's folder, or a database's.
pub(crate) struct TableFolder(pub Storage);

/// A folder of numbered files.
pub(crate) struct DataFolder<'a> {
    pub storage: Storage,
    pub layout: &'a Layout,
}

impl TableFolder {
    pub fn of(root: &Storage, file: &SchemaFile) -> Result<Self> {
        names::folder_of(root, &file.schema, &file.table).map(Self)
    }

    pub fn meta(&self) -> Storage {
        self.0.folder(META)
    }

    /// In the order of their versions.
    pub async fn schema_names(&self) -> Result<Vec<SchemaName>> {
        let listing = self.meta().list().await?;
        let mut names =
            Vec::from_iter(listing.objects.iter().filter_map(|it| SchemaName::parse(it)));
        names.sort();
        Ok(names)
    }

    /// Stores a DDL's file, unless an earlier run has.
    pub async fn write_ddl(&self, mut file: SchemaFile) -> Result<()> {
        let names = self.schema_names().await?;
        let version = file.table_version;
        let mut suffix = 0;
        for &name in names.iter().filter(|name| name.version == version) {
            let stored = SchemaFile::read(&self.meta(), name).await?;
            if stored.order == file.order && stored.query.is_empty() == file.query.is_empty() {
                return Ok(());
            }
            // TiCDC's names have room for one statement of each ts.
            suffix = file.order.max(1);
        }
        // TiCDC describes a table in the file that drops it, too.
        if file.action == Action::DROP_TABLE
            && let Some(&last) = names.iter().rfind(|name| name.version <= version)
        {
            file.take_columns(SchemaFile::read(&self.meta(), last).await?);
        }
        self.create(&file, suffix).await
    }

    /// The version for rows from `first_ts` on, whose columns `file` has. That of the last DDL before
    /// them serves if it has the same. Otherwise a version begins that has no DDL.
    pub async fn version_for(
        &self,
        mut file: SchemaFile,
        first_ts: Ts,
        start_ts: Ts,
    ) -> Result<Ts> {
        let names = self.schema_names().await?;
        let checksum = file.checksum();
        let previous = first_ts.previous();
        let last = names.iter().rfind(|name| name.suffix == 0 && name.version <= previous);
        file.table_version = match last {
            Some(last) if last.checksum == checksum => return Ok(last.version),
            Some(last) if last.version == previous => first_ts,
            None if start_ts != Ts::ZERO => start_ts.min(previous),
            _ => previous,
        };
        self.create(&file, 0).await?;
        Ok(file.table_version)
    }

    async fn create(&self, file: &SchemaFile, suffix: u32) -> Result<()> {
        let name = SchemaName { version: file.table_version, suffix, checksum: file.checksum() };
        let name = name.to_string();
        if self.meta().create(&name, &[file.encode()]).await? {
            return Ok(());
        }
        Err(Error::invalid(format!(
            "{} is there already, with another content; stop whatever else writes to this folder",
            self.meta().location(&name)
        )))
    }
}

impl DataFolder<'_> {
    /// The first number that no file has.
    pub async fn next_number(&self) -> Result<u64> {
        let mut number = 1;
        if let Some((index, _)) = self.storage.get(INDEX, INDEX_BYTES_MAX).await? {
            let named = self.layout.file_number(String::from_utf8_lossy(&index).trim_end());
            number = named.ok_or_else(|| records::damaged(&self.storage, INDEX))?;
        }
        // A crash leaves our index behind the files, and TiCDC's ahead of them.
        while self.has_file(number).await? {
            number += 1;
        }
        Ok(number)
    }

    /// Stores a file under the first free number from `number` on, and returns that.
    pub async fn append(&self, mut number: u64, content: &[Bytes]) -> Result<u64> {
        // A write of a node that has lost its lease may land late.
        while !self.storage.create(&self.layout.file_name(number), content).await? {
            number += 1;
        }
        let index = format!("{}\n", self.layout.file_name(number));
        self.storage.put(INDEX, vec![index.into()]).await?;
        Ok(number)
    }

    async fn has_file(&self, number: u64) -> Result<bool> {
        Ok(self.storage.get_range(&self.layout.file_name(number), 0..1).await?.is_some())
    }
}
