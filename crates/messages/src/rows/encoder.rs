//! Turns the rows of one partition into messages.

use std::sync::Arc;

use spanfeed_codec::Messages;
use spanfeed_codec::rows::{Extent, TableEncoder, now_ms};
use spanfeed_core::key::Readable;
use spanfeed_core::{Error, Result};
use spanfeed_schema::{Row, RowValues};
use spanfeed_tidb::RoutingKey;

use crate::claim::ClaimWriter;
use crate::pipeline::Encoder;
use crate::transport::Topic;

pub struct RowEncoder {
    /// The most rows that share a message, and the largest message that they share.
    pub batch_rows_max: usize,
    pub batch_bytes_max: usize,
    /// A row that is too large goes as its handle key.
    pub sends_keys_only: bool,
    pub claims: Option<ClaimWriter>,
    /// What the brokers call a topic's size limit.
    pub size_setting: &'static str,
}

/// A row that has been given its partition, with its table's encoder.
pub struct RoutedRow {
    pub row: Row,
    /// A message with a routing key holds only its one row.
    pub key: Option<RoutingKey>,
    pub encoder: Arc<dyn TableEncoder>,
}

impl Encoder for RowEncoder {
    type Item = RoutedRow;

    async fn encode(&self, topic: &Topic, rows: &[RoutedRow], out: &mut Messages) -> Result<()> {
        let shared_bytes_max = self.batch_bytes_max.min(topic.message_bytes_max);
        let can_shorten = self.sends_keys_only || self.claims.is_some();
        let whole_bytes_max = if can_shorten { shared_bytes_max } else { topic.message_bytes_max };
        let now_ms = now_ms();
        let mut values = RowValues::default();
        let mut sharing = 0;
        for routed in rows {
            values.read(routed.row.view());
            if (1..self.batch_rows_max).contains(&sharing)
                && routed.encoder.extend(&values, shared_bytes_max, out)
            {
                sharing += 1;
                continue;
            }
            sharing = 1;
            if routed.encoder.write(&values, Extent::Whole, now_ms, out)? > whole_bytes_max {
                self.shorten(topic, routed, &values, out).await?;
                sharing = 0;
            }
            if let Some(key) = &routed.key {
                key.with_text(|key| out.set_last_key(key));
                sharing = 0;
            }
        }
        Ok(())
    }
}

impl RowEncoder {
    /// Puts what can be sent in place of the last message, which is too large.
    async fn shorten(
        &self,
        topic: &Topic,
        RoutedRow { row, encoder, .. }: &RoutedRow,
        values: &RowValues<'_>,
        out: &mut Messages,
    ) -> Result<()> {
        let check = |size: usize, advice: &str| {
            if size <= topic.message_bytes_max {
                return Ok(());
            }
            Err(Error::invalid(format!(
                "the row of table {} at key \"{}\", ts {}, is too large: it takes {size} bytes, and topic {} takes {}. \
                 Raise the topic's {}{advice}",
                row.table().schema,
                Readable(row.key()),
                row.ts(),
                topic.name,
                topic.message_bytes_max,
                self.size_setting,
            )))
        };
        let whole = out.split_off_last();
        if let Some(claims) = &self.claims {
            let claim = claims.reserve(row.ts(), claims.layout());
            check(encoder.write(values, Extent::Claim(&claim.location), now_ms(), out)?, "")?;
            claims.store(claim, &whole.get(0)).await
        } else if self.sends_keys_only {
            check(encoder.write(values, Extent::KeyOnly, now_ms(), out)?, "")
        } else {
            check(whole.get(0).size(), ", or set large-message-handle-option")
        }
    }
}
