//! Stores files and DDL in the order given, and confirms the barriers between them.

use std::time::Duration;

use foldhash::HashMap;
use futures::{StreamExt, stream};
use spanfeed_codec::rows::now_ms;
use spanfeed_core::metrics::IntCounter;
use spanfeed_core::{Result, Ts};
use spanfeed_schema::{Action, DdlEvent, TableSchema};
use spanfeed_sink::{Barrier, Context};
use spanfeed_storage::Storage;
use tokio::sync::mpsc::Receiver;
use tokio::time::{Instant, sleep_until};

use crate::batch::{FileKey, PendingFile};
use crate::records;
use crate::schema_file::SchemaFile;
use crate::settings::Settings;
use crate::table_folder::{DataFolder, TableFolder};

const METADATA_INTERVAL: Duration = Duration::from_secs(2);

pub(crate) enum Job {
    /// No two have the same key.
    Files(Vec<PendingFile>),
    Ddl(Box<DdlEvent>),
    ForgetVersions,
    Barrier(Barrier),
}

pub(crate) struct Writer<'a> {
    settings: &'a Settings,
    root: &'a Storage,
    context: &'a Context,
    files_written: IntCounter,
    cursors: HashMap<FileKey, Cursor>,
    /// The newest date folder. It never goes back, even if the clock does.
    date: String,
    /// Every change of the feed up to it is stored.
    checkpoint: Ts,
    /// What `metadata` says, and when it may be written again.
    announced: Ts,
    announcement_due: Instant,
}

/// Where a table's next file goes.
struct Cursor {
    checksum: u32,
    version: Ts,
    date: String,
    number: u64,
}

impl<'a> Writer<'a> {
    pub async fn new(
        settings: &'a Settings,
        root: &'a Storage,
        context: &'a Context,
    ) -> Result<Self> {
        let announced = records::read_checkpoint(root).await?.unwrap_or_default();
        Ok(Self {
            settings,
            root,
            context,
            files_written: context.metrics.counter("files_written_total", "Files of rows stored."),
            cursors: HashMap::default(),
            date: String::new(),
            checkpoint: announced,
            announced,
            announcement_due: Instant::now(),
        })
    }

    pub async fn run(mut self, mut jobs: Receiver<Job>) -> Result<()> {
        loop {
            let job = tokio::select! {
                biased;
                () = sleep_until(self.announcement_due), if self.checkpoint > self.announced => {
                    self.announce().await?;
                    continue;
                }
                job = jobs.recv() => job,
            };
            match job {
                None => return Ok(()),
                Some(Job::Files(files)) => self.write_files(files).await?,
                Some(Job::Ddl(event)) => self.write_ddl(&event).await?,
                Some(Job::ForgetVersions) => self.cursors = HashMap::default(),
                Some(Job::Barrier(barrier)) => {
                    self.checkpoint = self.checkpoint.max(barrier.resolved);
                    if barrier.last && self.checkpoint > self.announced {
                        self.announce().await?;
                    }
                    barrier.confirm();
                }
            }
        }
    }

    async fn announce(&mut self) -> Result<()> {
        records::write_checkpoint(self.root, self.checkpoint).await?;
        self.announced = self.checkpoint;
        let interval = METADATA_INTERVAL.min(self.settings.flush_interval);
        self.announcement_due = Instant::now() + interval.max(self.root.rewrite_interval());
        Ok(())
    }

    async fn write_files(&mut self, files: Vec<PendingFile>) -> Result<()> {
        let date =
            self.settings.layout.date_separator.folder(&self.settings.zone, now(self.context));
        if date > self.date {
            self.date = date;
        }
        let mut cursors = std::mem::take(&mut self.cursors);
        let files = Vec::from_iter(files.into_iter().map(|file| (cursors.remove(&file.key), file)));
        let mut writes = stream::iter(files)
            .map(|(cursor, file)| self.write_file(file, cursor))
            .buffer_unordered(self.settings.workers);
        while let Some(written) = writes.next().await {
            let (key, cursor) = written?;
            cursors.insert(key, cursor);
        }
        drop(writes);
        self.cursors = cursors;
        Ok(())
    }

    async fn write_file(
        &self,
        file: PendingFile,
        cursor: Option<Cursor>,
    ) -> Result<(FileKey, Cursor)> {
        let began = Instant::now();
        let PendingFile { key, table, first_ts, rows, encoder, lease: _lease } = file;
        let content = encoder.finish().await?;

        let schema_file = self.describe(&table.schema)?;
        let checksum = schema_file.checksum();
        let folder = TableFolder::of(self.root, &schema_file)?;
        let cursor = cursor.filter(|cursor| cursor.checksum == checksum);
        let version = match &cursor {
            Some(cursor) => cursor.version,
            None => folder.version_for(schema_file, first_ts, self.context.start_ts).await?,
        };
        let mut storage = folder.0.folder(&version.0.to_string());
        if let Some(partition) = key.partition {
            storage = storage.folder(&partition.to_string());
        }
        if !self.date.is_empty() {
            storage = storage.folder(&self.date);
        }
        let data = DataFolder { storage, layout: &self.settings.layout };
        let number = match cursor {
            Some(cursor) if cursor.date == self.date => cursor.number,
            _ => data.next_number().await?,
        };
        let written = data.append(number, &content).await?;

        let bytes = content.iter().map(|piece| piece.len()).sum();
        self.context.metrics.sent().add(rows, bytes, began.elapsed());
        self.files_written.inc();
        Ok((key, Cursor { checksum, version, date: self.date.clone(), number: written + 1 }))
    }

    async fn write_ddl(&self, event: &DdlEvent) -> Result<()> {
        let began = Instant::now();
        let ddl = &event.ddl;
        let mut file = match &ddl.result {
            Some(table) => self.describe(table)?,
            None => SchemaFile::named(&ddl.db, &ddl.table),
        };
        file.table_version = event.ts;
        file.query.clone_from(&ddl.query);
        file.action = ddl.action;
        file.order = event.index;
        TableFolder::of(self.root, &file)?.write_ddl(file).await?;

        // A reader must apply the plain table's later rows after the exchange, so it gets a version too.
        if ddl.action == Action::EXCHANGE_PARTITION
            && let (Some(table), Some((db, name))) = (&ddl.result, &ddl.other)
        {
            let plain = TableSchema { db: db.clone(), name: name.clone(), ..table.clone() };
            let mut file = self.describe(&plain)?;
            file.table_version = event.ts;
            TableFolder::of(self.root, &file)?.write_ddl(file).await?;
        }
        self.context.metrics.sent().add(1, ddl.query.len(), began.elapsed());
        Ok(())
    }

    fn describe(&self, table: &TableSchema) -> Result<SchemaFile> {
        let shown = self.settings.shown_columns(table)?;
        Ok(SchemaFile::of(table, &shown, self.settings.shows_column_ids))
    }
}

/// On the source's clock, which all nodes share.
pub(crate) fn now(context: &Context) -> Ts {
    context.clock.as_ref().map_or_else(|| Ts::from_parts(now_ms(), 0), |clock| clock.now())
}
