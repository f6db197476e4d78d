//! The right to write, for as long as a lease lasts.

use std::sync::{Arc, Mutex};

use tokio::time::Instant;

/// Open until a deadline that its holder keeps pushing back. Once closed it stays closed.
///
/// It is asked at the moment of writing. A timer would not do: a process that wakes from a freeze
/// runs its tasks in any order.
#[derive(Clone, Debug)]
pub struct Fence(Arc<Mutex<Instant>>);

impl Fence {
    pub fn until(deadline: Instant) -> Self {
        Self(Arc::new(Mutex::new(deadline)))
    }

    pub fn deadline(&self) -> Instant {
        *self.0.lock().expect("no panic under this lock")
    }

    pub fn is_open(&self) -> bool {
        Instant::now() < self.deadline()
    }

    /// Moves the deadline either way, unless it has passed.
    pub fn set(&self, deadline: Instant) {
        let mut current = self.0.lock().expect("no panic under this lock");
        if Instant::now() < *current {
            *current = deadline;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_renewal_that_comes_too_late_does_not_reopen_it() {
        let start = Instant::now();
        let second = Duration::from_secs(1);
        let fence = Fence::until(start + second);
        fence.set(start + 2 * second);
        tokio::time::advance(second).await;
        assert!(fence.is_open());
        tokio::time::advance(second).await;
        fence.set(start + 9 * second);
        assert!(!fence.is_open());
    }
}
