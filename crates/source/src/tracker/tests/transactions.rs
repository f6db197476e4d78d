//! Transactional rows. Each transaction starts at 20.

use spanfeed_order::Spill;

use super::*;

/// One region whose scan is running.
fn scanning(prewrite_bytes: usize, disk_bytes: usize) -> Rig {
    let transactions = Transactions {
        prewrites: Budget::new(prewrite_bytes),
        spill: Spill { directory: "unwritten".into(), disk: Budget::new(disk_bytes) },
        old_values: true,
        two_way: false,
    };
    let mut rig = Rig::with(regions(1, &[(1, "", "", 1)]), true, 1 << 20, Some(transactions));
    assert_eq!(rig.take(), "open s1; s1 +1 ..@10");
    rig
}

impl Rig {
    /// One event of rows: `key=value` prewrites (`#n` adds a generation, and the value `long` is
    /// one), `key@seconds` commits, `key=value@seconds` whole changes, `!key` rollbacks and `init`.
    fn txn(&mut self, rows: &str) -> &mut Self {
        let row = |text: &str| {
            let (text, generation) = text.split_once('#').unwrap_or((text, "0"));
            let (text, seconds) = text.split_once('@').unwrap_or((text, "0"));
            let (key, value) = text.split_once('=').map_or((text, None), |(k, v)| (k, Some(v)));
            let kind = match (key, value, seconds) {
                ("init", ..) => RowType::Initialized,
                (_, Some(_), "0") => RowType::Prewrite,
                (_, Some(_), _) => RowType::Committed,
                (_, None, "0") => RowType::Rollback,
                (_, None, _) => RowType::Commit,
            };
            cdcpb::Row {
                r#type: kind.into(),
                op_type: OpType::Put.into(),
                key: key.trim_start_matches('!').to_owned().into(),
                value: value.unwrap_or_default().replace("long", &"long".repeat(100)).into(),
                old_value: value.map_or("", |_| "old").into(),
                start_ts: secs(20).0,
                commit_ts: secs(seconds.parse().unwrap()).0,
                generation: generation.parse().unwrap(),
                ..Default::default()
            }
        };
        self.send(
            1,
            event::Event::Entries(cdcpb::Entries { entries: rows.split(' ').map(row).collect() }),
        )
    }

    fn values(&mut self) -> String {
        let show = |change: Change| {
            assert_eq!((change.start_ts(), change.old_value()), (secs(20), &b"old"[..]));
            let text = format!("{}={}", change.key().escape_ascii(), change.value().escape_ascii());
            text.replace(&"long".repeat(100), "long")
        };
        self.log.clear();
        self.backlog.drain(..).map(show).collect::<Vec<_>>().join(" ")
    }
}

#[test]
fn every_legal_order_gives_the_committed_value_once() {
    for (rows, expected) in [
        ("init a=1 b=long c= a@30 b@30 c@30", "a=1 b=long c="),
        ("init a=1 !a !a !b b=2 b@9", ""),
        ("a@30 !b a=long b=2 init", "a=long"),
        ("a@30 a=1@30 init", "a=1"),
        ("a= a@30 a=long init", "a=long"),
        ("a=long a= a@30 init", "a=long"),
        ("a=1 a=1 init a=1 a@30", "a=1"),
        ("a=long init a=2 a=long a=3 a@30", "a=3"),
        ("a=2#2 a=long#1 init a@30", "a=2"),
        ("init a=long#1 a=#2 a@30", "a="),
    ] {
        let mut rig = scanning(1 << 20, 0);
        assert_eq!(rig.txn(rows).mark(1, 97).values(), expected, "{rows}");
        assert_eq!(rig.resolved(), 97, "{rows}");
    }
}

#[test]
fn a_commit_that_cannot_be_matched_is_scanned_again_once_its_transaction_is_over() {
    for (rows, prewrite_bytes) in [
        ("init a@30", 1 << 20),
        ("a=long a=2 init a@30", 1 << 20),
        ("init a=long a= a@30", 1 << 20),
        ("init a=long b=long a@30 b@30", 1000),
        ("a@30 a=long b=long init", 1000),
        ("a=long b=long a@30 init", 1000),
    ] {
        let mut rig = scanning(prewrite_bytes, 0);
        assert_eq!(rig.txn(rows).mark(1, 20).take(), "", "{rows}");
        assert_eq!(rig.mark(1, 97).take(), "close s1; open s2; s2 +1 ..@29", "{rows}");
        assert_eq!(rig.txn("a=1@30 init").mark(1, 97).values(), "a=1");
        assert_eq!(rig.resolved(), 97);
    }
}

#[test]
fn prewrites_past_their_share_go_to_disk_and_the_budget_comes_back() {
    let mut rig = scanning(4000, 1 << 20);
    let budget = rig.tracker.config.transactions.clone().unwrap().prewrites;
    rig.txn("init a=long b=long c=long d=long e=long f=long g=long h=long i=long j=long k=long");
    assert!((1..2000).contains(&budget.used()), "{}", budget.used());
    assert_eq!(rig.txn("a@30 j@30 k@30 !b !c !d !e !f !g !h !i").take(), "a@30; spilled 2");
    assert!(budget.used() < 500, "{}", budget.used());
}

#[test]
fn a_region_whose_marks_stand_still_has_its_locks_cleared() {
    let mut rig = scanning(1 << 20, 0);
    assert_eq!(rig.wait(4).txn("a=1 init").mark(1, 20).wait(4).take(), "");
    assert_eq!(rig.mark(1, 20).wait(4).take(), "clear ..");
    assert_eq!(rig.txn("!a").mark(1, 99).wait(4).mark(1, 99).wait(4).take(), "");
}
