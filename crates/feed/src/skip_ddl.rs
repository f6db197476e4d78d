//! Keeps from a sink the DDL that the user has told it to go on without.
//!
//! This stands behind the redo log, so the log keeps every DDL.

use futures::future::BoxFuture;
use spanfeed_core::{Change, Result};
use spanfeed_schema::Ddl;
use spanfeed_sink::{self as sink, Capabilities, Inbox, Input, Outbox, Sink};
use spanfeed_tidb::stream::Entry;

struct SkipDdl {
    sink: Box<dyn Sink>,
    skipped_ts: Vec<u64>,
}

/// `sink`, which takes rows, without any DDL whose commit ts is in `skipped_ts`.
pub fn skip_ddl(sink: Box<dyn Sink>, skipped_ts: &[u64]) -> Box<dyn Sink> {
    if skipped_ts.is_empty() {
        return sink;
    }
    Box::new(SkipDdl { sink, skipped_ts: skipped_ts.to_vec() })
}

impl Sink for SkipDdl {
    fn capabilities(&self) -> Capabilities {
        self.sink.capabilities()
    }

    fn run(self: Box<Self>, inbox: Inbox) -> BoxFuture<'static, Result<()>> {
        let Self { sink, skipped_ts } = *self;
        let (outbox, inner) = sink::channel(None);
        Box::pin(async move {
            tokio::try_join!(sink.run(inner), forward(inbox, outbox, &skipped_ts))?;
            Ok(())
        })
    }
}

async fn forward(mut inbox: Inbox, outbox: Outbox, skipped_ts: &[u64]) -> Result<()> {
    let is_skipped = |change: &mut Change| {
        skipped_ts.contains(&change.ts().0) && matches!(Entry::of(change.key()), Entry::Ddl(_))
    };
    while let Some(input) = inbox.recv().await {
        let Input::Changes(mut changes) = input else {
            outbox.send(input);
            continue;
        };
        for change in changes.extract_if(.., is_skipped) {
            let query = format!("{:?}", Ddl::decode(change.value())?.query);
            tracing::warn!("skipped the DDL at ts {}: {query:.300}", change.ts());
        }
        if !changes.is_empty() {
            outbox.send(Input::Changes(changes));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use spanfeed_core::{BatchBuilder, Budget, ChangeRef, Ts};
    use spanfeed_sim::tidb::record_key;

    use super::*;

    #[tokio::test]
    async fn every_ddl_of_the_ts_is_skipped_and_its_rows_are_not() {
        let ddl = Ddl::default().encode();
        let mut batch = BatchBuilder::default();
        batch.push(ChangeRef::put(&record_key(1, 1), b"row", Ts(7)));
        batch.push(ChangeRef::put(&Ddl::key(0), &ddl, Ts(7)));
        batch.push(ChangeRef::put(&Ddl::key(1), &ddl, Ts(7)));
        batch.push(ChangeRef::put(&Ddl::key(0), &ddl, Ts(8)));
        let (feed, inbox) = sink::channel(None);
        feed.send(Input::Changes(batch.finish(&Budget::new(1 << 20))));
        drop(feed);

        let (outbox, mut sink) = sink::channel(None);
        forward(inbox, outbox, &[7]).await.unwrap();
        let Some(Input::Changes(kept)) = sink.recv().await else { panic!("no changes") };
        let kept = Vec::from_iter(kept.iter().map(|it| (Entry::of(it.key()), it.ts().0)));
        assert_eq!(kept, [(Entry::Row(1), 7), (Entry::Ddl(0), 8)]);
    }
}
