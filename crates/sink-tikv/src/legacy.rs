//! For callers that do not go through the connector yet.

use spanfeed_core::{Fence, Mode, Result, Span, Uri};
use spanfeed_sink::{Context, Destination, KeyStore, Options, Sink};
use spanfeed_tikv::Client;

pub use spanfeed_sink::SnapshotPair as Applied;

#[derive(Clone)]
pub struct Target {
    pub client: Client,
    pub atomic: bool,
    pub two_way: bool,
    inner: crate::target::Target,
}

impl Target {
    pub async fn connect(uri: &Uri, mode: Mode, fence: Option<Fence>) -> Result<Self> {
        let inner = crate::target::Target::connect(&Options::new(uri.clone(), mode), fence).await?;
        Ok(Self {
            client: inner.client.clone(),
            atomic: inner.atomic,
            two_way: inner.two_way,
            inner,
        })
    }

    pub fn check(uri: &Uri, mode: Mode) -> Result<()> {
        crate::settings::Settings::read(uri, mode).map(drop)
    }

    pub fn is_atomic(uri: &Uri, mode: Mode) -> Result<bool> {
        crate::settings::is_atomic(uri, mode)
    }

    pub async fn applied(&self, span: &Span) -> Result<Option<Applied>> {
        self.inner.snapshot_pair(span).await
    }

    pub fn overlaps(&self, source: &Client) -> bool {
        self.inner.refuse_overlap(source).is_err()
    }

    pub async fn open(&self, context: &Context) -> Result<Box<dyn Sink>> {
        self.inner.open(context).await
    }
}
