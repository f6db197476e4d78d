//! The parts that `World` is made of. Nothing here knows `World`: a step that spans several parts lies above it.

pub mod call;
pub mod chaos;
pub mod clock;
pub mod data;
pub mod meters;
pub mod mvcc;
pub mod outbox;
pub mod pace;
pub mod pd;
pub mod progress;
pub mod regions;
pub mod safepoints;
pub mod seen;
pub mod stamps;
pub mod store;
pub mod stream;
pub mod subscription;
pub mod view;
pub mod writes;
