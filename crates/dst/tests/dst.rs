//! The fixed seeds that every change must pass.

use std::process::Command;

fn dst(args: &[&str]) -> String {
    let output = Command::new(env!("CARGO_BIN_EXE_spanfeed-dst")).args(args).output().unwrap();
    let said = String::from_utf8_lossy(&output.stdout).into_owned();
    assert!(output.status.success(), "{said}{}", String::from_utf8_lossy(&output.stderr));
    said
}

#[test]
fn the_first_seeds_pass_and_between_them_meet_every_fault() {
    let report = dst(&["seeds", "60"]);
    let faults = "Crash Signal Freeze Partition NoReplies Delay Reset Zombie DiskFull DiskDamage ClockStep \
                  EtcdElection EtcdCompaction BucketFlaky BucketFull TargetFull TargetSlow TargetRollsBack LateWrites \
                  CrashAmidLateWrites SlowScans StalledScans CarelessGc Pause Move Resign Resync \
                  CrashAtDdl CrashInDdlPause CrashInCopy";
    let paths = "spilled spread compacted overtaken repaired restored ddl-across-spans ddl-repeated \
                 barrier-refused CrashAfterRequestStored CrashAfterPlanStored CrashAfterStartWritten \
                 CrashAfterRowsWritten CrashAfterEndWritten";
    for what in faults.split(' ').chain(paths.split(' ')) {
        assert!(report.contains(&format!(" {what}=")), "no seed met {what}: {report}");
    }
}

/// The last line has a digest of every byte that crossed the network, and of when it did.
#[test]
fn a_seed_replays_exactly_with_its_logs() {
    let mut endings = Vec::new();
    for seed in ["1", "2", "3", "4"] {
        let replay = dst(&["replay", seed]);
        assert!(replay.contains("span starting"), "{replay}");
        assert_eq!(replay, dst(&["replay", seed]));
        endings.push(replay.lines().last().unwrap().to_owned());
    }
    assert!(endings[0].contains("digest") && endings[0] != endings[1], "{endings:?}");
}

#[test]
fn every_bug_that_can_be_planted_still_fits_the_code() {
    assert!(dst(&["plant", "--dry-run"]).lines().count() >= 10);
}

/// In this seed a node is cut off from etcd while it resyncs, and its successor starts over.
#[test]
fn a_resync_that_prunes_twice_deletes_nothing_that_the_target_has_applied_since() {
    let replay = dst(&["replay", "177"]);
    let landmarks = ["fault: Resync", "deleted the target's extra keys", "the lease is lost"];
    let landmark = |line: &str| landmarks.iter().position(|words| line.contains(words));
    let mut met = Vec::from_iter(replay.lines().filter_map(landmark));
    met.dedup();
    assert_eq!(met, [0, 1, 2, 1], "{replay}");
}

/// In 2044 a span's disk fills while it waits for a DDL behind a redo log. In 2369 only one of two
/// spans knows that they share a table which must lie in one. In 2404 a span with a full disk waits
/// for the others to log as far as it has, and in 8139 for a leader whose next barrier lies further.
#[test]
fn tables_go_on_where_spans_could_wait_for_each_other() {
    for seed in ["2044", "2369", "2404", "8139"] {
        assert!(dst(&["replay", seed, "--quiet"]).contains("ddl-across-spans"));
    }
}
