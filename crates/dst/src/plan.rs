//! The feed, the servers and the kinds of fault that a seed picks.

use std::fmt;
use std::ops::Range;

use bytes::Bytes;
use clap::ValueEnum;
use fastrand::Rng;
use serde_json::{Map, json};
use spanfeed_api::model::FeedRequest;
use spanfeed_sim::{ApiVersion, Config, Version};

use crate::bucket;
use crate::fault::Fault;
use crate::net::Service;
use crate::table_target::{SCHEME, SinkKind};

/// One seed in so many is a feed of tables.
const TABLE_SEED_STEP: u64 = 5;
/// Of every five such seeds, these have tables copied within their feed.
const COPYING_TABLE_SEEDS: [u64; 2] = [1, 4];

pub const FEED: &str = "trial";
/// A keyspace of the target that no feed writes.
pub const SPARE: &str = "spare";
/// The first table. Where tables are copied it keeps its name, so the operator can always resync it.
pub const LASTING_TABLE: &str = "t0";
/// The rules leave this table out, until it is renamed.
pub const OUTSIDE_TABLE: &str = "outside";

#[derive(Debug)]
pub struct Plan {
    pub delivery: Delivery,
    pub copies: bool,
    /// Tables are renamed into the rules, and resynced.
    pub copies_tables: bool,
    pub log: Option<Log>,
    /// It ends in the loss of every node, and a recovery from the log.
    pub disaster: bool,
    /// Also the most rows that a table has.
    pub keys: usize,
    /// The numbers of the keys that the feed reads.
    pub range: Range<usize>,
    pub value_bytes_max: usize,
    pub writes_per_sec: u32,
    pub nodes: usize,
    pub memory_bytes: usize,
    pub lease_secs: u64,
    /// Over a lease, a dead node's write can land after its successor's.
    pub write_timeout_secs: u64,
    pub version: Version,
    /// How far the target's clock is ahead of the source's.
    pub skew_secs: i64,
    /// Whether the source and the target make faults of their own.
    pub chaos: [bool; 2],
    /// Leaving kinds out lets the others meet more often.
    pub faults: Vec<Fault>,
    pub fault_gap_ms: u64,
    pub storm_ms: u64,
    pub table_sink: SinkKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Delivery {
    Eager,
    Ordered,
    /// Transactional keys, each in its own order.
    Versions,
    /// Transactional keys, in whole transactions.
    Transactions,
    /// Rows and DDL.
    Tables,
}

#[derive(Clone, Copy, Debug)]
pub struct Log {
    pub flush_ms: u64,
    pub retains: bool,
}

pub fn key(number: usize) -> Bytes {
    format!("k{number:02}").into()
}

impl Plan {
    /// Also returns what is left of the seed's chance.
    pub fn of_seed(seed: u64) -> (Self, Rng) {
        let mut rng = Rng::with_seed(seed);
        let mut plan = Self::of_keys(&mut rng);
        if seed % TABLE_SEED_STEP == TABLE_SEED_STEP - 1 {
            plan.copies_tables = COPYING_TABLE_SEEDS.contains(&(seed / TABLE_SEED_STEP % 5));
            plan.switch_to_tables(&mut rng);
        }
        (plan, rng)
    }

    fn of_keys(rng: &mut Rng) -> Self {
        use Delivery::*;
        let delivery = pick(
            rng,
            [Eager, Eager, Eager, Ordered, Ordered, Versions, Transactions, Transactions],
        );
        let log = Log { flush_ms: pick(rng, [500, 2000]), retains: rng.bool() };
        let log = (delivery != Eager && rng.bool()).then_some(log);
        let keys = pick(rng, [12, 32, 80]);
        // A feed with a log cannot be resynced.
        let fits = |fault: &Fault| match fault {
            Fault::Resync | Fault::CarelessGc => log.is_none(),
            Fault::BucketFlaky | Fault::BucketFull => log.is_some(),
            Fault::CrashAtDdl | Fault::CrashInDdlPause | Fault::CrashInCopy => false,
            Fault::TargetRollsBack => matches!(delivery, Versions | Transactions),
            _ => true,
        };
        let mut plan = Self {
            delivery,
            copies: rng.bool(),
            copies_tables: false,
            log,
            disaster: log.is_some() && rng.bool(),
            keys,
            range: pick(rng, [0..keys, 0..keys, keys / 6..keys - keys / 4]),
            value_bytes_max: pick(rng, [40, 40, 6000]),
            writes_per_sec: pick(rng, [4, 10, 25]),
            nodes: rng.usize(1..=3),
            memory_bytes: pick(rng, [128 << 10, 512 << 10, 64 << 20]),
            lease_secs: pick(rng, [5, 5, 10]),
            write_timeout_secs: if log.is_some() { 5 } else { pick(rng, [5, 12]) },
            version: pick(rng, Version::ALL),
            skew_secs: pick(rng, [0, -600, 3600]),
            chaos: [rng.u8(..4) > 0, rng.bool()],
            faults: Fault::value_variants()
                .iter()
                .copied()
                .filter(fits)
                .filter(|it| rng.u8(..it.rarity()) == 0)
                .collect(),
            fault_gap_ms: pick(rng, [1500, 4000, 7000]),
            storm_ms: rng.u64(10_000..30_000),
            table_sink: SinkKind::default(),
        };
        // With the source gone, only the target's clock can say how long a key has left.
        if plan.disaster && plan.is_raw() {
            plan.skew_secs = 0;
        }
        plan
    }

