//! Samples that can be added up, which Prometheus's own types cannot.

use std::collections::BTreeMap;

use prometheus::proto::{self, MetricFamily, MetricType};

pub(super) type Labels = BTreeMap<String, String>;

/// Gauges of which a sum means nothing, by how their names end. A feed is as late as its worst span.
const HIGHEST: [&str; 4] = ["_lag_seconds", "_latency", "compression_ratio", "_per_request"];
const LOWEST: [&str; 2] = ["checkpoint_time_seconds", "copied_ratio"];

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
    /// Each bucket is an upper bound and a cumulative count.
    Histogram { count: u64, sum: f64, buckets: Vec<(f64, u64)> },
}

impl Series {
    pub fn add(&mut self, name: &str, help: &str, labels: Labels, sample: Sample) {
        let new = || Family { help: help.into(), samples: BTreeMap::new() };
        let samples = &mut self.0.entry(name.into()).or_insert_with(new).samples;
        match samples.get_mut(&labels) {
            Some(known) => known.merge(name, &sample),
            None => drop(samples.insert(labels, sample)),
        }
    }

    /// Leaves out histograms that have seen nothing: with many idle feeds they are most of a scrape.
    pub fn add_gathered(&mut self, families: &[MetricFamily]) {
        for family in families {
            for metric in family.get_metric() {
                let Some(sample) = Sample::read(family.get_field_type(), metric) else { continue };
                let labels = metric.get_label().iter().map(|it| (it.name().into(), it.value().into()));
                self.add(family.name(), family.help(), labels.collect(), sample);
            }
        }
    }

    pub fn add_all(&mut self, other: Self) {
        for (name, Family { help, samples }) in other.0 {
            samples.into_iter().for_each(|(labels, sample)| self.add(&name, &help, labels, sample));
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

    pub fn into_families(self) -> Vec<MetricFamily> {
        let family = |(name, Family { help, samples }): (String, Family)| {
            let mut family = MetricFamily::default();
            family.set_name(name);
            family.set_help(help);
            for (labels, sample) in samples {
                let (kind, metric) = sample.write(labels);
                family.set_field_type(kind);
                family.mut_metric().push(metric);
            }
            family
        };
        self.0.into_iter().map(family).collect()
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
            Self::Histogram { count, sum, buckets } => {
                if let Self::Histogram { count: more, buckets: others, .. } = other {
                    (*count, *sum) = (*count + more, *sum + other.value());
                    buckets.iter_mut().zip(others).for_each(|(bucket, other)| bucket.1 += other.1);
                }
            }
        }
    }

    fn read(kind: MetricType, metric: &proto::Metric) -> Option<Self> {
        match kind {
            MetricType::COUNTER => Some(Self::Counter(metric.get_counter().get_value())),
            MetricType::GAUGE => Some(Self::Gauge(metric.get_gauge().get_value())),
            _ => {
                let histogram = metric.get_histogram();
                let (count, sum) = (histogram.get_sample_count(), histogram.get_sample_sum());
                let buckets = histogram.get_bucket().iter();
                let buckets = buckets.map(|bucket| (bucket.upper_bound(), bucket.cumulative_count()));
                (count > 0).then(|| Self::Histogram { count, sum, buckets: buckets.collect() })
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

pub(super) fn labels(pairs: &[(&str, &str)]) -> Labels {
    pairs.iter().map(|&(name, value)| (name.into(), value.into())).collect()
}
