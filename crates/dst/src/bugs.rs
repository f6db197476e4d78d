//! Mistakes that a system like this one makes, and where each would be made here.

use crate::fault::Fault::*;
use crate::plan::Delivery::*;
use crate::plan::Plan;

pub struct Bug {
    pub name: &'static str,
    /// Under `crates`.
    pub file: &'static str,
    /// Text that occurs once in the file, with «the sound expression» marked.
    pub site: &'static str,
    pub mistake: &'static str,
    /// Whether a seed is likely to meet it. The others are not tried, which only saves time.
    pub suits: fn(&Plan) -> bool,
}

pub const BUGS: &[Bug] = &[
    Bug {
        name: "checkpoint-before-acknowledgement",
        file: "engine/src/pending_barriers.rs",
        site: "let confirmed = «receipt.confirmed().await»;",
        mistake: "true",
        suits: |plan| plan.has(TargetFull),
    },
    Bug {
        name: "resubscription-one-ts-late",
        file: "source/src/tracker/subscriptions.rs",
        site: "let checkpoint_ts = «piece.from.0»;",
        mistake: "piece.from.0 + 1",
        suits: |plan| plan.chaos[0],
    },
    Bug {
        name: "no-fencing",
        file: "cluster/src/member.rs",
        site: "self.fence.set(«until - FENCE_MARGIN»)",
        mistake: "until + Duration::from_secs(3600)",
        suits: |plan| plan.has(Zombie) && plan.is_raw() && plan.log.is_none() && plan.nodes > 1,
    },
    Bug {
        name: "no-margin-under-the-resolved-ts",
        file: "source/src/piece.rs",
        site: "«ts.minus(MARGIN)»",
        mistake: "ts",
        suits: |plan| plan.is_raw() && plan.keys > 12,
    },
    Bug {
        name: "merge-keeps-the-later-start",
        file: "source/src/pieces.rs",
        site: "«lower.from.min(upper.from)»",
        mistake: "lower.from.max(upper.from)",
        suits: |plan| plan.chaos[0],
    },
    Bug {
        name: "older-version-overtakes-newer",
        file: "order/src/window.rs",
        site: "«ts < entry.ts || (ts == entry.ts && event != entry.event)»",
        mistake: "false",
        suits: |plan| plan.delivery == Eager,
    },
    Bug {
        name: "commit-during-a-scan-is-dropped",
        file: "source/src/tracker/transactions.rs",
        site: "«matcher.take_deferred()»",
        mistake: "matcher.take_deferred().split_at(0).0.to_vec()",
        suits: |plan| !plan.is_raw() && plan.has(StalledScans) && plan.writes_per_sec > 4,
    },
    Bug {
        name: "checkpoint-passes-an-unsent-scan-row",
        file: "engine/src/raw_scans.rs",
        site: "«self.scans.iter().map(|(from, _)| *from).fold(through, Ts::min)»",
        mistake: "through",
        suits: |plan| plan.delivery == Ordered,
    },
    Bug {
        name: "repeat-takes-a-key-back",
        file: "engine/src/delivered.rs",
        site: "«change.ts() > checkpoint»",
        mistake: "true",
        suits: |plan| plan.delivery == Versions && plan.nodes > 1,
    },
    Bug {
        name: "second-prune-deletes-what-was-applied",
        file: "node/src/server/worker.rs",
        site: "«applied.fold(slot.state.copy_ts, Ts::max)»",
        mistake: "slot.state.copy_ts",
        suits: |plan| plan.delivery == Transactions && plan.has(Resync),
    },
    Bug {
        name: "spill-file-is-trusted",
        file: "order/src/sorter/disk.rs",
        site: "«checksum(records) != header.checksum»",
        mistake: "false",
        suits: |plan| plan.delivery != Eager && plan.is_cramped() && plan.has(DiskDamage),
    },
    Bug {
        name: "timed-out-write-cannot-land",
        file: "sink-tikv/src/writer.rs",
        site: "«matches!(refusal, StoreError::Undetermined(_))»",
        mistake: "false",
        suits: |plan| plan.is_raw() && plan.has(LateWrites) && plan.writes_per_sec > 4,
    },
    Bug {
        name: "successor-ignores-late-writes",
        file: "engine/src/pipeline.rs",
        site: "let may_have_late_writes = «!state.clean»;",
        mistake: "false",
        suits: |plan| plan.is_raw() && plan.has(CrashAmidLateWrites) && plan.write_timeout_secs > 5,
    },
    Bug {
        name: "expired-put-lives-for-ever",
        file: "sink-tikv/src/writer.rs",
        site: "«expires_at.checked_sub(now_secs).filter(|&left| left > 0)»",
        mistake: "Some(expires_at.saturating_sub(now_secs))",
        suits: |plan| plan.is_raw(),
    },
    Bug {
        name: "transaction-is-applied-in-parts",
        file: "sink-tikv/src/txn/mod.rs",
        site: "if «self.applied_ts.is_none()» {",
        mistake: "true",
        suits: |plan| plan.delivery == Transactions && plan.is_cramped(),
    },
    Bug {
        name: "transaction-is-applied-twice",
        file: "sink-tikv/src/txn/mod.rs",
        site: "«self.position.at(key).is_some_and(|applied| ts <= applied)»",
        mistake: "false",
        // A span starts from the target's record, so only a second pass repeats anything.
        suits: |plan| {
            plan.delivery == Transactions
                && plan.is_cramped()
                && plan.writes_per_sec > 10
                && plan.has(DiskDamage)
        },
    },
    Bug {
        name: "abandoned-lock-is-never-resolved",
        file: "tikv/src/txn/locks.rs",
        site: "request.current_ts = «now.0»;",
        mistake: "lock.lock_version",
        suits: |plan| !plan.is_raw(),
    },
    Bug {
        name: "checkpoint-of-the-fastest-span",
        file: "cluster/src/view.rs",
        site: "«feed.slots.iter().map(of).min()»",
        mistake: "feed.slots.iter().map(of).max()",
        suits: |plan| plan.nodes > 1,
    },
    Bug {
        name: "gc-hold-follows-the-clock",
        file: "cluster/src/gc.rs",
        site: "let asked = «needs.max(oldest)»;",
        mistake: "now.minus(Duration::from_secs(10))",
        suits: |plan| plan.has(Partition),
    },
    Bug {
        name: "gc-safepoint-is-not-read",
        file: "tikv/src/pd.rs",
        site: "Ok(Ts(«call.await?.safe_point»))",
        mistake: "0",
        suits: |plan| plan.has(CarelessGc),
    },
    Bug {
        name: "sink-runs-ahead-of-the-log",
        file: "redo/src/write/forwarder.rs",
        site: "«reader.ts() <= gate»",
        mistake: "true",
        suits: |plan| plan.log.is_some() && plan.nodes > 1,
    },
    Bug {
        name: "log-drops-the-sinks-refusal",
        file: "redo/src/write/forwarder.rs",
        site: "«receipt.was_refused()»",
        mistake: "false",
        suits: |plan| {
            plan.delivery == Transactions
                && plan.log.is_some()
                && !plan.disaster
                && plan.is_cramped()
                && plan.has(TargetRollsBack)
        },
    },
    Bug {
        name: "log-cuts-inside-a-scan",
        file: "redo/src/write/committer.rs",
        site: "«manifest.add_scans(&manifest_writer.span, &flush.scans)»",
        mistake: "()",
        suits: |plan| plan.is_raw() && plan.log.is_some(),
    },
    Bug {
        name: "lost-manifest-race-counts-as-won",
        file: "redo/src/manifest_writer.rs",
        site: "«writer.commits == turn.commits»",
        mistake: "true",
        suits: |plan| plan.log.is_some() && plan.nodes > 1,
    },
    Bug {
        name: "row-overtakes-a-ddl",
        file: "engine/src/tables/ddl_barrier.rs",
        site: "return «has_leader_stored»;",
        mistake: "true",
        suits: |plan| plan.has_tables() && plan.nodes > 1,
    },
    Bug {
        name: "ddl-overtakes-another-span",
        file: "engine/src/tables/ddl_barrier.rs",
        site: "«stored.others_ts > paused_at»",
        mistake: "true",
        suits: |plan| plan.has_tables() && plan.nodes > 1,
    },
    Bug {
        name: "row-comes-again-after-a-ddl",
        file: "engine/src/tables/ddl_barrier.rs",
        site: "have_others_stored && «has_leader_stored»",
        mistake: "true",
        suits: |plan| plan.has(CrashAtDdl),
    },
    Bug {
        name: "restarted-span-forgets-its-pause",
        file: "engine/src/tables/ddl_barrier.rs",
        site: "«self.state == State::Starting && !self.is_leader»",
        mistake: "false",
        suits: |plan| plan.has(CrashInDdlPause) && plan.nodes > 1,
    },
    Bug {
        name: "pause-outlasts-its-pass",
        file: "engine/src/tables/ddl_barrier.rs",
        site: "self.state = «State::Starting»;",
        mistake: "self.state",
        suits: |plan| plan.has_tables() && plan.has(TargetRollsBack) && plan.log.is_none(),
    },
    Bug {
        name: "leader-stays-behind-the-logs-cut",
        file: "engine/src/pass.rs",
        site: "«Barrier::splittable(start_ts, through, resolved)»",
        mistake: "Barrier::new(through, resolved)",
        suits: |plan| {
            plan.has_tables()
                && plan.log.is_some()
                && !plan.disaster
                && plan.nodes > 1
                && plan.has(DiskFull)
        },
    },
    Bug {
        name: "table-with-a-unique-key-stays-cut",
        file: "engine/src/tables/table_pass.rs",
        site: "!self.needs_whole_tables && «table.is_divisible()»",
        mistake: "true",
        suits: |plan| plan.has_tables() && plan.nodes > 1,
    },
    Bug {
        name: "schema-changes-before-its-ts",
        file: "engine/src/tables/decode_stage.rs",
        site: "«it.ts <= through»",
        mistake: "true",
        suits: |plan| plan.has_tables(),
    },
    Bug {
        name: "rows-do-not-wait-for-the-ddl-puller",
        file: "source/src/tracker/parking.rs",
        site: "map_or(Ts::MAX, |wanted| «wanted.through»)",
        mistake: "Ts::MAX",
        suits: |plan| plan.has_tables(),
    },
    Bug {
        name: "deletes-need-no-old-values",
        file: "engine/src/pass.rs",
        site: "«has_tables || !capabilities.ignores_old_values»",
        mistake: "!capabilities.ignores_old_values",
        suits: |plan| plan.table_sink.ignores_old_values && plan.log.is_none(),
    },
    Bug {
        name: "copy-step-goes-out-before-it-is-stored",
        file: "engine/src/tables/table_pass.rs",
        site: "«copies.schedule.horizon(stored_ts)»",
        mistake: "Ts::MAX",
        suits: |plan| plan.has(CrashInCopy) && plan.log.is_none(),
    },
    Bug {
        name: "change-overtakes-the-copy-of-its-row",
        file: "engine/src/tables/decode_stage.rs",
        site: "«self.uncopied.contains(change.key)»",
        mistake: "false",
        suits: |plan| plan.has(CrashInCopy),
    },
    Bug {
        name: "checkpoint-enters-a-copy",
        file: "engine/src/state.rs",
        site: "«sinces.map(Ts::previous).fold(resume_ts, Ts::min)»",
        mistake: "resume_ts",
        suits: |plan| plan.has(CrashInCopy),
    },
    Bug {
        name: "log-forgets-a-copy",
        file: "redo/src/write/committer.rs",
        site: "«manifest.add_copy_period(period)»",
        mistake: "()",
        suits: |plan| plan.has(CrashInCopy) && plan.disaster,
    },
];
