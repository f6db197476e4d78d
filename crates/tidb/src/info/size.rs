//! About how much memory a definition takes.

use serde_json::Value;

use super::{CheckInfo, ColumnInfo, ForeignKeyInfo, IndexInfo, PartitionDefinition, TableInfo};

/// What the allocator adds to a short string, at most.
const ALLOCATION_BYTES: usize = 32;

impl TableInfo {
    /// It counts all that can be long or many, and leaves out a few short strings.
    pub(crate) fn memory_bytes(&self) -> usize {
        let partitions = self.partition.iter().flat_map(|partition| &partition.definitions);
        size_of::<Self>()
            + texts([&self.name.0, &self.charset, &self.collate, &self.comment])
            + self.cols.iter().map(column).sum::<usize>()
            + self.index_info.iter().map(index).sum::<usize>()
            + self.fk_info.iter().map(foreign_key).sum::<usize>()
            + self.constraint_info.iter().map(check).sum::<usize>()
            + partitions.map(partition).sum::<usize>()
    }
}

fn column(column: &ColumnInfo) -> usize {
    let field = &column.field;
    let defaults = [&column.default, &column.origin_default].into_iter().filter_map(Value::as_str);
    size_of::<ColumnInfo>()
        + texts([&column.name.0, &column.comment, &column.generated_expr_string])
        + texts([&field.charset, &field.collate])
        + texts(&field.elems)
        + texts(defaults)
}

fn index(index: &IndexInfo) -> usize {
    size_of::<IndexInfo>()
        + size_of_val(&index.idx_cols[..])
        + texts([&index.idx_name.0, &index.comment, &index.partial_condition_expr_string])
}

fn foreign_key(key: &ForeignKeyInfo) -> usize {
    let names = [&key.fk_name, &key.ref_schema, &key.ref_table].into_iter();
    let names = names.chain(&key.cols).chain(&key.ref_cols);
    size_of::<ForeignKeyInfo>() + texts(names.map(|name| &name.0))
}

fn check(check: &CheckInfo) -> usize {
    size_of::<CheckInfo>() + texts([&check.constraint_name.0, &check.expr_string])
}

fn partition(partition: &PartitionDefinition) -> usize {
    size_of::<PartitionDefinition>()
        + texts([&partition.name.0, &partition.comment])
        + texts(&partition.less_than)
        + texts(partition.in_values.iter().flatten())
}

fn texts(texts: impl IntoIterator<Item = impl AsRef<str>>) -> usize {
    texts.into_iter().map(|text| text.as_ref().len() + ALLOCATION_BYTES).sum()
}
