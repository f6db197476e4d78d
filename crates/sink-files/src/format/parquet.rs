//! `parquet`: the table's columns, and after them each change's operation and commit ts.
//!
//! Rows wait in their compact form, and become columns only when their file is finished. So a table
//! that has few rows costs little memory.

use std::sync::Arc;

use arrow_schema::Schema;
use bytes::Bytes;
use futures::FutureExt;
use futures::future::BoxFuture;
use spanfeed_arrow::{
    ColumnsBuilder, ParquetWriter, Types, read_images, read_parquet, writer_properties,
};
use spanfeed_core::task::joined;
use spanfeed_core::{Error, Result, Ts};
use spanfeed_schema::{
    Column, ColumnType, Family, Image, PhysicalTable, RowOp, RowValues, TableSchema, Value,
};
use spanfeed_tidb::keys;
use tokio::sync::Semaphore;

use super::chunks::CHUNK_BYTES;
use super::{FileEncoder, ReadRow};

const OP: &str = "_cdc_op";
const COMMIT_TS: &str = "_cdc_commit_ts";
/// Only a table without a key has it.
const ROW_ID: &str = "_cdc_row_id";
/// Each takes a thread, and memory that no budget counts.
const FINISHING_MAX: usize = 2;
/// This bounds what the library holds of a file.
const ROW_GROUP_BYTES: usize = 32 << 20;

pub(crate) struct ParquetEncoder {
    types: Types,
    finishing: Arc<Semaphore>,
}

pub(super) struct ParquetFile {
    types: Types,
    finishing: Arc<Semaphore>,
    table: Arc<PhysicalTable>,
    shown: Vec<usize>,
    has_row_id: bool,
    /// Each holds the cells of whole rows, one row after another.
    full: Vec<Image>,
    full_bytes: usize,
    last: Image,
}

impl ParquetEncoder {
    pub fn new(types: Types) -> Self {
        Self { types, finishing: Arc::new(Semaphore::new(FINISHING_MAX)) }
    }

    pub(super) fn begin_file(&self, table: Arc<PhysicalTable>, shown: Vec<usize>) -> ParquetFile {
        ParquetFile {
            types: self.types,
            finishing: self.finishing.clone(),
            has_row_id: !table.schema.has_key(),
            table,
            shown,
            full: Vec::new(),
            full_bytes: 0,
            last: Image::default(),
        }
    }
}

impl ParquetFile {
    #[inline]
    fn push_image(&mut self, op: &[u8], row: &RowValues<'_>, image: &[Value<'_>]) {
        for &at in &self.shown {
            self.last.push(image[at]);
        }
        self.last.push(Value::Bytes(op));
        self.last.push(Value::UInt(row.ts.0));
        if self.has_row_id {
            self.last.push(keys::row_id(row.key).map_or(Value::Null, Value::Int));
        }
    }

    fn encode(self) -> Result<Bytes> {
        let schema = &self.table.schema;
        let shown = self.shown.iter().map(|&at| schema.columns[at].clone());
        let columns = Vec::from_iter(shown.chain(own_columns(self.has_row_id)));
        let fields = Vec::from_iter(columns.iter().map(|column| self.types.field(column)));
        let properties = writer_properties().set_max_row_group_bytes(Some(ROW_GROUP_BYTES));
        let mut writer = ParquetWriter::new(Arc::new(Schema::new(fields)), properties.build())?;
        let mut builder = ColumnsBuilder::new(&columns, self.types);
        for chunk in self.full.into_iter().chain([self.last]) {
            let mut cells = chunk.view().values().peekable();
            while cells.peek().is_some() {
                let row = cells.by_ref().take(columns.len());
                builder.push(row).map_err(|error| error.context(format_args!("table {schema}")))?;
            }
            writer.write(builder.finish())?;
        }
        writer.finish()
    }
}

