//! Reading a topic back into a sink.

mod group;
mod keys;
mod offsets;
mod partitions;
mod reader;
mod rows;
mod schema_search;
mod upstream;

pub use self::reader::KafkaReader;
