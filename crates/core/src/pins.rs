//! What a sink has learnt about its target, and must still know after a restart.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::{Mutex, MutexGuard};

use futures::FutureExt;
use futures::future::{self, BoxFuture};

use crate::Result;

/// A small durable map that belongs to one feed, and that all its spans share. A call that has
/// returned is durable.
pub trait Pins: Debug + Send + Sync {
    fn get<'a>(&'a self, name: &'a str) -> BoxFuture<'a, Result<Option<String>>>;

    /// The stored value, which is `value` unless someone has stored one before.
    fn get_or_insert<'a>(&'a self, name: &'a str, value: &'a str) -> BoxFuture<'a, Result<String>>;

    fn set<'a>(&'a self, name: &'a str, value: &'a str) -> BoxFuture<'a, Result<()>>;
}

/// For a sink that no stored feed runs.
#[derive(Debug, Default)]
pub struct MemoryPins(Mutex<BTreeMap<String, String>>);

impl MemoryPins {
    fn values(&self) -> MutexGuard<'_, BTreeMap<String, String>> {
        self.0.lock().expect("no panic under this lock")
    }
}

impl Pins for MemoryPins {
    fn get<'a>(&'a self, name: &'a str) -> BoxFuture<'a, Result<Option<String>>> {
        future::ok(self.values().get(name).cloned()).boxed()
    }

    fn get_or_insert<'a>(&'a self, name: &'a str, value: &'a str) -> BoxFuture<'a, Result<String>> {
        let stored = self.values().entry(name.into()).or_insert_with(|| value.into()).clone();
        future::ok(stored).boxed()
    }

    fn set<'a>(&'a self, name: &'a str, value: &'a str) -> BoxFuture<'a, Result<()>> {
        self.values().insert(name.into(), value.into());
        future::ok(()).boxed()
    }
}
