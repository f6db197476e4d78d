//! The change feed: streams, their subscriptions, and live rows.

mod endings;
mod grpc;
mod live;
mod register;
mod resolved;
mod scan;

pub use self::endings::region_not_found;
pub use self::grpc::routes;
