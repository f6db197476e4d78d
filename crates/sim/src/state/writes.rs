//! Raw writes that have yet to apply, and the faults in store for writes of any kind.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;

use super::call::Call;
use super::data::Mutation;
use super::pace::Pace;
use crate::{Refusal, WriteFault};

/// The faults that wait for writes, and the writes that wait because of faults.
#[derive(Default)]
pub struct Writes {
    pub next: VecDeque<(usize, WriteFault)>,
    pub refusal: Option<Refusal>,
    pub latency: Duration,
    pub pace: Pace,
    pub late: Vec<Late>,
}

pub struct Late {
    pub due: Instant,
    pub deadline: Instant,
    pub term: u64,
    pub write: Write,
    pub values: HashMap<Bytes, Option<Bytes>>,
}

pub struct Write {
    pub call: Call,
    pub mutations: Vec<Mutation>,
    pub for_cas: bool,
    /// The request gave a number of TTLs that fits neither all pairs nor each.
    pub miscounted_ttls: bool,
    /// For a compare-and-swap, the value that the key must have.
    pub expected: Option<Option<Bytes>>,
}

impl Writes {
    pub fn take_fault(&mut self) -> Option<WriteFault> {
        self.next.retain(|(count, _)| *count > 0);
        let (count, fault) = self.next.front_mut()?;
        *count -= 1;
        let fault = *fault;
        self.next.pop_front_if(|(count, _)| *count == 0);
        Some(fault)
    }
}

impl Write {
    pub fn new(call: Call, mutations: Vec<Mutation>, for_cas: bool) -> Self {
        Self { call, mutations, for_cas, miscounted_ttls: false, expected: None }
    }
}
