//! Rows as a pipeline's cargo.

use std::sync::Arc;

use spanfeed_codec::Messages;
use spanfeed_codec::claim::Layout;
use spanfeed_codec::rows::{Extent, Form, now_ms};
use spanfeed_core::key::Readable;
use spanfeed_core::{Error, Result};
use spanfeed_schema::{Row, RowValues};
use spanfeed_tidb::Partitioner;

use super::topics::{Names, Topic};
use crate::claim::Store;
use crate::metrics::ClaimMetrics;
use crate::pipeline::{Cargo, Destination};

pub struct Rows {
    pub names: Names,
    pub batch_changes_max: usize,
    pub batch_bytes_max: usize,
    pub keys_only: bool,
    pub claim_check: Option<(Store, Layout)>,
    pub metrics: ClaimMetrics,
}

/// How one table's rows are sent.
pub struct Lane {
    pub form: Form,
    pub topic: Topic,
    pub partitioner: Partitioner,
}

pub struct Parcel {
    pub row: Row,
    pub lane: Arc<Lane>,
    pub partition: u32,
}

impl Rows {
    /// Puts what can be sent in place of the last message, which is too large.
    async fn shorten(
        &self,
        Lane { form, topic, .. }: &Lane,
        row: &RowValues<'_>,
        out: &mut Messages,
    ) -> Result<()> {
        let whole = out.split_off_last();
        let (mut size, mut advice) = (whole.get(0).size(), ", or set large-message-handle-option");
        let mut claim = None;
        if let Some((store, layout)) = &self.claim_check {
            let name = format!("{}-{:032x}{}", row.ts, fastrand::u128(..), layout.ending());
            (size, advice) =
                (form.write(row, Extent::Claim(&store.0.location(&name)), now_ms(), out)?, "");
            claim = Some((store, name, layout.encode(&whole.get(0))));
        } else if self.keys_only {
            (size, advice) = (form.write(row, Extent::KeyOnly, now_ms(), out)?, "");
        }
        if size > topic.message_bytes_max {
            return Err(Error::invalid(format!(
                "the row of table {} at key \"{}\", ts {}, is too large: it takes {size} bytes, and topic {} takes {}. \
                 Raise the topic's max.message.bytes{advice}",
                form.table,
                Readable(row.key),
                row.ts,
                self.topic(topic.number),
                topic.message_bytes_max
            )));
        }
        if let Some((store, name, object)) = claim {
            let _timer = self.metrics.duration.start_timer();
            store.0.put(&name, vec![object.into()]).await?;
            self.metrics.count.inc();
        }
        Ok(())
    }
}

impl Cargo for Rows {
    type Item = Parcel;

    #[inline]
    fn size_bound(&self, parcel: &Parcel) -> usize {
        parcel.lane.form.size_estimate(parcel.row.size())
    }

    #[inline]
    fn destination(&self, parcel: &Parcel) -> Destination {
        Destination { topic: parcel.lane.topic.number, partition: parcel.partition }
    }

    fn topic(&self, number: u32) -> Arc<str> {
        self.names.lock().expect("no panic under this lock")[number as usize].0.clone()
    }

    fn narrow_limit(&self, number: u32) -> Option<usize> {
        self.names.lock().expect("no panic under this lock")[number as usize].1
    }

    async fn encode(&self, parcels: &[Parcel], out: &mut Messages) -> Result<()> {
        let (mut row, mut sharing, now_ms) = (RowValues::default(), 0, now_ms());
        let shortens = self.keys_only || self.claim_check.is_some();
        for Parcel { row: packed, lane, .. } in parcels {
            row.read(packed.view());
            let shared_max = self.batch_bytes_max.min(lane.topic.message_bytes_max);
            if (1..self.batch_changes_max).contains(&sharing)
                && lane.form.extend(&row, shared_max, out)
            {
                sharing += 1;
                continue;
            }
            sharing = 1;
            if lane.form.write(&row, Extent::Whole, now_ms, out)?
                > if shortens { shared_max } else { lane.topic.message_bytes_max }
            {
                self.shorten(lane, &row, out).await?;
                sharing = 0;
            }
        }
        Ok(())
    }
}
