//! librdkafka's blocking calls, made from async code.

use std::ops::Deref;
use std::sync::Arc;

/// A client for blocking calls. It closes on a thread of its own, because closing blocks too.
pub struct Shared<T: Send + Sync + 'static>(Option<Arc<T>>);

/// Each call must be short, because a runtime that is shutting down waits for it.
pub async fn blocking<T: Send + 'static>(call: impl FnOnce() -> T + Send + 'static) -> T {
    spanfeed_core::task::joined(tokio::task::spawn_blocking(call)).await
}

impl<T: Send + Sync + 'static> Shared<T> {
    pub fn new(client: T) -> Self {
        Self(Some(Arc::new(client)))
    }

    pub async fn call<R: Send + 'static>(&self, call: impl FnOnce(&T) -> R + Send + 'static) -> R {
        let client = self.0.clone().expect("it is there until dropped");
        blocking(move || call(&client)).await
    }
}

impl<T: Send + Sync + 'static> Deref for Shared<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_ref().expect("it is there until dropped")
    }
}

impl<T: Send + Sync + 'static> Drop for Shared<T> {
    fn drop(&mut self) {
        let client = self.0.take();
        std::thread::spawn(move || drop(client));
    }
}
