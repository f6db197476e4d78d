//! The memory of messages, from their encoding to their acknowledgement.

use std::sync::{Mutex, MutexGuard};

use spanfeed_codec::Messages;
use spanfeed_core::{Budget, Lease};

/// A message is held by its encoder's buffer or by a request, by the client's queue, and by a
/// compressor or the spare half of a buffer that has just doubled.
const COPIES: usize = 3;
/// The client's own record of a message and its headers.
const MESSAGE_OVERHEAD_BYTES: usize = 512;
const SPARE_BYTES_MAX: usize = 8 << 20;
const SPARE_COUNT_MAX: usize = 64;

pub struct BufferPool {
    pub budget: Budget,
    /// Buffers to use again, which never hold more than `spare_lease`.
    spare: Mutex<Vec<Messages>>,
    spare_lease: Lease,
}

/// What so many `messages`, of so many `bytes` in all, count against the budget.
#[inline]
pub fn cost(messages: usize, bytes: usize) -> usize {
    bytes * COPIES + messages * MESSAGE_OVERHEAD_BYTES
}

impl BufferPool {
    pub fn new(budget: Budget) -> Self {
        let spare_lease = budget.lease((budget.limit() / 8).min(SPARE_BYTES_MAX));
        Self { budget, spare: Mutex::default(), spare_lease }
    }

    /// A cost that can never fit waits until only the spare buffers are left.
    pub async fn room_for(&self, cost: usize) {
        let most = self.budget.limit().saturating_sub(cost).max(self.spare_lease.bytes());
        self.budget.below(most + 1).await;
    }

    pub fn take(&self) -> Messages {
        self.spare().pop().unwrap_or_default()
    }

    pub fn give_back(&self, mut messages: Messages) {
        let mut spare = self.spare();
        let held: usize = spare.iter().chain([&messages]).map(Messages::capacity_bytes).sum();
        if held <= self.spare_lease.bytes() && spare.len() < SPARE_COUNT_MAX {
            messages.clear();
            spare.push(messages);
        }
    }

    fn spare(&self) -> MutexGuard<'_, Vec<Messages>> {
        self.spare.lock().expect("no panic under this lock")
    }
}
