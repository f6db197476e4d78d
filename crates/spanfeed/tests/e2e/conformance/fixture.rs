//! What the suite needs to know of a sink.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use futures::future::LocalBoxFuture;
use spanfeed_core::Mode;

/// It must show in no output.
pub const SECRET: &str = "hunter2";

pub trait Fixture {
    /// The first of its connector's schemes.
    fn scheme(&self) -> &'static str;

    /// A feed whose server is at `addr`, where nothing listens, and whose URI holds [`SECRET`]. `None`
    /// only for a sink without a target.
    fn unreachable(&self, addr: SocketAddr) -> Option<(Mode, String)>;

    /// Starts its servers, and gives a case for each way in which it writes.
    fn start(&self) -> LocalBoxFuture<'_, Vec<Case>>;
}

/// A feed, and its empty target. The source has numbered keys, named by [`key_name`], and the table
/// `d.t (id, n)`. Each value is a number that is higher than all before it.
pub struct Case {
    /// The feed's id in a cluster.
    pub name: &'static str,
    pub mode: Mode,
    pub uri: String,
    /// Further flags, which both `run` and `changefeed create` take.
    pub flags: Vec<String>,
    /// `None` only for a sink without a target.
    pub target: Option<Box<dyn Target>>,
}

pub trait Target {
    /// Reads it as a user would. This works while it is down, too.
    fn read(&self) -> LocalBoxFuture<'_, Contents>;

    /// While it is down, no write of the feed reaches it.
    fn set_down(&self, is_down: bool);

    /// How a feed's error begins once it has been down for long.
    fn stall_message(&self) -> &'static str;
}

#[derive(Debug, Default, PartialEq)]
pub struct Contents {
    pub current: BTreeMap<u64, u64>,
    /// Each key's values in the order in which the target took them, with any repeats.
    pub history: BTreeMap<u64, Vec<u64>>,
}

impl Case {
    pub fn new(name: &'static str, mode: Mode, uri: String, target: impl Target + 'static) -> Self {
        Self { name, mode, uri, flags: Vec::new(), target: Some(Box::new(target)) }
    }

    #[must_use]
    pub fn with_flag(mut self, flag: impl Into<String>) -> Self {
        self.flags.push(flag.into());
        self
    }

    pub fn all_flags(&self) -> Vec<String> {
        [vec![format!("--mode={}", self.mode)], self.flags.clone()].concat()
    }
}

/// From changes in the order in which the target took them. A delete has no value.
impl FromIterator<(u64, Option<u64>)> for Contents {
    fn from_iter<I: IntoIterator<Item = (u64, Option<u64>)>>(changes: I) -> Self {
        let mut contents = Self::default();
        for (key, value) in changes {
            let Some(value) = value else {
                contents.current.remove(&key);
                continue;
            };
            contents.current.insert(key, value);
            contents.history.entry(key).or_default().push(value);
        }
        contents
    }
}

pub const KEYS: u64 = 8;

pub fn key_name(key: u64) -> String {
    format!("k{key}")
}

/// The number in a key's name, or in a value.
pub fn number(text: impl AsRef<[u8]>) -> u64 {
    str::from_utf8(text.as_ref()).unwrap().trim_start_matches('k').parse().unwrap()
}
