//! The GC safepoint, and the service safepoints that are meant to hold it back.

use std::collections::BTreeMap;

/// The GC driver's own entry, which always exists.
const DRIVER: &str = "gc_worker";

pub struct Safepoints {
    pub gc: u64,
    pub services: BTreeMap<String, ServiceSafepoint>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ServiceSafepoint {
    pub service_id: String,
    pub safe_point: u64,
    /// Unix seconds on the cluster's clock.
    pub expires_at: i64,
}

impl Safepoints {
    pub fn new() -> Self {
        let driver =
            ServiceSafepoint { service_id: DRIVER.into(), safe_point: 0, expires_at: i64::MAX };
        Self { gc: 0, services: BTreeMap::from([(DRIVER.into(), driver)]) }
    }

    /// Returns the lowest entry, whoever holds it. A safepoint below that one is ignored without an error.
    pub fn update(
        &mut self,
        id: &str,
        ttl: i64,
        safe_point: u64,
        now_secs: u64,
    ) -> Result<&ServiceSafepoint, &'static str> {
        self.expire(now_secs as i64);
        let expires_at = ttl.saturating_add(now_secs as i64);
        match id {
            DRIVER if ttl <= 0 => return Err("cannot remove service safe point of gc_worker"),
            _ if ttl <= 0 => drop(self.services.remove(id)),
            _ if safe_point < self.lowest().safe_point => {}
            "" => return Err("service id of service safepoint cannot be empty"),
            DRIVER if expires_at != i64::MAX => {
                return Err("TTL of gc_worker's service safe point must be infinity");
            }
            _ => drop(self.services.insert(
                id.into(),
                ServiceSafepoint { service_id: id.into(), safe_point, expires_at },
            )),
        }
        Ok(self.lowest())
    }

    /// Posts the driver's target, and returns how far it may collect.
    pub fn announce(&mut self, target: u64, now_secs: u64) -> u64 {
        let lowest = self
            .update(DRIVER, i64::MAX, target, now_secs)
            .expect("the driver's entry never expires");
        lowest.safe_point.min(target)
    }

    pub fn expire(&mut self, now_secs: i64) {
        self.services.retain(|id, entry| {
            id == DRIVER || entry.expires_at >= now_secs && now_secs != i64::MAX
        });
    }

    pub fn of_clients(&self, now_secs: u64) -> Vec<ServiceSafepoint> {
        let held = self
            .services
            .values()
            .filter(|entry| entry.service_id != DRIVER && entry.expires_at >= now_secs as i64);
        held.cloned().collect()
    }

    fn lowest(&self) -> &ServiceSafepoint {
        self.services
            .values()
            .min_by_key(|entry| entry.safe_point)
            .expect("the driver always has an entry")
    }
}
