//! The memory that the parts of a DDL hold, counted without encoding them.

use crate::column::Column;
use crate::definition::{
    Change, Check, ColumnDefault, ColumnDefinition, ConvertedRows, DatabaseDefinition, Definition,
    Exchange, ForeignKey, Generated, Partition, Partitioning, SequenceDefinition, TableDefinition,
    TidbOptions, Ttl, ViewDefinition,
};
use crate::index::{Index, IndexPart};
use crate::table::{SourceDetails, TableSchema, UniqueKey};

/// About what the allocator adds to each block. Most of a definition's blocks are short names.
const BLOCK_OVERHEAD_BYTES: usize = 16;

pub(super) trait HeapBytes {
    /// What it holds beyond its own size.
    fn heap_bytes(&self) -> usize;
}

/// Each struct with those of its fields that hold memory.
macro_rules! sum_of_fields {
    ($($name:ty { $($field:ident),+ })+) => {$(
        impl HeapBytes for $name {
            fn heap_bytes(&self) -> usize {
                [$(self.$field.heap_bytes()),+].iter().sum()
            }
        }
    )+};
}

sum_of_fields! {
    Check { name, expression }
    Column { name, labels, default, collation, comment }
    ColumnDefinition { column, default, generated }
    ConvertedRows { before, rows }
    DatabaseDefinition { name, charset, collation }
    Exchange { partition, plain }
    ForeignKey { name, columns, parent_db, parent_table, parent_columns, on_delete, on_update }
    Generated { expression }
    Index { name, parts, condition, comment }
    Partition { name, less_than, values, comment }
    Partitioning { expression, columns, partitions }
    SequenceDefinition { db, name, comment }
    SourceDetails { column_ids, plain_indexes }
    TableDefinition {
        db, name, charset, collation, comment, columns, indexes, foreign_keys, checks,
        partitioning, tidb
    }
    TableSchema {
        db, name, charset, columns, unique_keys, unique_indexes, virtual_columns, details
    }
    TidbOptions { ttl }
    Ttl { column, interval, job_interval }
    ViewDefinition { db, name, columns, algorithm, security, select }
}

impl HeapBytes for Change {
    fn heap_bytes(&self) -> usize {
        let fill_bytes =
            |fill: &Option<String>| size_of::<(i64, Option<String>)>() + fill.heap_bytes();
        self.before.heap_bytes()
            + self.after.heap_bytes()
            + self.schema_before.heap_bytes()
            + self.fills.values().map(fill_bytes).sum::<usize>()
            + self.zone.heap_bytes()
            + self.converted_rows.heap_bytes()
            + self.exchange.heap_bytes()
    }
}

impl HeapBytes for Definition {
    fn heap_bytes(&self) -> usize {
        match self {
            Self::Database(database) => database.heap_bytes(),
            Self::Table(table) => table.heap_bytes(),
            Self::View(view) => view.heap_bytes(),
            Self::Sequence(sequence) => sequence.heap_bytes(),
        }
    }
}

impl HeapBytes for ColumnDefault {
    fn heap_bytes(&self) -> usize {
        match self {
            Self::Literal(text) | Self::Expression(text) | Self::Sequence(text) => {
                text.heap_bytes()
            }
            Self::Now => 0,
        }
    }
}

impl HeapBytes for IndexPart {
    fn heap_bytes(&self) -> usize {
        let (Self::Column { name: text, .. } | Self::Expression(text)) = self;
        text.heap_bytes()
    }
}

impl HeapBytes for UniqueKey {
    fn heap_bytes(&self) -> usize {
        self.name.heap_bytes() + block(self.columns.capacity() * size_of::<usize>())
    }
}

impl HeapBytes for i64 {
    fn heap_bytes(&self) -> usize {
        0
    }
}

impl HeapBytes for String {
    fn heap_bytes(&self) -> usize {
        block(self.capacity())
    }
}

impl HeapBytes for (String, String) {
    fn heap_bytes(&self) -> usize {
        self.0.heap_bytes() + self.1.heap_bytes()
    }
}

impl HeapBytes for [String; 2] {
    fn heap_bytes(&self) -> usize {
        self.iter().map(String::heap_bytes).sum()
    }
}

impl<T: HeapBytes> HeapBytes for Vec<T> {
    fn heap_bytes(&self) -> usize {
        block(self.capacity() * size_of::<T>()) + self.iter().map(T::heap_bytes).sum::<usize>()
    }
}

impl<T: HeapBytes> HeapBytes for Option<T> {
    fn heap_bytes(&self) -> usize {
        self.as_ref().map_or(0, T::heap_bytes)
    }
}

impl<T: HeapBytes> HeapBytes for Box<T> {
    fn heap_bytes(&self) -> usize {
        block(size_of::<T>()) + T::heap_bytes(self)
    }
}

fn block(bytes: usize) -> usize {
    if bytes == 0 { 0 } else { bytes + BLOCK_OVERHEAD_BYTES }
}
