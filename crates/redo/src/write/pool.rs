//! Buffers of one size, used again and again, and counted while they exist.

use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use spanfeed_core::{Budget, Lease};

/// Enough for a block however badly it compresses.
pub(super) const PAGE_BYTES: usize = 68 << 10;

pub(super) struct Pool {
    pub budget: Budget,
    idle: Mutex<Vec<(Vec<u8>, Lease)>>,
}

/// It goes back to its pool when dropped, unless a large change has made it grow.
pub(super) struct Page {
    pub bytes: Vec<u8>,
    lease: Option<Lease>,
    pool: Arc<Pool>,
}

impl Pool {
    pub fn new(budget: Budget) -> Arc<Self> {
        Arc::new(Self { budget, idle: Mutex::default() })
    }

    pub fn take(self: &Arc<Self>) -> Page {
        let fresh = || (Vec::with_capacity(PAGE_BYTES), self.budget.lease(PAGE_BYTES));
        let (bytes, lease) = self.idle.lock().pop().unwrap_or_else(fresh);
        Page { bytes, lease: Some(lease), pool: self.clone() }
    }
}

impl Page {
    /// To be called once it is filled.
    pub fn count(&mut self) {
        self.lease.iter_mut().for_each(|lease| lease.resize(self.bytes.capacity()));
    }

    pub fn share(self) -> Bytes {
        Bytes::from_owner(self)
    }
}

impl AsRef<[u8]> for Page {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for Page {
    fn drop(&mut self) {
        let mut idle = self.pool.idle.lock();
        let idle_max = self.pool.budget.limit() / 2 / PAGE_BYTES;
        if self.bytes.capacity() == PAGE_BYTES {
            self.bytes.clear();
            idle.extend(self.lease.take().map(|lease| (std::mem::take(&mut self.bytes), lease)));
        }
        idle.truncate(idle_max);
    }
}
