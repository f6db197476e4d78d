//! The source's changes to one range since its snapshot, as they concern the suspects.

use std::sync::atomic::Ordering;
use std::time::Duration;

use spanfeed_capture::{MEMORY_BYTES_MIN, Tap, TapEvent, spill};
use spanfeed_core::{Change, Error, Filter, Result, Span, Ts};
use spanfeed_engine::{PipelineConfig, State, check_safe_point};
use spanfeed_sink::Delivery;
use spanfeed_tidb::keys;

use super::comparison::{Range, SourceRow, TableComparison};
use super::suspects::Suspects;

pub(super) struct History<'a> {
    pub table: &'a TableComparison,
    pub range: &'a Range,
    pub snapshot_ts: Ts,
    /// The suspects know the source as it was here.
    pub ts: Ts,
    /// `None` for a range in which the source can have no row.
    tap: Option<Tap>,
}

impl<'a> History<'a> {
    pub async fn open(
        table: &'a TableComparison,
        range: &'a Range,
        snapshot_ts: Ts,
    ) -> Result<Self> {
        let mut history = Self { table, range, snapshot_ts, ts: snapshot_ts, tap: None };
        let (Some(first), Some(last)) = (range.spans.first(), range.spans.last()) else {
            return Ok(history);
        };
        let span = Span { start: first.start.clone(), end: last.end.clone() };
        let (spill, directory) = spill::scratch(None)?;
        let config = PipelineConfig {
            wanted: Some(range.spans.clone()),
            ..PipelineConfig::new(Filter::of_keys(keys::is_record), Delivery::Ordered, spill)
        };
        let source = table.context.source.clone();
        let state = State::starting(span, snapshot_ts);
        let memory_bytes = (table.context.range_bytes / 4).max(MEMORY_BYTES_MIN);
        table.context.tables.progress.subscriptions.fetch_add(1, Ordering::Relaxed);
        // Its lines in the log are not those of a feed that runs beside it.
        let _span = tracing::info_span!("history").entered();
        history.tap = Some(Tap::open_without_hold(source, config, state, memory_bytes, directory));
        Ok(history)
    }

    /// Tells `suspects` of every change up to now. It fails unless all that they know of the source
    /// can still be trusted.
    pub async fn advance(&mut self, suspects: &mut Suspects, timeout: Duration) -> Result<()> {
        let table = self.table;
        let pd = table.context.source.client.pd();
        let now = pd.now().await?;
        let Ok(followed) = tokio::time::timeout(timeout, self.follow(suspects, now)).await else {
            return Err(Error::invalid(format!(
                "the source has not sent its changes within {}; a long transaction may hold them back",
                humantime::format_duration(timeout)
            )));
        };
        followed?;
        table.check_definition(self.ts).await?;
        check_safe_point(pd, self.snapshot_ts).await
    }

    /// Fails if the subscription has.
    pub async fn close(self) -> Result<()> {
        if let Some(tap) = self.tap {
            tap.close().await?;
        }
        Ok(())
    }

    async fn follow(&mut self, suspects: &mut Suspects, goal: Ts) -> Result<()> {
        let Some(tap) = &mut self.tap else {
            self.ts = goal;
            return Ok(());
        };
        let mut row = SourceRow::default();
        while self.ts < goal {
            match tap.next().await {
                Some(TapEvent::Changes(changes)) => {
                    for change in &changes {
                        take(self.table, &self.range.spans, change, &mut row, suspects)?;
                    }
                }
                Some(TapEvent::Resolved(ts)) => self.ts = self.ts.max(ts),
                Some(TapEvent::Table(_)) => {}
                None => return Err(Error::invalid("the source's changes have stopped coming")),
            }
        }
        Ok(())
    }
}

fn take(
    table: &TableComparison,
    spans: &[Span],
    change: &Change,
    row: &mut SourceRow,
    suspects: &mut Suspects,
) -> Result<()> {
    let key = change.key();
    // A region can hold other tables between two partitions.
    let span = spans.get(spans.partition_point(|span| !span.ends_after(key)));
    if !span.is_some_and(|span| span.contains(key)) {
        return Ok(());
    }
    if let Some(old) = table.decode(key, change.old_value(), row)? {
        suspects.source_lost(old, change.ts());
    }
    if let Some(new) = table.decode(key, change.value(), row)? {
        suspects.source_gained(new, key, change.ts());
    }
    Ok(())
}