impl FileEncoder for ParquetFile {
    fn push(&mut self, row: &RowValues<'_>) -> Result<()> {
        match row.op() {
            RowOp::Insert => self.push_image(b"I", row, &row.new),
            RowOp::Delete => self.push_image(b"D", row, &row.old),
            // Without a key, only its old values say which row has changed.
            RowOp::Update if self.has_row_id => {
                self.push_image(b"D", row, &row.old);
                self.push_image(b"I", row, &row.new);
            }
            RowOp::Update => self.push_image(b"U", row, &row.new),
        }
        let bytes = self.last.view().as_bytes().len();
        if bytes >= CHUNK_BYTES {
            // A clone has no spare capacity.
            self.full.push(self.last.clone());
            self.full_bytes += bytes;
            self.last = Image::from_bytes(Vec::with_capacity(CHUNK_BYTES.next_power_of_two()));
        }
        Ok(())
    }

    fn bytes(&self) -> usize {
        self.full_bytes + self.last.view().as_bytes().len()
    }

    fn memory_bytes(&self) -> usize {
        let last_bytes = self.last.view().as_bytes().len().next_power_of_two();
        self.full_bytes + last_bytes + size_of_val(&self.shown[..])
    }

    fn finish(self: Box<Self>) -> BoxFuture<'static, Result<Vec<Bytes>>> {
        async move {
            let _turn = self.finishing.clone().acquire_owned().await;
            Ok(vec![joined(tokio::task::spawn_blocking(move || self.encode())).await?])
        }
        .boxed()
    }
}

pub(super) fn check_names(table: &TableSchema, shown: &[usize]) -> Result<()> {
    let is_own =
        |name: &&String| [OP, COMMIT_TS, ROW_ID].iter().any(|it| it.eq_ignore_ascii_case(name));
    match shown.iter().map(|&at| &table.columns[at].name).find(is_own) {
        None => Ok(()),
        Some(name) => Err(Error::invalid(format!(
            "table {table} has a column {name}, and parquet needs that name; rename it, or leave it \
             out with sink.column-selectors"
        ))),
    }
}

/// The changes in a file of a table with these columns, a batch at a time.
pub(crate) fn read(
    content: Bytes,
    columns: &[Column],
) -> Result<impl Iterator<Item = Result<Vec<ReadRow>>>> {
    // A schema file lists no labels, so they stay text.
    let as_stored = |column: &Column| match column.kind.family() {
        Family::Label => Column { kind: ColumnType::Varchar, ..column.clone() },
        _ => column.clone(),
    };
    let columns = Vec::from_iter(columns.iter().map(as_stored));
    Ok(read_parquet(content)?.map(move |batch| {
        let batch = batch?;
        let (cells, own_cells) = batch.columns().split_at(columns.len().min(batch.num_columns()));
        let own = read_images(&own_columns(batch.column_by_name(ROW_ID).is_some()), own_cells)?;
        read_images(&columns, cells)?.into_iter().zip(own).map(read_row).collect()
    }))
}

fn read_row((image, own): (Image, Image)) -> Result<ReadRow> {
    let mut own = own.view().values();
    let op = own.next().and_then(Value::as_bytes);
    let ts = own.next().and_then(Value::as_u64).map(Ts);
    let ts = ts.ok_or_else(|| Error::invalid(format!("a row has no {COMMIT_TS}")))?;
    let row_id = match own.next() {
        Some(Value::Int(id)) => Some(id),
        _ => None,
    };
    let row = ReadRow { ts, row_id, is_update: op == Some(b"U"), ..ReadRow::default() };
    match op {
        Some(b"D") => Ok(ReadRow { old: image, ..row }),
        Some(b"I" | b"U") => Ok(ReadRow { new: image, ..row }),
        _ => Err(Error::invalid(format!("a row's {OP} is none of I, U and D"))),
    }
}

fn own_columns(has_row_id: bool) -> Vec<Column> {
    let column = |name: &str, kind| Column { name: name.into(), kind, ..Column::default() };
    let mut columns = vec![column(OP, ColumnType::Varchar), column(COMMIT_TS, ColumnType::BigInt)];
    if has_row_id {
        columns.push(column(ROW_ID, ColumnType::BigInt));
    }
    columns
}
