//! Taking over TiKV-CDC's feeds. Its keys are read and never written, so the way back stays open.

pub(crate) mod metadata;
mod plan;
mod settings;

pub use self::metadata::Imported;
pub use self::plan::{ImportPlan, store};
