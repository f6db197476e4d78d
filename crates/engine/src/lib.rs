//! Runs one span of one feed, from source to sink. It knows nothing of etcd, HTTP or files.
//!
//! Internal to spanfeed: this crate's interface may change in any release.
//!
//! ```text
//! source ─▶ eager window │ sorter ─▶ [decode stage] ─▶ [redo log] ─▶ [DDL barrier] ─▶ sink
//! ```
//!
//! A [`Pipeline`] is a series of *passes* into one sink. A pass subscribes from the checkpoint, and
//! usually lasts for as long as the feed. Whatever calls for reading changes again ends it and
//! starts another, so there is one way to recover and it is the one that a restart uses.
//!
//! Start reading at `pipeline.rs`. `pass.rs` builds the stages up to the decode stage, once for each
//! pass, and `output.rs` builds the rest, once for the pipeline.

mod backlog;
mod checkpointer;
mod config;
mod context;
mod copy;
mod copy_plan;
mod delivered;
mod diagnostics;
mod fence;
mod hold;
mod lag_cause;
mod memory;
mod output;
mod pass;
mod pass_loop;
mod pass_planner;
mod pending_barriers;
mod pipeline;
mod progress;
mod raw_scans;
mod snapshot_pages;
mod stage_task;
mod state;
mod status;
mod table_stats;
mod tables;
mod verification;
mod watchdog;

pub use config::{ClusterContext, PipelineConfig, TableConfig};
pub use copy_plan::{CopyPlan, CopyRequest, RequestedTables, Uncopied};
pub use fence::within_fence;
pub use hold::{Hold, check_safe_point, overtaken};
pub use lag_cause::{LagCause, Site};
pub use memory::Memory;
pub use output::{Output, RedoLog};
pub use pass_loop::Ending;
pub use pipeline::Pipeline;
pub use progress::PeerProgress;
pub use spanfeed_order::Spill;
pub use spanfeed_source::Sharing;
pub use state::{Checkpoints, State};
pub use status::{BlockingLock, Load, Snapshot, Status};
pub use table_stats::TableStats;
pub use tables::{ddl_under_way, load_catalog, skip_ddl};
pub use verification::{Findings, Round, RoundPosition, Verification, VerifyRecord};
