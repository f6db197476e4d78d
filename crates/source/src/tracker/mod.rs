//! The state machine that keeps every piece of a span subscribed.
//!
//! It never blocks and never reads a clock. The driver calls the `handle_*` methods, then
//! [`Tracker::advance`], and carries out what has gathered in `actions`.
//!
//! `subscriptions` moves pieces from lookup to subscription and back. `messages` reads what stores
//! send, `transactions` the transactional rows among it, and `sweep` notices what they do not.
//! `parking` leaves out regions that nobody wants, and `laggard` tells which one is behind.

mod laggard;
mod messages;
mod parking;
mod state;
mod subscriptions;
mod sweep;
#[cfg(test)]
mod tests;
mod transactions;

pub use self::laggard::{Delay, Laggard};
pub(crate) use self::state::{Action, Now, Tracker};
use crate::piece::State;

impl Tracker {
    /// Does whatever the time, the memory and the last input allow.
    pub fn advance(&mut self, now: Now) {
        while let Some(&(at, id)) = self.timers.first()
            && at <= now.instant
        {
            self.timers.pop_first();
            self.pieces.set_state(id, State::Unlocated);
        }
        self.sweep(now);
        if !self.looking_up
            && let Some(span) = self.pieces.unlocated_span()
        {
            self.looking_up = true;
            self.actions.push(Action::Locate(span));
        }
        if !self.is_paused() {
            self.start_scans(now);
        }
    }
}
