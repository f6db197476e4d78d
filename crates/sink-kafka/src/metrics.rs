//! The producer's series. After `spanfeed_sink_`, each has the name that TiCDC gives it.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Duration;

use rdkafka::Statistics;
use spanfeed_core::metrics::{GaugeVec, Metrics};

pub struct ProducerMetrics {
    in_flight: GaugeVec,
    /// Bytes out, requests and responses.
    rates: [GaugeVec; 3],
    latency: GaugeVec,
    compression_ratio: GaugeVec,
    records_per_request: GaugeVec,
    last: Mutex<Totals>,
}

/// librdkafka's running totals, which rates are worked out from.
#[derive(Default)]
struct Totals {
    age_us: i64,
    records: i64,
    record_bytes: i64,
    produce_requests: i64,
    /// By broker, in the order of [`ProducerMetrics::rates`].
    traffic: HashMap<i32, [u64; 3]>,
}

impl ProducerMetrics {
    /// Between librdkafka's reports.
    pub const INTERVAL: Duration = Duration::from_secs(5);

    pub fn new(metrics: &Metrics) -> Self {
        let gauges = |name, help, labels| {
            metrics.gauges(&format!("sink_kafka_producer_{name}"), help, labels)
        };
        Self {
            in_flight: gauges("in_flight_requests", "Requests that await an answer", &["broker"]),
            rates: [
                gauges("outgoing_byte_rate", "Bytes sent a second", &["broker"]),
                gauges("request_rate", "Requests a second", &["broker"]),
                gauges("response_rate", "Responses a second", &["broker"]),
            ],
            latency: gauges(
                "request_latency",
                "Seconds from request to answer",
                &["broker", "type"],
            ),
            compression_ratio: gauges(
                "compression_ratio",
                "Bytes of records for each byte sent",
                &["type"],
            ),
            records_per_request: gauges(
                "records_per_request",
                "Records in a produce request",
                &["type"],
            ),
            last: Mutex::default(),
        }
    }

    pub fn observe(&self, now: &Statistics) {
        let mut last = self.last.lock().expect("no panic under this lock");
        let mut totals = Totals {
            age_us: now.age,
            records: now.txmsgs,
            record_bytes: now.txmsg_bytes,
            ..Totals::default()
        };
        // The reports of an idle time are not read.
        let seconds =
            ((now.age - last.age_us).max(1) as f64 / 1e6).min(Self::INTERVAL.as_secs_f64());
        // Bootstrap addresses and coordinators are listed too, without an id.
        for broker in now.brokers.values().filter(|broker| broker.nodeid >= 0) {
            let id = &*broker.nodeid.to_string();
            let traffic = [broker.txbytes, broker.tx, broker.rx];
            let before = last.traffic.get(&broker.nodeid).copied().unwrap_or_default();
            for ((rate, total), before) in self.rates.iter().zip(traffic).zip(before) {
                rate.with_label_values(&[id]).set(total.saturating_sub(before) as f64 / seconds);
            }
            self.in_flight.with_label_values(&[id]).set(broker.waitresp_cnt as f64);
            for (kind, micros) in
                broker.rtt.iter().flat_map(|rtt| [("avg", rtt.avg), ("p99", rtt.p99)])
            {
                self.latency.with_label_values(&[id, kind]).set(micros as f64 / 1e6);
            }
            totals.traffic.insert(broker.nodeid, traffic);
            totals.produce_requests += broker.req.get("Produce").copied().unwrap_or(0);
        }
        let set_ratio = |gauges: &GaugeVec, above: i64, below: i64| {
            if above > 0 && below > 0 {
                gauges.with_label_values(&["avg"]).set(above as f64 / below as f64);
            }
        };
        let bytes_sent = now.topics.values().map(|topic| topic.batchsize.sum).sum();
        set_ratio(&self.compression_ratio, totals.record_bytes - last.record_bytes, bytes_sent);
        let requests = totals.produce_requests - last.produce_requests;
        set_ratio(&self.records_per_request, totals.records - last.records, requests);
        *last = totals;
    }
}
