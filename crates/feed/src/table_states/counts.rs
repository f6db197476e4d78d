//! What a running span knows of its tables, as the API shows it.

use spanfeed_api::table_model::{HeldTable, TableCounts, Verdict, Verification};
use spanfeed_engine::{self as engine, Findings, Status};

pub fn span_counts(status: &Status, ids: &[i64]) -> TableCounts {
    let mut counts = TableCounts { ddl: status.due_ddl(), ..TableCounts::default() };
    let holds = status.holds.borrow().clone();
    counts.others_ts = holds.others_ts.0;
    for held in holds.tables {
        counts.held.push(HeldTable { db: held.db, table: held.table, ddl: held.statement });
    }
    for &id in ids {
        let rows = status.tables.rows_sent(id);
        if rows > 0 {
            counts.rows_sent.insert(id, rows);
        }
        if let Some(verification) = status.tables.verification(id).and_then(describe_verification) {
            counts.verifications.insert(id, verification);
        }
    }
    counts
}

/// `None` if nothing has been compared yet.
pub fn describe_verification(verification: engine::Verification) -> Option<Verification> {
    let Findings { compared, differences, repaired, unchecked, detail } = verification.findings;
    let verdict = match (differences, unchecked) {
        (0, 0) => Verdict::Equal,
        (0, _) => Verdict::NotChecked,
        _ => Verdict::Different,
    };
    Some(Verification {
        verdict,
        checked_at: verification.ts?.time().to_string(),
        equal_at: verification.equal_ts.map(|ts| ts.time().to_string()),
        compared,
        differences,
        repaired,
        unchecked,
        detail: (!detail.is_empty()).then_some(detail),
    })
}
