//! Samples that can be added up, which Prometheus's own types cannot.

use std::collections::BTreeMap;

use prometheus::TextEncoder;
use prometheus::proto::{self, MetricFamily, MetricType};

/// In order of name.
pub(super) type Labels = Vec<(String, String)>;

/// Gauges of which a sum means nothing, by how their names end. A feed is as late as its worst span.
const HIGHEST: [&str; 6] =
    ["_lag_seconds", "_age_seconds", "_latency", "compression_ratio", "_per_request", "_stalled"];
const LOWEST: [&str; 2] = ["_time_seconds", "copied_ratio"];

#[derive(Clone, Default)]
pub(super) struct Series(BTreeMap<String, Family>);

#[derive(Clone)]
struct Family {
    help: String,
    samples: BTreeMap<Labels, Sample>,
}

#[derive(Clone)]
pub(super) enum Sample {
    Counter(f64),
    Gauge(f64),
    /// Each bucket is an upper bound and a cumulative count. One that has seen nothing has no
    /// buckets, since with many idle feeds those would be most of a scrape.
    Histogram {
        count: u64,
        sum: f64,
        buckets: Vec<(f64, u64)>,
    },
}

impl Series {
    pub fn add(&mut self, name: &str, help: &str, labels: &[(&str, &str)], sample: Sample) {
        let mut labels: Labels =
            labels.iter().map(|&(name, it)| (name.into(), it.into())).collect();
        labels.sort_unstable();
        self.insert(name, help, labels, sample);
    }

    pub fn add_gathered(&mut self, families: &[MetricFamily]) {
        for family in families {
            for metric in family.get_metric() {
                let labels: Vec<_> =
                    metric.get_label().iter().map(|it| (it.name(), it.value())).collect();
                self.add(
                    family.name(),
                    family.help(),
                    &labels,
                    Sample::read(family.get_field_type(), metric),
                );
            }
        }
    }

    pub fn add_all(&mut self, other: Self) {
        for (name, Family { help, samples }) in other.0 {
            for (labels, sample) in samples {
                self.insert(&name, &help, labels, sample);
            }
        }
    }

    pub fn drop_gauges(&mut self) {
        for family in self.0.values_mut() {
            family.samples.retain(|_, sample| !matches!(sample, Sample::Gauge(_)));
        }
        self.0.retain(|_, family| !family.samples.is_empty());
    }

    /// The help text, labels and value of each sample under `name`.
    pub fn get(&self, name: &str) -> impl Iterator<Item = (&str, &Labels, &Sample)> {
        self.0.get(name).into_iter().flat_map(|family| {
            family.samples.iter().map(|(labels, sample)| (family.help.as_str(), labels, sample))
        })
    }

    /// In Prometheus's text format.
    pub fn into_text(self) -> String {
        let mut text = String::new();
        for (name, Family { help, samples }) in self.0 {
            let mut family = MetricFamily::default();
            family.set_name(name);
            family.set_help(help);
            for (labels, sample) in samples {
                let (kind, metric) = sample.write(labels);
                family.set_field_type(kind);
                family.mut_metric().push(metric);
            }
            TextEncoder::new().encode_utf8(&[family], &mut text).expect("no family is empty");
        }
        text
    }

    fn insert(&mut self, name: &str, help: &str, labels: Labels, sample: Sample) {
        let new = || Family { help: help.into(), samples: BTreeMap::new() };
        let samples = &mut self.0.entry(name.into()).or_insert_with(new).samples;
        match samples.get_mut(&labels) {
            Some(known) => known.merge(name, &sample),
            None => {
                samples.insert(labels, sample);
            }
        }
    }
}

impl Sample {
    /// Of a histogram, the sum of what it has seen.
    pub fn value(&self) -> f64 {
        let (Self::Counter(value) | Self::Gauge(value) | Self::Histogram { sum: value, .. }) = self;
        *value
    }

