//! What consumers of Kafka get for the scripts of `testdata/tidb/formats`.

mod decoders;
mod exact_numbers;
mod script;
mod sql_text;
