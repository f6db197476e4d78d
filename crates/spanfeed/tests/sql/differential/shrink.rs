//! Leaves steps out of a failing script for as long as it fails in the same way.

use crate::fault::{Fault, FaultKind, caught};
use crate::feeds::{Plan, Route};
use crate::run::Run;
use crate::script::{Script, Step};

const ATTEMPTS_MAX: usize = 80;

pub async fn shrink(mut script: Script, routes: &[Route], fault: &Fault) -> Script {
    let mut attempts = 0;
    let mut chunk = script.steps.len() / 2;
    while chunk > 0 {
        let mut end = script.steps.len();
        while end > 0 && attempts < ATTEMPTS_MAX {
            let start = end.saturating_sub(chunk);
            let mut shorter = script.clone();
            let kept = script.steps[start..end].iter().filter(|step| is_essential(step));
            shorter.steps.splice(start..end, kept.cloned());
            end = start;
            if shorter == script {
                continue;
            }
            attempts += 1;
            if fails_alike(&shorter, routes, fault).await {
                script = shorter;
            }
        }
        chunk /= 2;
    }
    script
}

fn is_essential(step: &Step) -> bool {
    match step {
        Step::Sql(statement) => statement.sql.starts_with("CREATE DATABASE"),
        _ => *step == Step::FeedStarts,
    }
}

async fn fails_alike(script: &Script, routes: &[Route], fault: &Fault) -> bool {
    let mut run = Run::begin(Plan::of(script, routes.to_vec()), true).await;
    let outcome = caught(run.play(script)).await;
    run.clean_up().await;
    outcome.is_err_and(|other| other.kind == fault.kind && gist(&other) == gist(fault))
}

/// The start of the first difference or of the feed's error, without its numbers.
fn gist(fault: &Fault) -> String {
    let line = match fault.kind {
        FaultKind::Differs | FaultKind::FalseAlarm => fault.detail.lines().nth(1),
        FaultKind::Stopped => fault.detail.lines().last(),
        FaultKind::Stalled | FaultKind::Harness => None,
    };
    line.unwrap_or_default().chars().filter(|it| !it.is_ascii_digit()).take(60).collect()
}
