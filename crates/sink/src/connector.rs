//! One kind of sink.

use std::sync::Arc;

use async_trait::async_trait;
use spanfeed_core::{Fence, Pins, Result};

use crate::check::{FeedInfo, Report};
use crate::destination::Destination;
use crate::options::Options;
use crate::properties::Properties;
use crate::topic::TopicReader;
use crate::writer::Delivery;

/// The methods that are not `async` reach no server and open no file, since a cluster's feed is
/// validated on machines that lack its files.
#[async_trait]
pub trait Connector: Send + Sync {
    /// The usual one comes first.
    fn schemes(&self) -> &'static [&'static str];

    /// Its settings in which a cluster's feed may write `{secret:NAME}`, besides a URI's password.
    fn credentials(&self) -> &'static [Credential];

    /// This is also asked of options that are wrong, and then takes the defaults.
    fn properties(&self, options: &Options) -> Properties;

    /// Reads every parameter that the sink knows. Call it through [`validate`](crate::validate), which
    /// refuses the others.
    fn validate(&self, options: &Options, delivery: Delivery) -> Result<Guarantees>;

    /// Reaches the target of valid options, and writes nothing. `fence` is the node's right to write.
    async fn connect(
        &self,
        options: &Options,
        fence: Option<Fence>,
    ) -> Result<Arc<dyn Destination>>;

    /// For `spanfeed check`: connects, tries the target as `feed` would use it, and changes nothing.
    /// `None` if it could not connect, which is in the report.
    async fn check(
        &self,
        options: &Options,
        feed: &FeedInfo<'_>,
        report: &Report,
    ) -> Option<Arc<dyn Destination>>;

    /// The user says that the target holds all that the feed has delivered. Whatever the sink has
    /// pinned about an earlier target must not stop it.
    async fn accept_new_target(&self, pins: &dyn Pins) -> Result<()>;

    /// `None` unless it writes topics that `spanfeed consume` can read back.
    fn topic_reader(&self) -> Option<&dyn TopicReader>;
}

/// What a sink's settings promise its consumers, beyond delivery at least once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Guarantees {
    pub resolved_messages: bool,
    pub exactly_once: bool,
    /// Its position is kept under a name that an earlier feed may have had.
    pub inherits_position: bool,
}

/// The name of a parameter, or of a key in the feed's file, by what its value is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Credential {
    /// A password, a key or a token.
    Text(&'static str),
    /// The path of a file of credentials.
    File(&'static str),
    /// A storage URI, with secrets of its own.
    StorageUri(&'static str),
    /// An HTTP URL, which may hold a password.
    Url(&'static str),
    /// The same, of a server that is sent the sink's own secrets in exchange for a token.
    TokenUrl(&'static str),
}

impl Guarantees {
    pub const AT_LEAST_ONCE: Self =
        Self { resolved_messages: false, exactly_once: false, inherits_position: false };
}