    fn switch_to_tables(&mut self, rng: &mut Rng) {
        self.delivery = Delivery::Tables;
        self.range = 0..self.keys;
        self.nodes = pick(rng, [1, 2, 2, 3, 3]);
        self.table_sink =
            SinkKind { ignores_old_values: rng.bool(), has_late_writes: rng.u8(..4) == 0 };
        // A DDL across spans takes seconds, and some must get through between faults.
        self.storm_ms += 10_000;
        self.fault_gap_ms = pick(rng, [3000, 7000]);
        // The checker wants the whole source at each DDL of a restore, which a base does not give.
        let log = Log { flush_ms: pick(rng, [500, 2000]), retains: false };
        self.log = rng.bool().then_some(log);
        self.disaster = self.log.is_some() && rng.bool();
        // A gap would need a copy of the whole feed, and no write to this target lands late.
        let fits = |fault: &Fault| match fault {
            Fault::CarelessGc | Fault::LateWrites => false,
            Fault::Resync | Fault::CrashInCopy => self.copies_tables,
            Fault::BucketFlaky | Fault::BucketFull => self.log.is_some(),
            _ => true,
        };
        let fitting = Fault::value_variants().iter().copied().filter(fits);
        self.faults = fitting.filter(|fault| rng.u8(..fault.rarity()) == 0).collect();
        if self.copies_tables {
            // As one of a dozen kinds it would strike too seldom.
            self.faults.extend([Fault::CrashInCopy; 4]);
        }
    }

    pub fn has_tables(&self) -> bool {
        self.delivery == Delivery::Tables
    }

    pub fn is_raw(&self) -> bool {
        matches!(self.delivery, Delivery::Eager | Delivery::Ordered)
    }

    pub fn has(&self, fault: Fault) -> bool {
        self.faults.contains(&fault)
    }

    /// Whether a second's changes outgrow the memory.
    pub fn is_cramped(&self) -> bool {
        self.memory_bytes < 256 << 10 && self.value_bytes_max > 1000
    }

    pub fn cluster(&self, service: Service, rng: &mut Rng) -> Config {
        let is_source = service == Service::Source;
        Config {
            addr: service.addr(),
            sockets: false,
            split_keys: (0..rng.usize(..10)).map(|_| key(rng.usize(..self.keys)).into()).collect(),
            seed: rng.u64(..),
            version: self.version,
            transactional: !self.is_raw(),
            api_version: if self.has_tables() { ApiVersion::V1 } else { ApiVersion::V2 },
            keyspaces: if self.has_tables() { Vec::new() } else { vec![SPARE.into()] },
            clock_skew_ms: if is_source { 0 } else { self.skew_secs * 1000 },
            scan_slots: pick(rng, [1, 6]),
            ..Config::default()
        }
    }

    pub fn sink_uri(&self, keyspace: &str) -> String {
        if self.has_tables() {
            return format!("{SCHEME}://target");
        }
        let atomicity = if self.delivery == Delivery::Transactions { "all" } else { "none" };
        format!(
            "tikv://{}?keyspace={keyspace}&transaction-atomicity={atomicity}&write-timeout={}s",
            Service::Target.addr(),
            self.write_timeout_secs
        )
    }

    pub fn request(&self) -> FeedRequest {
        let mut config = Map::new();
        if let Some(log) = self.log {
            let consistent = json!({
                "level": "eventual",
                "storage": bucket::URI,
                "flush-interval": log.flush_ms,
                "retention": if log.retains { "8s" } else { "" },
            });
            config.insert("consistent".into(), consistent);
        }
        if self.copies_tables {
            config
                .insert("filter".into(), json!({"rules": ["d.*", format!("!d.{OUTSIDE_TABLE}")]}));
        }
        let bound = |number, is_given: bool| match is_given {
            true => String::from_utf8_lossy(&key(number)).into(),
            false => String::new(),
        };
        let mode = match self.delivery {
            Delivery::Eager | Delivery::Ordered => "raw",
            Delivery::Versions | Delivery::Transactions => "txn",
            Delivery::Tables => "table",
        };
        FeedRequest {
            changefeed_id: FEED.into(),
            sink_uri: self.sink_uri(spanfeed_sim::DEFAULT),
            mode: mode.into(),
            delivery: if self.delivery == Delivery::Eager { "eager" } else { "ordered" }.into(),
            copy: self.copies,
            format: "raw".into(),
            start_key: bound(self.range.start, self.range.start > 0),
            end_key: bound(self.range.end, self.range.end < self.keys),
            config: (!config.is_empty()).then_some(config),
            ..FeedRequest::default()
        }
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.delivery)?;
        let traits =
            [(self.copies, "+copy"), (self.log.is_some(), "+log"), (self.disaster, "+disaster")];
        traits.iter().filter(|(holds, _)| *holds).try_for_each(|(_, name)| f.write_str(name))
    }
}

pub fn pick<T, const N: usize>(rng: &mut Rng, choices: [T; N]) -> T {
    rng.choice(choices).expect("there is a choice")
}
