//! `csv`: a line for each row, with its operation, its table and its database before its columns.

mod dialect;
mod read;
#[cfg(test)]
mod tests;
mod write;

pub(crate) use dialect::Dialect;
pub(crate) use read::CsvReader;
pub(crate) use write::CsvEncoder;
