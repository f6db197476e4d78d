//! The driver's series. After `spanfeed_sink_`, each has the name that TiCDC gives it.

use spanfeed_core::metrics::{Histogram, IntCounter, IntGauge, Metrics, Sent};

#[derive(Clone)]
pub struct PipelineMetrics {
    pub sent: Sent,
    pub send_duration: Histogram,
    pub batch_size: Histogram,
    pub batch_duration: Histogram,
    pub jobs_encoding: IntGauge,
    pub jobs_unsent: IntGauge,
}

pub struct ClaimMetrics {
    pub duration: Histogram,
    pub count: IntCounter,
}

impl PipelineMetrics {
    pub fn new(metrics: &Metrics) -> Self {
        Self {
            sent: metrics.sent().clone(),
            send_duration: metrics.histogram(
                "sink_mq_worker_send_message_duration",
                "Seconds to hand one record to the producer",
                1e-6,
                20,
            ),
            batch_size: metrics.histogram(
                "sink_mq_worker_batch_size",
                "Changes in a batch",
                4.0,
                10,
            ),
            batch_duration: metrics.histogram(
                "sink_mq_worker_batch_duration",
                "Seconds to collect a batch, with the wait for its first change",
                0.001,
                12,
            ),
            jobs_encoding: metrics
                .int_gauge("sink_encoder_group_input_chan_size", "Jobs not yet encoded"),
            jobs_unsent: metrics
                .int_gauge("sink_encoder_group_output_chan_size", "Jobs not yet sent"),
        }
    }
}

impl ClaimMetrics {
    pub fn new(metrics: &Metrics) -> Self {
        Self {
            duration: metrics.histogram(
                "sink_mq_claim_check_send_message_duration",
                "Seconds to store one large message",
                0.001,
                20,
            ),
            count: metrics
                .counter("sink_mq_claim_check_send_message_count", "Large messages stored"),
        }
    }
}
