//! Parquet files, in memory.

use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::SchemaRef;
use bytes::Bytes;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::{Compression, ZstdLevel};
use parquet::file::metadata::ParquetMetaData;
use parquet::file::properties::{WriterProperties, WriterPropertiesBuilder};
use spanfeed_core::{Error, Result};

/// A dictionary that outgrows this seldom pays for the hashing.
const DICTIONARY_BYTES_MAX: usize = 128 << 10;

pub struct ParquetWriter {
    schema: SchemaRef,
    writer: ArrowWriter<Vec<u8>>,
}

pub struct ParquetFile {
    pub content: Bytes,
    pub metadata: ParquetMetaData,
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

    /// About how large the file would be if it were finished now.
    pub fn file_bytes(&self) -> usize {
        self.writer.bytes_written() + self.writer.in_progress_size()
    }

    /// About what it holds.
    pub fn memory_bytes(&self) -> usize {
        self.writer.bytes_written() + self.writer.memory_size()
    }

    pub fn finish(mut self) -> Result<ParquetFile> {
        let metadata = self.writer.finish().map_err(cannot_write)?;
        Ok(ParquetFile { content: std::mem::take(self.writer.inner_mut()).into(), metadata })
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
