//! Brings what a round finds into the feed's status, its metrics and its log.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use spanfeed_core::metrics::{Gauge, GaugeVec, IntCounter, Metrics};
use spanfeed_core::{Error, ErrorKind, Ts};
use spanfeed_engine::{Findings, Round, RoundPosition, Status, Verification, VerifyRecord};
use spanfeed_tidb::CatalogTable;

/// A feed of more tables has no series for each.
const LABELLED_TABLES_MAX: usize = 100;
/// After so many tables of a round could not be compared, the others keep no text about why.
const DETAILS_MAX: u64 = 10_000;

pub(crate) struct Recorder {
    status: Status,
    redact: fn(&str) -> String,
    labels_tables: AtomicBool,
    compared: IntCounter,
    repaired: IntCounter,
    differences: Gauge,
    unchecked: Gauge,
    round_time: Gauge,
    equal_time: Gauge,
    table_differences: GaugeVec,
    table_equal_time: GaugeVec,
}

impl Recorder {
    pub fn new(
        status: Status,
        metrics: &Metrics,
        record: VerifyRecord,
        redact: fn(&str) -> String,
    ) -> Self {
        let by_table = |name, help| metrics.gauges(name, help, &["table"]);
        let recorder = Self {
            status,
            redact,
            labels_tables: AtomicBool::new(false),
            compared: metrics
                .counter("verify_compared_total", "Rows or keys compared with the target's."),
            repaired: metrics.counter("verify_repaired_total", "Rows or keys repaired."),
            differences: metrics
                .gauge("verify_differences", "Rows, keys and definitions known to differ."),
            unchecked: metrics.gauge(
                "verify_unchecked",
                "Tables that could not be compared, or 1 if the round cannot go on.",
            ),
            round_time: metrics
                .gauge("verify_round_time_seconds", "The start of the last whole round, or 0."),
            equal_time: metrics.gauge(
                "verify_equal_time_seconds",
                "The start of the last round that found all equal, or 0.",
            ),
            table_differences: by_table("verify_table_differences", "The same for one table."),
            table_equal_time: by_table(
                "verify_table_equal_time_seconds",
                "When the table was last found equal, or 0.",
            ),
        };
        recorder.update(|stored| *stored = record);
        recorder
    }

    /// Does nothing while a round is under way.
    pub fn begin_round(&self, now: Ts) {
        self.update(|record| {
            record.round.get_or_insert(Round { ts: now, ..Round::default() });
        });
    }

    pub fn position(&self) -> RoundPosition {
        self.round().position
    }

    /// All before `position` has been compared.
    pub fn advance(&self, position: RoundPosition, findings: &Findings) {
        self.compared.inc_by(findings.compared);
        self.repaired.inc_by(findings.repaired);
        if findings.repaired > 0 {
            tracing::warn!(count = findings.repaired, "repaired differences in the target");
        }
        if findings.differences > 0 && self.round().findings.differences == 0 {
            // The detail has a key, which is the user's data.
            tracing::error!("the target differs from the source; the feed's status says where");
        }
        self.update(|record| {
            record.failure = None;
            let round = record.round.get_or_insert_default();
            round.position = position;
            round.findings.add(findings);
        });
    }

    pub fn end_round(&self) {
        let Round { ts, findings, .. } = self.round();
        let Findings { compared, differences, unchecked, .. } = &findings;
        let was_unchecked = self.record().last.findings.unchecked > 0;
        if *unchecked > 0 && !was_unchecked {
            tracing::warn!(unchecked, "some tables cannot be compared with the target");
        }
        tracing::debug!(compared, differences, unchecked, "the target has been compared");
        self.update(|record| {
            record.last.replace(ts, findings);
            record.round = None;
            record.failure = None;
        });
    }

    /// The round keeps its position.
    pub fn interrupt_round(&self, error: &Error) {
        let why = self.unchecked(error).detail;
        if self.record().failure.is_none() {
            tracing::warn!("cannot compare the target with the source: {why}");
        }
        self.update(|record| record.failure = Some(why));
    }

    pub fn unchecked(&self, error: &Error) -> Findings {
        // The error's own advice is for a feed that has lost changes.
        if error.kind() == ErrorKind::Lost {
            return Findings::unchecked("the source collected a snapshot while it was being read");
        }
        Findings::unchecked(&(self.redact)(&error.to_string()))
    }

    /// Forgets every other table.
    pub fn set_tables(&self, tables: &BTreeMap<i64, Arc<CatalogTable>>) {
        self.status.tables.retain_verifications(|id| tables.contains_key(&id));
        self.labels_tables.store(tables.len() <= LABELLED_TABLES_MAX, Ordering::Relaxed);
        self.table_differences.reset();
        self.table_equal_time.reset();
        for (&id, table) in tables {
            if let Some(verification) = self.table(id) {
                self.label(table, &verification);
            }
        }
    }

    fn table(&self, id: i64) -> Option<Verification> {
        self.status.tables.verification(id)
    }

    /// After a restart, only the first table that differed is remembered, with the count of all.
    pub fn known_differences(&self, id: i64, table: &CatalogTable) -> Findings {
        let findings = match self.table(id) {
            Some(verification) => verification.findings,
            None => {
                let last = self.record().last.findings;
                if last.detail.contains(&table.to_string()) { last } else { Findings::default() }
            }
        };
        match findings.differences {
            0 => Findings::default(),
            count => Findings::different(count, &findings.detail),
        }
    }

    /// Takes the outcome of the table's comparison that began at `ts`.
    pub fn set_table(&self, id: i64, table: &CatalogTable, ts: Ts, mut findings: Findings) {
        if findings.differences == 0 && self.round().findings.unchecked > DETAILS_MAX {
            findings.detail = String::new();
        }
        let mut verification = self.table(id).unwrap_or_default();
        verification.replace(ts, findings);
        self.label(table, &verification);
        self.status.tables.set_verification(id, verification);
    }

    fn label(&self, table: &CatalogTable, verification: &Verification) {
        if !self.labels_tables.load(Ordering::Relaxed) {
            return;
        }
        let (db, name) = table.names();
        let label = [format!("{db}.{name}")];
        let differences = verification.findings.differences;
        self.table_differences.with_label_values(&label).set(differences as f64);
        self.table_equal_time.with_label_values(&label).set(unix_seconds(verification.equal_ts));
    }

    fn record(&self) -> VerifyRecord {
        self.status.verify_record().unwrap_or_default()
    }

    fn round(&self) -> Round {
        self.record().round.unwrap_or_default()
    }

    fn update(&self, change: impl FnOnce(&mut VerifyRecord)) {
        let mut record = self.record();
        change(&mut record);
        let findings = record.summary().unwrap_or_default().findings;
        self.differences.set(findings.differences as f64);
        self.unchecked.set(findings.unchecked as f64);
        self.round_time.set(unix_seconds(record.last.ts));
        self.equal_time.set(unix_seconds(record.last.equal_ts));
        self.status.set_verify_record(record);
    }
}

fn unix_seconds(ts: Option<Ts>) -> f64 {
    ts.map_or(0.0, |ts| ts.unix_ms() as f64 / 1000.0)
}
