//! Taking over the feeds of TiKV-CDC and TiCDC. Their keys are read and never written, so the way back
//! stays open.

mod imported;
mod plan;
pub(crate) mod ticdc;
pub(crate) mod tikv_cdc;

pub use self::imported::Imported;
pub use self::plan::{ImportPlan, ImportRequest, store};
