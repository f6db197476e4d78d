//! What the handlers of one store share.

use axum::routing::MethodRouter;
use prost::Message;
use tonic::Status;

use crate::rpc;
use crate::world::Shared;

#[derive(Clone)]
pub struct Server {
    pub world: Shared,
    pub store: u64,
}

impl Server {
    pub fn method<Q, A, F>(&self, handle: fn(Self, Q) -> F) -> MethodRouter
    where
        Q: Message + Default + 'static,
        A: Message + 'static,
        F: Future<Output = Result<A, Status>> + Send + 'static,
    {
        let server = self.clone();
        rpc::unary(move |request| handle(server.clone(), request))
    }
}
