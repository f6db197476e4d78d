//! The contract between a feed and its sink.
//!
//! Internal to spanfeed: this crate's interface may change in any release.
//!
//! ```text
//! Options ─▶ Connector ─ connect ─▶ Destination ─ open ─▶ Sink ◀─ Inbox
//!            one for each kind      a target that         writes one span
//!            of sink                has been reached
//! ```
//!
//! No method of these traits has a default body, and [`Properties`] has no `Default`: a new sink must
//! answer each question. `spanfeed-sink-blackhole` is the worked example.

mod barrier;
pub mod check;
mod connector;
mod connectors;
mod destination;
mod direct;
mod holding;
mod options;
mod properties;
mod stage;
mod stall;
mod standalone;
mod store;
mod stored_table;
mod topic;
mod writer;

pub use barrier::{Barrier, CopyPeriod, Receipt};
pub use connector::{Connector, Credential, Guarantees};
pub use connectors::{Connectors, validate};
pub use destination::{Destination, Schemas, SourceCluster};
pub use direct::DirectWriter;
pub use holding::{HeldTable, Holding, Holds};
pub use options::Options;
pub use properties::{Properties, TargetKind, sorted_hosts};
pub use stage::with_stage;
pub use stall::{Stall, Traffic, TrafficMeter};
pub use store::{CopyTarget, KeyStore, SnapshotPair, Store, TableStore};
pub use stored_table::{RowChoice, RowRange, RowRepair, StoredTable, TableFit};
pub use topic::{
    ConsumerOptions, KeyConsumer, RowCollector, RowConsumer, TlsFiles, Topic, TopicReader,
};
pub use writer::{Capabilities, Context, Delivery, Inbox, Input, Outbox, Sink, Writer, channel};
