//! The files that are being filled with rows, one for each table.

use std::sync::Arc;

use foldhash::HashMap;
use spanfeed_core::{Budget, Lease, Result, Ts};
use spanfeed_schema::{PhysicalTable, RowValues};

use crate::format::FileEncoder;
use crate::settings::Settings;

/// About what a file takes in the batch's maps, and with the writer.
const ENTRY_BYTES: usize = 512;

pub(crate) struct Batch<'a> {
    settings: &'a Settings,
    budget: Budget,
    /// `None` where a file has been taken out.
    files: Vec<Option<PendingFile>>,
    by_key: HashMap<FileKey, usize>,
    /// By physical id, which is quicker to find. Each has the schema that it was found for.
    by_table: HashMap<i64, (Arc<PhysicalTable>, usize)>,
    memory_bytes: usize,
}

/// Names a sequence of files.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct FileKey {
    db: String,
    table: String,
    /// `None` unless the partition has a folder of its own.
    pub partition: Option<i64>,
}

pub(crate) struct PendingFile {
    pub key: FileKey,
    pub table: Arc<PhysicalTable>,
    pub first_ts: Ts,
    pub rows: usize,
    pub encoder: Box<dyn FileEncoder>,
    pub lease: Lease,
}

impl<'a> Batch<'a> {
    pub fn new(settings: &'a Settings, budget: Budget) -> Self {
        Self {
            settings,
            budget,
            files: Vec::new(),
            by_key: HashMap::default(),
            by_table: HashMap::default(),
            memory_bytes: 0,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.memory_bytes == 0
    }

    pub fn memory_bytes(&self) -> usize {
        self.memory_bytes
    }

    /// Adds a row. Returns the table's earlier rows if they cannot share a file with it, because
    /// that is full or has other columns.
    #[inline]
    pub fn push(
        &mut self,
        table: &Arc<PhysicalTable>,
        row: &RowValues<'_>,
    ) -> Result<Option<PendingFile>> {
        let at = match self.by_table.get(&table.id) {
            Some((known, at)) if Arc::ptr_eq(known, table) => *at,
            _ => self.find_place(table),
        };
        let file_bytes = self.settings.file_bytes;
        let finished = self.files[at].take_if(|file| {
            let has_same_columns =
                Arc::ptr_eq(&file.table, table) || file.table.schema == table.schema;
            !has_same_columns || file.encoder.bytes() >= file_bytes
        });
        if let Some(finished) = &finished {
            self.memory_bytes -= finished.lease.bytes();
        }
        let file = match &mut self.files[at] {
            Some(file) => file,
            empty => empty.insert(PendingFile {
                key: FileKey::of(table, self.settings),
                table: table.clone(),
                first_ts: row.ts,
                rows: 0,
                encoder: self
                    .settings
                    .encoder
                    .begin_file(table, self.settings.shown_columns(&table.schema)?)?,
                lease: self.budget.lease(0),
            }),
        };
        file.encoder.push(row)?;
        file.rows += 1;
        let bytes = ENTRY_BYTES + file.encoder.memory_bytes();
        self.memory_bytes = self.memory_bytes - file.lease.bytes() + bytes;
        file.lease.resize(bytes);
        Ok(finished)
    }

    /// The batch is left empty, and keeps nothing of any table.
    pub fn take_files(&mut self) -> Vec<PendingFile> {
        let taken = std::mem::replace(self, Self::new(self.settings, self.budget.clone()));
        taken.files.into_iter().flatten().collect()
    }

    #[cold]
    fn find_place(&mut self, table: &Arc<PhysicalTable>) -> usize {
        let at = *self.by_key.entry(FileKey::of(table, self.settings)).or_insert_with(|| {
            self.files.push(None);
            self.files.len() - 1
        });
        self.by_table.insert(table.id, (table.clone(), at));
        at
    }
}

impl FileKey {
    fn of(table: &PhysicalTable, settings: &Settings) -> Self {
        let has_folder = table.schema.partitioned && settings.layout.enable_partition_separator;
        Self {
            db: table.schema.db.clone(),
            table: table.schema.name.clone(),
            partition: has_folder.then_some(table.id),
        }
    }
}
