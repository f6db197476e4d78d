//! What a cluster is made of.

use std::collections::BTreeSet;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::str::FromStr;
use std::time::Duration;

use crate::Version;
use crate::keys::{self, Bounds};

/// The keyspace that every cluster has. Its id is 0.
pub const DEFAULT: &str = "DEFAULT";

/// The defaults are those of a small real cluster, except that elections are quicker.
#[derive(Clone)]
pub struct Config {
    /// Where the first PD member listens; port 0 picks a free one. The other servers take free ports on the same address.
    pub addr: SocketAddr,
    /// Off, nothing listens: the servers take the ports from `addr`'s on, and are reached through
    /// [`Cluster::admit`](crate::Cluster::admit). Default on.
    pub sockets: bool,
    /// From 1 to 9. Default 3.
    pub pd_members: usize,
    /// From 1 to 64. Default 3. Each region has a peer on up to three of them.
    pub stores: usize,
    /// Cuts [`DEFAULT`] into this many regions, evenly over all byte strings, which suits random keys. Default 1.
    pub regions: usize,
    /// Further cuts in [`DEFAULT`], as user keys.
    pub split_keys: Vec<Vec<u8>>,
    /// Decides every random choice. The order in which requests arrive still belongs to the operating system.
    pub seed: u64,
    /// Default 8.1.
    pub version: Version,
    /// Default V2.
    pub api_version: ApiVersion,
    /// Lays the regions out for transactions: `regions`, `split_keys`, `split` and `region_of` then mean transactional
    /// keys, and on API V1 region bounds are encoded. API V2 serves both kinds of key either way. Default off.
    pub transactional: bool,
    /// Keyspaces besides [`DEFAULT`], numbered from 1. Needs API V2.
    pub keyspaces: Vec<String>,
    /// Further settings of keyspaces, which PD only passes on: the keyspace's name, a key and a value.
    pub keyspace_settings: Vec<[String; 3]>,
    /// How the stores compress their answers, whatever a client accepts. Default not at all.
    pub compression: Compression,
    /// Starts with [`Cluster::set_chaos`](crate::Cluster::set_chaos) on.
    pub chaos: bool,
    /// How far the cluster's clock, which gives timestamps and expires keys, is ahead of this machine's.
    pub clock_skew_ms: i64,
    /// Makes every server demand a client certificate.
    pub tls: Option<Tls>,
    /// The `http://` URL of an etcd, to which PD's members forward the etcd v3 calls that they receive.
    pub etcd: Option<String>,
    /// Keeps every value of every key for [`Cluster::history`](crate::Cluster::history). Default off.
    pub history: bool,
    /// Live rows that a store queues for all its readers together. Default 512 MiB.
    pub live_quota_bytes: usize,
    /// The largest write. Default 8 MiB.
    pub raft_entry_bytes: usize,
    /// Scans that a store runs at once. Default 6.
    pub scan_slots: usize,
    /// Unfinished scans at which a store of 8.1 or later answers `server_is_busy`. Default 10,000.
    pub scans_max: usize,
    /// How far a store's cache of timestamps trails PD. Default 3 s.
    pub timestamp_lag: Duration,
    /// The time between resolved timestamps. Default 1 s.
    pub resolved_interval: Duration,
    /// How long a region or PD goes without a leader after losing one. Default 1 s.
    pub election: Duration,
}

/// PEM text. Every server presents `cert`, so it must name the address they listen on.
#[derive(Clone)]
pub struct Tls {
    pub ca: Vec<u8>,
    pub cert: Vec<u8>,
    pub key: Vec<u8>,
}

/// How the stores keep raw keys. Parses from `1`, `1ttl` and `2`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ApiVersion {
    V1,
    V1Ttl,
    V2,
}

/// A store's `server.grpc-compression-type`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    None,
    Gzip,
    Deflate,
}

impl Compression {
    /// As TiKV's configuration spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Gzip => "gzip",
            Self::Deflate => "deflate",
        }
    }
}

impl Default for Config {
    fn default() -> Self {
        Self {
            addr: (Ipv4Addr::LOCALHOST, 0).into(),
            sockets: true,
            pd_members: 3,
            stores: 3,
            regions: 1,
            split_keys: Vec::new(),
            seed: 0,
            version: Version::V8_1,
            api_version: ApiVersion::V2,
            transactional: false,
            keyspaces: Vec::new(),
            keyspace_settings: Vec::new(),
            compression: Compression::None,
            chaos: false,
            clock_skew_ms: 0,
            tls: None,
            etcd: None,
            history: false,
            live_quota_bytes: 512 << 20,
            raft_entry_bytes: 8 << 20,
            scan_slots: 6,
            scans_max: 10_000,
            timestamp_lag: Duration::from_secs(3),
            resolved_interval: Duration::from_secs(1),
            election: Duration::from_secs(1),
        }
    }
}

impl Config {
    pub(crate) fn check(&self) -> io::Result<()> {
        let counts = [
            ("PD members", self.pd_members, 9),
            ("stores", self.stores, 64),
            ("regions", self.regions, 1_000_000),
            ("keyspaces", self.keyspaces.len() + 1, 10_000),
            ("scan slots", self.scan_slots, 10_000),
        ];
        if let Some((name, count, most)) =
            counts.iter().find(|(_, count, most)| !(1..=*most).contains(count))
        {
            return Err(invalid(format!(
                "a simulated cluster has from 1 to {most} {name}, not {count}"
            )));
        }
        if self.api_version != ApiVersion::V2 && !self.keyspaces.is_empty() {
            return Err(invalid("keyspaces need API V2"));
        }
        if self.api_version == ApiVersion::V1Ttl && self.transactional {
            return Err(invalid("a store of API version 1ttl has no transactions"));
        }
        let mut names = BTreeSet::from(["", DEFAULT]);
        match self.keyspaces.iter().find(|name| !names.insert(name)) {
            Some(name) => {
                Err(invalid(format!("the keyspace name {name:?} is empty or already taken")))
            }
            None => Ok(()),
        }
    }

    /// The first byte of the API V2 keys that regions are laid out for.
    pub(crate) fn key_mode(&self) -> u8 {
        if self.transactional { keys::TRANSACTIONAL } else { keys::RAW }
    }

    pub(crate) fn bounds(&self) -> Bounds {
        if self.api_version == ApiVersion::V2 || self.transactional {
            Bounds::Encoded
        } else {
            Bounds::Plain
        }
    }

    pub(crate) fn keyspace_id(&self, name: &str) -> Option<u32> {
        let names = [DEFAULT].into_iter().chain(self.keyspaces.iter().map(String::as_str));
        names.zip(0..).find_map(|(known, id)| (known == name).then_some(id))
    }
}

impl FromStr for ApiVersion {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.to_ascii_lowercase().trim_start_matches('v') {
            "1" => Ok(Self::V1),
            "1ttl" => Ok(Self::V1Ttl),
            "2" => Ok(Self::V2),
            _ => Err("expected 1, 1ttl or 2".into()),
        }
    }
}

pub(crate) fn invalid(message: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, message.into())
}
