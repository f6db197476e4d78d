//! The leaders' reports of their regions on the way to PD, which may hear of them late.

use std::time::Duration;

use tokio::time::Instant;

use crate::world::World;

impl World {
    pub fn report(&mut self, id: u64) {
        if !self.pd.view.lag.is_zero() {
            let delay = self.pd.view.lag.mul_f64(self.rng.f64());
            self.pd.view.pending.push((Instant::now() + delay, id));
        } else if let Some(region) = self.regions.get(id) {
            self.pd.view.report(region);
        }
    }

    pub fn deliver_reports(&mut self, now: Instant) {
        let due: Vec<_> = self.pd.view.pending.extract_if(.., |(due, _)| *due <= now).collect();
        due.into_iter()
            .filter_map(|(_, id)| self.regions.get(id))
            .for_each(|region| self.pd.view.report(region));
    }

    pub fn set_pd_lag(&mut self, lag: Duration) {
        self.pd.view.lag = lag;
        if lag.is_zero() {
            std::mem::take(&mut self.pd.view.pending)
                .into_iter()
                .for_each(|(_, id)| self.report(id));
        }
    }

    pub fn hide_region(&mut self, id: u64, duration: Duration) {
        self.pd.view.forget(id);
        self.pd.view.pending.push((Instant::now() + duration, id));
    }

    pub fn hide_leader(&mut self, id: u64, duration: Duration) {
        if self.pd.view.forget_leader(id) {
            self.pd.view.pending.push((Instant::now() + duration, id));
        }
    }
}
