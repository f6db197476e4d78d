//! Feeds of tables from TiDB into MySQL 8.4 and into TiDB. The source is the judge: a target's definitions
//! and rows must equal its own.
//!
//! With a live TiDB, scripts run on it. Without one, the simulator replays what it wrote when they were
//! recorded. `docs/testing.md` has the commands and the scripts' format.

mod bidirectional;
mod collations;
mod conditions;
mod consumed;
mod differential;
mod fault;
mod feeds;
mod folded;
mod judge;
mod load;
mod locks;
mod recording;
mod run;
mod script;
mod scripts;
mod source;
mod sync_points;
mod ticdc;
mod verify;
mod watchers;
