//! Parquet files, in memory.

use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::SchemaRef;
use bytes::Bytes;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::{Compression, ZstdLevel};
use parquet::file::properties::{WriterProperties, WriterPropertiesBuilder};
use spanfeed_core::{Error, Result};

/// A dictionary that outgrows this seldom pays for the hashing.
const DICTIONARY_BYTES_MAX: usize = 128 << 10;

pub struct ParquetWriter {
    schema: SchemaRef,
    writer: ArrowWriter<Vec<u8>>,
}

/// Zstandard at its fastest level, which every common reader knows.
pub fn writer_properties() -> WriterPropertiesBuilder {
    WriterProperties::builder()
        .set_compression(Compression::ZSTD(ZstdLevel::default()))
        .set_dictionary_page_size_limit(DICTIONARY_BYTES_MAX)
}

impl ParquetWriter {
    pub fn new(schema: SchemaRef, properties: WriterProperties) -> Result<Self> {
        // Parquet's own types say all that there is to say of these columns.
        let options =
            ArrowWriterOptions::new().with_properties(properties).with_skip_arrow_metadata(true);
        let writer = ArrowWriter::try_new_with_options(Vec::new(), schema.clone(), options);
        Ok(Self { schema, writer: writer.map_err(cannot_write)? })
    }

    /// `arrays` has one array for each field of the schema.
    pub fn write(&mut self, arrays: Vec<ArrayRef>) -> Result<()> {
        let batch = RecordBatch::try_new(self.schema.clone(), arrays).map_err(cannot_write)?;
        self.writer.write(&batch).map_err(cannot_write)
    }

    pub fn finish(self) -> Result<Bytes> {
        Ok(self.writer.into_inner().map_err(cannot_write)?.into())
    }
}

/// All rows of a file, a batch at a time.
pub fn read_parquet(content: Bytes) -> Result<impl Iterator<Item = Result<RecordBatch>>> {
    let reader = ParquetRecordBatchReaderBuilder::try_new(content).and_then(|it| it.build());
    Ok(reader.map_err(cannot_read)?.map(|batch| batch.map_err(cannot_read)))
}

fn cannot_write(error: impl std::fmt::Display) -> Error {
    Error::invalid(format!("cannot write Parquet: {error}"))
}

fn cannot_read(error: impl std::fmt::Display) -> Error {
    Error::invalid(format!("cannot read Parquet: {error}"))
}
