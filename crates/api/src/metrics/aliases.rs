//! Our series again, under the names and labels of TiKV-CDC and TiCDC.

use Conversion::{AsGauge, Count, Same, Sum};
use Label::{
    Capture, Cause, Changefeed, Fixed, Name, Namespace, Pd, SinkType, Store, Type, TypeOfKind,
};

use super::series::{Labels, Sample, Series};
use crate::split_id;

/// Their name, ours without `spanfeed_`, how it is converted, and their labels. Samples that end
/// up with the same labels are added.
pub(super) type Alias = (&'static str, &'static str, Conversion, &'static [Label]);

pub(super) const REGION_ERRORS: [&str; 2] =
    ["tikv_cdc_kvclient_event_feed_error_count", "ticdc_kvclient_event_feed_error_count"];
/// Ours and theirs. The last stands for all others.
const CAUSES: [(&str, &str); 6] = [
    ("not_leader", "NotLeader"),
    ("epoch_not_match", "EpochNotMatch"),
    ("region_not_found", "RegionNotFound"),
    ("duplicate", "DuplicateRequest"),
    ("stream", "SendRequestToStore"),
    ("unknown", "Unknown"),
];

#[derive(Clone, Copy)]
pub(super) enum Conversion {
    Same,
    /// A counter, as a gauge.
    AsGauge,
    /// Of a histogram, as a counter.
    Sum,
    Count,
}

#[derive(PartialEq)]
pub(super) enum Label {
    Capture,
    Pd,
    /// A feed's whole id.
    Changefeed,
    /// The two parts of that. `Name` is called `changefeed` too.
    Namespace,
    Name,
    Store,
    Fixed(&'static str, &'static str),
    // The rest are all called `type`.
    Type(&'static str),
    TypeOfKind,
    SinkType,
    Cause,
}

/// The labels that a node gives to all its series.
pub(super) struct Aliases {
    pub capture: String,
    pub pd: String,
}

impl Aliases {
    /// What is there before anything has happened, so that the first error shows as an increase.
    pub fn zeros() -> Series {
        let mut series = Series::default();
        let help = "Subscriptions that failed, by cause.";
        for (_, cause) in CAUSES {
            for name in REGION_ERRORS {
                series.add(name, help, &[("type", cause)], Sample::Counter(0.0));
            }
        }
        series
    }

    /// Adds the `aliases` of `ours` to `theirs`. `feed` is an id and its sink's type; without one,
    /// only the series of the whole node are added.
    pub fn add(
        &self,
        aliases: &[Alias],
        ours: &Series,
        feed: Option<(&str, &str)>,
        theirs: &mut Series,
    ) {
        for &(name, our_name, conversion, labels) in aliases {
            if feed.is_none() && (labels.contains(&Changefeed) || labels.contains(&Name)) {
                continue;
            }
            for (help, our_labels, sample) in ours.get(&format!("spanfeed_{our_name}")) {
                let fill_label =
                    |label| self.fill_label(label, our_labels, feed.unwrap_or_default());
                let labels: Vec<_> = labels.iter().map(fill_label).collect();
                let sample = match (conversion, sample) {
                    (Same, _) => sample.clone(),
                    (AsGauge, _) => Sample::Gauge(sample.value()),
                    (Count, Sample::Histogram { count, .. }) => Sample::Counter(*count as f64),
                    (Sum | Count, _) => Sample::Counter(sample.value()),
                };
                theirs.add(name, help, &labels, sample);
            }
        }
    }

    fn fill_label<'a>(
        &'a self,
        label: &Label,
        ours: &'a Labels,
        (id, sink_type): (&'a str, &'a str),
    ) -> (&'a str, &'a str) {
        let our = |name| ours.iter().find(|label| label.0 == name).map_or("", |label| &label.1);
        match *label {
            Capture => ("capture", &self.capture),
            Pd => ("pd", &self.pd),
            Changefeed => ("changefeed", id),
            Namespace => ("namespace", split_id(id).0),
            Name => ("changefeed", split_id(id).1),
            Store => ("store", our("store")),
            Fixed(name, value) => (name, value),
            Type(value) => ("type", value),
            TypeOfKind => ("type", our("kind")),
            SinkType => ("type", sink_type),
            Cause => {
                ("type", CAUSES.iter().find(|it| it.0 == our("cause")).map_or("Unknown", |it| it.1))
            }
        }
    }
}
