//! What a TiKV store does: the requests that it serves, and its life and death.

mod checks;
mod failure;
mod grpc;
mod lifecycle;
mod read;
mod refusal;
mod server;
mod txn_grpc;
mod txn_read;
mod txn_write;
mod write;

pub use self::grpc::router;
