//! Reads the files of one folder, in any format.

use spanfeed_codec::Message;
use spanfeed_codec::rows::{self, RowEvent};
use spanfeed_core::{Error, Result, Ts};
use spanfeed_schema::{RowId, TableSchema, Zone};
use spanfeed_sink::RowCollector;

use crate::format::csv::CsvReader;
use crate::format::{Format, ReadRow, parquet};
use crate::schema_file::SchemaFile;
use crate::settings::{FILE_BYTES_MAX, Layout};
use crate::tree::ListedData;

const PART_BYTES: u64 = 4 << 20;
/// A file ends with the row that fills it.
const PARQUET_BYTES_MAX: u64 = 2 * FILE_BYTES_MAX as u64;

pub(super) struct DataFile<'a> {
    layout: &'a Layout,
    zone: &'a Zone,
    data: &'a ListedData,
    table: TableSchema,
    has_primary_key: bool,
    /// Rows up to it are left out.
    done: Ts,
}

impl<'a> DataFile<'a> {
    pub fn new(
        layout: &'a Layout,
        zone: &'a Zone,
        schema: &SchemaFile,
        data: &'a ListedData,
        done: Ts,
    ) -> Result<Self> {
        let columns = schema.columns().filter(|columns| !columns.is_empty()).ok_or_else(|| {
            Error::invalid(format!(
                "the columns of the files in {} are unknown",
                data.storage.root()
            ))
        })?;
        let table = TableSchema {
            db: schema.schema.clone(),
            name: schema.table.clone(),
            columns,
            ..TableSchema::default()
        };
        Ok(Self { layout, zone, data, table, has_primary_key: schema.has_primary_key(), done })
    }

    pub async fn read(&self, number: u64, collector: &mut dyn RowCollector) -> Result<()> {
        let name = self.layout.file_name(number);
        let outcome = match &self.layout.format {
            Format::Csv(dialect) => {
                let reader = CsvReader { dialect, columns: &self.table.columns, zone: self.zone };
                self.read_lines(&name, collector, |input, collector| {
                    let row = reader.take_row(input).map_err(Error::invalid)?;
                    row.map(|row| self.add(row, collector)).transpose()
                })
                .await
            }
            Format::CanalJson { terminator } => {
                self.read_lines(&name, collector, |input, collector| {
                    let line = take_line(input, terminator.as_bytes());
                    line.map(|line| self.add_message(line, collector)).transpose()
                })
                .await
            }
            Format::Parquet { .. } => self.read_parquet(&name, collector).await,
        };
        outcome.map_err(|error| error.context(self.data.storage.location(&name)))
    }

    /// `take` consumes one change, or gives `None` if its input does not hold all of one.
    async fn read_lines(
        &self,
        name: &str,
        collector: &mut dyn RowCollector,
        take: impl Fn(&mut &[u8], &mut dyn RowCollector) -> Result<Option<()>>,
    ) -> Result<()> {
        let mut buffer = Vec::new();
        let mut offset = 0;
        loop {
            let part = self.data.storage.get_range(name, offset..offset + PART_BYTES).await?;
            let (part, size) = part.ok_or_else(missing)?;
            offset += part.len() as u64;
            buffer.extend_from_slice(&part);
            let mut input = &buffer[..];
            while take(&mut input, collector)?.is_some() {
                collector.budget().room().await;
            }
            buffer.drain(..buffer.len() - input.len());
            if offset >= size {
                break;
            }
        }
        if !buffer.is_empty() {
            return Err(Error::invalid("it ends in the middle of a line"));
        }
        Ok(())
    }

    async fn read_parquet(&self, name: &str, collector: &mut dyn RowCollector) -> Result<()> {
        let (content, _) =
            self.data.storage.get(name, PARQUET_BYTES_MAX).await?.ok_or_else(missing)?;
        for rows in parquet::read(content, &self.table.columns)? {
            for row in rows? {
                self.add(row, collector)?;
            }
            collector.budget().room().await;
        }
        Ok(())
    }

    fn add(&self, row: ReadRow, collector: &mut dyn RowCollector) -> Result<()> {
        if row.ts <= self.done {
            return Ok(());
        }
        // Its new values then replace the row that has their key.
        let lacks_old_values = row.is_update && row.old.view().is_empty();
        let may_lack_key = !self.has_primary_key || self.layout.output_raw_change_event;
        if lacks_old_values && may_lack_key && matches!(self.layout.format, Format::Csv(_)) {
            return Err(Error::invalid(format!(
                "an update of table {} does not say which row it is of; the feed needs \
                 output-old-value = true",
                self.table
            )));
        }
        let row_id = if self.has_primary_key { None } else { row.row_id };
        let id = row_id.map(|row| RowId { partition: self.data.partition, row });
        collector.add_row(&self.table, id, row.ts, row.old.view(), row.new.view());
        Ok(())
    }

    fn add_message(&self, line: &[u8], collector: &mut dyn RowCollector) -> Result<()> {
        let message = Message { value: Some(line), ..Message::default() };
        for event in rows::decode(&message, self.zone)? {
            let RowEvent::Row { table, id, ts, old, new } = event else {
                return Err(Error::invalid("a line holds no row"));
            };
            if ts > self.done {
                collector.add_row(&table, id, ts, old.view(), new.view());
            }
        }
        Ok(())
    }
}

fn take_line<'a>(input: &mut &'a [u8], terminator: &[u8]) -> Option<&'a [u8]> {
    let end = input.windows(terminator.len()).position(|bytes| bytes == terminator)?;
    let line = &input[..end];
    *input = &input[end + terminator.len()..];
    Some(line)
}

fn missing() -> Error {
    Error::invalid("it is missing, although a later file is there")
}