    fn merge(&mut self, name: &str, other: &Self) {
        let is_among = |endings: &[&str]| endings.iter().any(|ending| name.ends_with(ending));
        match self {
            Self::Gauge(value) if is_among(&HIGHEST) => *value = value.max(other.value()),
            Self::Gauge(value) if is_among(&LOWEST) => *value = value.min(other.value()),
            Self::Gauge(value) | Self::Counter(value) => *value += other.value(),
            Self::Histogram { count: 0, .. } => *self = other.clone(),
            Self::Histogram { count, sum, buckets } => {
                if let Self::Histogram { count: more, buckets: others, .. } = other {
                    *count += more;
                    *sum += other.value();
                    for ((_, total), (_, added)) in buckets.iter_mut().zip(others) {
                        *total += added;
                    }
                }
            }
        }
    }

    fn read(kind: MetricType, metric: &proto::Metric) -> Self {
        match kind {
            MetricType::COUNTER => Self::Counter(metric.get_counter().get_value()),
            MetricType::GAUGE => Self::Gauge(metric.get_gauge().get_value()),
            _ => {
                let histogram = metric.get_histogram();
                let count = histogram.get_sample_count();
                let sum = histogram.get_sample_sum();
                let buckets = if count > 0 { histogram.get_bucket() } else { &[] };
                let buckets =
                    buckets.iter().map(|bucket| (bucket.upper_bound(), bucket.cumulative_count()));
                Self::Histogram { count, sum, buckets: buckets.collect() }
            }
        }
    }

    fn write(self, labels: Labels) -> (MetricType, proto::Metric) {
        let pair = |(name, value)| {
            let mut pair = proto::LabelPair::default();
            pair.set_name(name);
            pair.set_value(value);
            pair
        };
        let mut metric = proto::Metric::from_label(labels.into_iter().map(pair).collect());
        let kind = match self {
            Self::Counter(value) => {
                let mut counter = proto::Counter::default();
                counter.set_value(value);
                metric.set_counter(counter);
                MetricType::COUNTER
            }
            Self::Gauge(value) => {
                let mut gauge = proto::Gauge::default();
                gauge.set_value(value);
                metric.set_gauge(gauge);
                MetricType::GAUGE
            }
            Self::Histogram { count, sum, buckets } => {
                let bucket = |(bound, count)| {
                    let mut bucket = proto::Bucket::default();
                    bucket.set_upper_bound(bound);
                    bucket.set_cumulative_count(count);
                    bucket
                };
                let mut histogram = proto::Histogram::default();
                histogram.set_sample_count(count);
                histogram.set_sample_sum(sum);
                histogram.set_bucket(buckets.into_iter().map(bucket).collect());
                metric.set_histogram(histogram);
                MetricType::HISTOGRAM
            }
        };
        (kind, metric)
    }
}

#[cfg(test)]
mod tests {
    use spanfeed_core::metrics::Metrics;

    use super::*;

    #[test]
    fn the_spans_of_a_feed_add_up_except_where_the_worst_one_counts() {
        let mut series = Series::default();
        for (value, seen) in [(2.0, &[][..]), (5.0, &[1.0, 2.0]), (3.0, &[]), (4.0, &[2.0, 9.0])] {
            let span = Metrics::new("a");
            for name in ["x_bytes", "x_lag_seconds", "x_time_seconds"] {
                span.gauge(name, "Help.").set(value);
            }
            let sizes = span.histogram("x_sizes", "Help.", 1.0, 2);
            seen.iter().for_each(|&size| sizes.observe(size));
            series.add_gathered(&span.gather());
        }
        let text = series.into_text().replace("feed=\"a\"", "");
        let lines: Vec<_> = text.lines().filter_map(|it| it.strip_prefix("spanfeed_x_")).collect();
        assert_eq!(
            lines.join(" | "),
            "bytes{} 14 | lag_seconds{} 5 | sizes_bucket{,le=\"1\"} 1 | sizes_bucket{,le=\"2\"} 3 | \
             sizes_bucket{,le=\"+Inf\"} 4 | sizes_sum{} 14 | sizes_count{} 4 | time_seconds{} 2"
        );
    }
}
