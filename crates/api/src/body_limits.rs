//! Bounds the memory of all requests together. Those past the bound wait for a permit.

use tokio::sync::{Semaphore, SemaphorePermit};

/// A body up to this size needs no permit to be read, so clients that send slowly hold up no command.
const SMALL_BYTES: u64 = 16 << 10;
const LARGE_BODIES_MAX: usize = 4;
/// As a tree of JSON, a body can take a hundred times its size.
const HANDLED_BYTES_MAX: usize = 64 << 10;

static READING: Semaphore = Semaphore::const_new(LARGE_BODIES_MAX);
static HANDLING: Semaphore = Semaphore::const_new(HANDLED_BYTES_MAX);

/// Hold it from before a body is read until it is dropped. `length` is the declared one, if any.
pub(crate) async fn acquire_read_permit(length: Option<u64>) -> Option<SemaphorePermit<'static>> {
    if length.is_some_and(|length| length <= SMALL_BYTES) {
        return None;
    }
    Some(READING.acquire().await.expect("nobody closes it"))
}

/// Hold it until the answer is ready. A body that is larger than the bound is handled alone.
pub(crate) async fn acquire_handle_permit(length: usize) -> Option<SemaphorePermit<'static>> {
    if length == 0 {
        return None;
    }
    let bytes = length.min(HANDLED_BYTES_MAX) as u32;
    Some(HANDLING.acquire_many(bytes).await.expect("nobody closes it"))
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn large_bodies_wait_for_one_another_and_a_request_without_one_never_waits() {
        let read = |length| acquire_read_permit(length).now_or_never();
        let handle = |length| acquire_handle_permit(length).now_or_never();
        let reading = [Some(1 << 20); LARGE_BODIES_MAX].map(|length| read(length).unwrap());
        let handling = handle(1 << 20).unwrap();
        assert!(read(Some(SMALL_BYTES + 1)).is_none() && read(None).is_none());
        assert!(handle(1).is_none());
        assert!(read(Some(SMALL_BYTES)).is_some() && handle(0).is_some());
        drop((reading, handling));
        assert!(read(None).is_some() && handle(1 << 20).is_some());
    }
}
