//! Coalesces reads: a trickle of small messages waits in the kernel, and is read together.
//!
//! A store sends each write in a packet of its own. Taken one by one, each costs a read, several
//! wake-ups and a request to the sink, which is many times the cost of the change itself.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::time::{Instant, Sleep, sleep_until};

/// The most lag that this adds, apart from the timer's own millisecond.
const PERIOD: Duration = Duration::from_millis(6);
/// A period with this much is busy. A socket's smallest buffer holds more, so a pause never slows a scan.
const BUSY_BYTES: usize = 48 << 10;

/// A period begins with a read, so the first message after a silence never waits. Once there is
/// nothing more to read, reading pauses until the period ends, unless it or the one before is busy.
pub(crate) struct ReadCoalescer {
    period: Pin<Box<Sleep>>,
    bytes: usize,
    follows_busy: bool,
    is_paused: bool,
}

impl ReadCoalescer {
    pub fn new() -> Self {
        let period = Box::pin(sleep_until(Instant::now()));
        Self { period, bytes: 0, follows_busy: false, is_paused: false }
    }

    /// `read` gives the number of bytes that it got. It is not called during a pause.
    pub fn poll_read<E>(
        &mut self,
        cx: &mut Context<'_>,
        read: impl FnOnce(&mut Context<'_>) -> Poll<Result<usize, E>>,
    ) -> Poll<Result<usize, E>> {
        if self.is_paused && self.period.as_mut().poll(cx).is_pending() {
            return Poll::Pending;
        }
        let outcome = read(cx);
        self.is_paused = false;
        match outcome {
            Poll::Ready(Ok(bytes)) => self.count(bytes),
            Poll::Pending if !self.follows_busy && self.bytes < BUSY_BYTES => {
                self.is_paused = self.period.as_mut().poll(cx).is_pending();
            }
            _ => {}
        }
        outcome
    }

    /// We have asked for something, and the next scans wait for the answer.
    pub fn on_write(&mut self, cx: &Context<'_>) {
        self.count(BUSY_BYTES);
        if std::mem::take(&mut self.is_paused) {
            cx.waker().wake_by_ref();
        }
    }

    fn count(&mut self, bytes: usize) {
        let now = Instant::now();
        if let Some(late) = now.checked_duration_since(self.period.deadline()) {
            self.follows_busy = std::mem::take(&mut self.bytes) >= BUSY_BYTES && late < PERIOD;
            self.period.as_mut().reset(now + PERIOD);
        }
        self.bytes += bytes;
    }
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;

    use futures::FutureExt;

    use super::*;

    /// Finds the socket empty, and then tells how long a message of `bytes` waits to be read.
    async fn wait(coalescer: &mut ReadCoalescer, bytes: usize) -> Duration {
        let began = Instant::now();
        let empty = poll_fn(|cx| coalescer.poll_read::<()>(cx, |_| Poll::Pending));
        assert!(empty.now_or_never().is_none());
        poll_fn(|cx| coalescer.poll_read::<()>(cx, |_| Poll::Ready(Ok(bytes)))).await.unwrap();
        began.elapsed()
    }

    #[tokio::test(start_paused = true)]
    async fn only_a_trickle_that_nobody_asked_for_waits() {
        let mut coalescer = ReadCoalescer::new();
        for (bytes, waits) in [(9, false), (9, true), (BUSY_BYTES, true), (9, false)] {
            assert_eq!(wait(&mut coalescer, bytes).await, PERIOD * u32::from(waits));
        }
        tokio::time::sleep(PERIOD).await;
        assert_eq!(
            [wait(&mut coalescer, 9).await, wait(&mut coalescer, 9).await],
            [Duration::ZERO; 2]
        );
        tokio::time::sleep(PERIOD).await;
        assert_eq!(wait(&mut coalescer, 9).await, Duration::ZERO);
        assert_eq!(wait(&mut coalescer, 9).await, PERIOD);
        coalescer.on_write(&Context::from_waker(std::task::Waker::noop()));
        assert_eq!(wait(&mut coalescer, 9).await, Duration::ZERO);
    }
}
