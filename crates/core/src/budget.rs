//! Accounting for memory.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tokio::sync::Notify;

/// A share of `--memory`, or of `--disk`. Clones count against the same share.
///
/// Taking a lease never fails or waits, because the bytes usually exist already. Whoever brings
/// bytes in looks at [`Budget::is_full`] or waits for [`Budget::below`] first.
#[derive(Clone, Debug)]
pub struct Budget(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    limit: AtomicUsize,
    used: AtomicUsize,
    freed: Notify,
}

/// Bytes counted against a [`Budget`] until this is dropped.
#[derive(Debug)]
#[must_use = "the bytes are counted only while the lease lives"]
pub struct Lease {
    budget: Budget,
    bytes: usize,
}

impl Budget {
    pub fn new(limit_bytes: usize) -> Self {
        Self(Arc::new(Shared { limit: limit_bytes.into(), used: 0.into(), freed: Notify::new() }))
    }

    pub fn limit(&self) -> usize {
        self.0.limit.load(Ordering::SeqCst)
    }

    pub fn set_limit(&self, limit_bytes: usize) {
        self.0.limit.store(limit_bytes, Ordering::SeqCst);
        self.0.freed.notify_waiters();
    }

    pub fn used(&self) -> usize {
        self.0.used.load(Ordering::SeqCst)
    }

    pub fn is_full(&self) -> bool {
        self.used() >= self.limit()
    }

    pub fn lease(&self, bytes: usize) -> Lease {
        self.0.used.fetch_add(bytes, Ordering::SeqCst);
        Lease { budget: self.clone(), bytes }
    }

    /// Waits until fewer than `bytes` are in use.
    pub async fn below(&self, bytes: usize) {
        self.until(|| self.used() < bytes).await;
    }

    /// Waits until the budget is no longer full.
    pub async fn room(&self) {
        self.until(|| !self.is_full()).await;
    }

    async fn until(&self, holds: impl Fn() -> bool) {
        loop {
            let freed = self.0.freed.notified();
            if holds() {
                return;
            }
            freed.await;
        }
    }
}

impl Default for Budget {
    fn default() -> Self {
        Self::new(0)
    }
}

impl Lease {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn resize(&mut self, bytes: usize) {
        let shared = &self.budget.0;
        if bytes > self.bytes {
            shared.used.fetch_add(bytes - self.bytes, Ordering::SeqCst);
        } else if bytes < self.bytes {
            shared.used.fetch_sub(self.bytes - bytes, Ordering::SeqCst);
            shared.freed.notify_waiters();
        }
        self.bytes = bytes;
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.resize(0);
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn a_waiter_wakes_once_enough_is_returned() {
        let budget = Budget::new(10);
        let small = budget.lease(4);
        let mut large = budget.lease(12);
        let mut room = Box::pin(budget.room());
        assert!(room.as_mut().now_or_never().is_none());
        drop(small);
        assert!(room.as_mut().now_or_never().is_none());
        large.resize(9);
        assert!(room.now_or_never().is_some());
        assert_eq!(budget.used(), 9);
    }
}
