//! What a feed of TiDB's tables adds to one of transactional keys.
//!
//! ```text
//! job tables ─▶ DDL puller ─▶ DDL schedule ─ wanted keys ─▶ source ─▶ sorter
//!                                  │                                    │
//!                                  └──────── schema changes ─────▶ decode stage
//!                                                                       │
//!                                  sink ◀─ DDL barrier ◀─ [redo log] ◀──┘
//! ```
//!
//! Every span follows all DDL by itself. The one with the feed's first key is the *leader*: it alone
//! sends DDL. A checkpoint at a DDL's ts means that the DDL is in the sink.
//!
//! `ddl_schedule` and `ddl_barrier` decide, and do no I/O. `table_pass` and `ddl_gate` drive them.
//!
//! A table that joins a running feed is copied within the same stream. `copy_schedule` decides which of
//! its rows go at which ts, `copy_driver` drives that, and the decode stage reads them.

mod copy_driver;
mod copy_pacer;
mod copy_ranges;
mod copy_schedule;
mod ddl_barrier;
mod ddl_gate;
mod ddl_puller;
mod ddl_schedule;
mod decode_stage;
mod queued_schema_change;
mod schema;
mod skip_ddl;
mod suspended_tables;
mod table_copy;
mod table_pass;

pub(crate) use self::ddl_gate::DdlGate;
pub(crate) use self::ddl_schedule::{NextBarrier, is_leader};
pub(crate) use self::schema::Schema;
pub use self::schema::{ddl_under_way, load_catalog};
pub use self::skip_ddl::skip_ddl;
pub(crate) use self::suspended_tables::suspend_tables;
pub(crate) use self::table_copy::TableCopy;
pub(crate) use self::table_pass::TablePass;
