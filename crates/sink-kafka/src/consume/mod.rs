//! Reading a topic back into a sink.

mod group;
mod keys;
mod offsets;
mod partitions;
mod rows;
mod upstream;

pub use self::keys::Consumer;
pub use self::rows::RowConsumer;
pub use self::upstream::{ConsumerOptions, Upstream};
