//! Work that must not take another step once the node's lease may have ended.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;

use futures::FutureExt;
use futures::future::BoxFuture;
use spanfeed_core::{Error, Fence, Result};
use spanfeed_sink::{Capabilities, Inbox, Sink};

/// A sink runs in a task of its own, which can be the first to wake after a freeze.
pub(crate) struct FencedSink {
    pub sink: Box<dyn Sink>,
    pub fence: Fence,
}

/// Fails, without polling `work` again, once the fence has closed.
pub async fn within_fence(fence: &Fence, work: impl Future<Output = Result<()>>) -> Result<()> {
    let mut work = pin!(work);
    poll_fn(|cx| match fence.is_open() {
        true => work.as_mut().poll(cx),
        false => Poll::Ready(Err(Error::unavailable("the node's lease has run out"))),
    })
    .await
}

impl Sink for FencedSink {
    fn capabilities(&self) -> Capabilities {
        self.sink.capabilities()
    }

    fn run(self: Box<Self>, inbox: Inbox) -> BoxFuture<'static, Result<()>> {
        async move { within_fence(&self.fence, self.sink.run(inbox)).await }.boxed()
    }
}
