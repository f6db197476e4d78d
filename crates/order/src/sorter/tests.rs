use std::path::PathBuf;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use spanfeed_core::ChangeRef;
use tempfile::TempDir;

use super::*;

fn sorter(memory_bytes: usize, disk_bytes: usize) -> (Sorter, TempDir) {
    let directory = TempDir::new().unwrap();
    (
        Sorter::new(
            Mode::Raw,
            &Budget::new(memory_bytes),
            Spill { directory: directory.path().into(), disk: Budget::new(disk_bytes) },
        ),
        directory,
    )
}

/// Pushes `key=value@ts` changes one at a time, spilling as the budget demands.
fn push(sorter: &mut Sorter, changes: &str) -> Result<(), SortError> {
    for text in changes.split_whitespace() {
        let [key, value, ts] = text.split(['=', '@']).collect::<Vec<_>>()[..] else {
            panic!("{text}")
        };
        let mut builder = BatchBuilder::default();
        builder.push(ChangeRef::put(key.as_bytes(), value.as_bytes(), Ts(ts.parse().unwrap())));
        sorter.push(&builder.finish(&Budget::new(1)));
        while sorter.is_over_budget() {
            sorter.spill()?;
        }
    }
    Ok(())
}

fn release(sorter: &mut Sorter, through: u64) -> Result<String, SortError> {
    let mut all = Vec::new();
    loop {
        let mut out = BatchBuilder::default();
        let more = sorter.release(Ts(through), &mut out)?;
        all.extend(out.finish(&Budget::new(1)).iter().map(Change::to_string));
        if !more {
            return Ok(all.join(" "));
        }
    }
}

fn files(directory: &TempDir) -> Vec<PathBuf> {
    std::fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()).collect()
}

#[test]
fn ties_keep_arrival_order_and_repeats_go_in_memory_and_across_spills() {
    for memory_bytes in [1 << 20, 0] {
        let (mut sorter, directory) = sorter(memory_bytes, 1 << 20);
        push(&mut sorter, "z=1@9 k=a@5 k=b@5 j=a@5 k=a@5 y=1@2 k=a@5 j=a@5 y=1@2").unwrap();
        assert_eq!(files(&directory).is_empty(), memory_bytes > 0);
        assert_eq!(release(&mut sorter, 1).unwrap(), "");
        assert_eq!(release(&mut sorter, 8).unwrap(), "y=1@2 k=a@5 k=b@5 j=a@5 k=a@5");
        assert_eq!(release(&mut sorter, 9).unwrap(), "z=1@9");
        assert!(files(&directory).is_empty() && sorter.lease.bytes() == 0);
    }
}

#[test]
fn a_full_disk_loses_nothing_and_is_never_exceeded() {
    let (mut sorter, directory) = sorter(0, 130);
    assert_eq!(push(&mut sorter, "a=1@3 b=1@2 c=1@1"), Err(SortError::full()));
    assert!(
        files(&directory).iter().map(|path| path.metadata().unwrap().len()).sum::<u64>() <= 130
    );
    assert_eq!(release(&mut sorter, 9).unwrap(), "c=1@1 b=1@2 a=1@3");
}

#[test]
fn a_flipped_cut_or_missing_run_is_noticed() {
    let changes: String = (0..9).map(|ts| format!("k={}@{ts} ", "v".repeat(20_000))).collect();
    let damages: [fn(&PathBuf, Vec<u8>); 4] = [
        |path, bytes| std::fs::write(path, [&bytes[..99], b"?", &bytes[100..]].concat()).unwrap(),
        // The ts in the second block's header.
        |path, bytes| {
            std::fs::write(path, [&bytes[..20_059], b"?", &bytes[20_060..]].concat()).unwrap()
        },
        |path, bytes| std::fs::write(path, &bytes[..bytes.len() - 1]).unwrap(),
        |path, _| std::fs::remove_file(path).unwrap(),
    ];
    for damage in damages {
        let (mut sorter, directory) = sorter(1 << 20, 1 << 20);
        push(&mut sorter, &changes).unwrap();
        sorter.spill().unwrap();
        let path = files(&directory).remove(0);
        damage(&path, std::fs::read(&path).unwrap());
        assert!(matches!(release(&mut sorter, 9), Err(SortError::Damaged(_))));
    }
}

fn committed<'a>(key: &'a [u8], value: &'a [u8], start_ts: u64, ts: u64) -> ChangeRef<'a> {
    ChangeRef { start_ts: Ts(start_ts), old_value: b"old", ..ChangeRef::put(key, value, Ts(ts)) }
}

fn batch<'a>(changes: impl IntoIterator<Item = ChangeRef<'a>>) -> Vec<Change> {
    let mut builder = BatchBuilder::default();
    changes.into_iter().for_each(|change| builder.push(change));
    builder.finish(&Budget::new(1))
}

#[test]
fn a_large_transaction_leaves_in_small_batches_by_start_ts_and_key_without_repeats() {
    let (mut sorter, _directory) = sorter(400_000, usize::MAX);
    sorter.mode = Mode::Txn;
    let value = [7; 40_000];
    let keys = Vec::from_iter((0..400_u32).map(u32::to_be_bytes));
    let change = |index: usize| {
        let length = if index.is_multiple_of(9) { value.len() } else { 3000 };
        committed(&keys[index], &value[..length], 300 - index as u64 / 200 * 45, 400)
    };
    for index in (0..800).map(|step| step * 37 % 400) {
        sorter.push(&batch([change(index)]));
        while sorter.is_over_budget() {
            sorter.spill().unwrap();
        }
    }
    let mut released = Vec::new();
    let mut more = true;
    while more {
        let mut out = BatchBuilder::default();
        more = sorter.release(Ts(400), &mut out).unwrap();
        assert!(out.cost() < 3 * BATCH_BYTES && sorter.is_mid_transaction == more);
        released.extend(out.finish(&Budget::new(1)));
    }
    assert!(released == batch((200..400).chain(0..200).map(change)));
}

/// Pushes 40 MB in falling ts order, and spills as the stage does.
fn push_backlog(sorter: &mut Sorter, values: &[Vec<u8>], above: u64) {
    for (value, ts) in values.iter().zip((above + 1..=above + values.len() as u64).rev()) {
        sorter.push(&batch([ChangeRef::put(b"k", value, Ts(ts))]));
        if sorter.has_backlog_run() {
            sorter.spill_backlog();
        }
        assert!(!sorter.is_over_budget());
    }
}

#[test]
fn a_backlog_leaves_memory_early_if_the_disk_has_room_to_spare_and_later_changes_do_not() {
    let value = |index: usize| vec![index as u8; if index % 100 == 7 { 70_000 } else { 9000 }];
    let values = Vec::from_iter((0..4200).map(value));
    for (disk_bytes, is_writable, runs) in
        [(1 << 30, true, 2), (200 << 20, true, 1), (100 << 20, true, 0), (1 << 30, false, 0)]
    {
        let (mut sorter, directory) = sorter(256 << 20, disk_bytes);
        if !is_writable {
            sorter.spill.directory.push("absent");
        }
        for (above, runs) in [(0, runs), (5000, 0)] {
            push_backlog(&mut sorter, &values, above);
            assert_eq!(files(&directory).len(), runs);
            assert!(runs < 2 || sorter.memory_bytes() < 18 << 20);
            let mut expected = values.iter().rev();
            let mut more = true;
            while more {
                let mut out = BatchBuilder::default();
                more = sorter.release(Ts(above + 5000), &mut out).unwrap();
                let released = out.finish(&Budget::new(1));
                assert!(released.iter().all(|change| change.value() == expected.next().unwrap()));
                assert!(runs == 0 || sorter.disk_runs() == 0 || sorter.ahead_bytes() > 0);
            }
            assert!(expected.next().is_none());
            assert!(files(&directory).is_empty() && sorter.lease.bytes() == 0);
        }
    }
}

#[test]
fn spilled_prewrites_come_back_whole_or_as_damage_and_leave_no_file() {
    let (mut sorter, directory) = sorter(1 << 20, 1 << 20);
    let mut prewrites = PrewriteSpill::new(sorter.spill.clone(), Budget::new(16 * 100));
    let [a, b, c, d, e] = [b"a", b"b", b"c", b"d", b"e"].map(|key| {
        let slot = prewrites.put(&committed(key, b"value", 5, 0)).unwrap();
        (batch([committed(key, b"", 5, 6)]).remove(0), slot)
    });
    prewrites.take_full().for_each(|segment| segment.write().unwrap());
    assert_eq!(files(&directory).len(), 2);
    sorter.push_spilled(vec![a, e, b]).unwrap();
    sorter.mode = Mode::Txn;
    assert_eq!(release(&mut sorter, 6).unwrap(), "a=value@6 b=value@6 e=value@6");

    assert!(matches!(sorter.push_spilled(vec![(d.0.clone(), c.1)]), Err(SortError::Damaged(_))));
    std::fs::write(&files(&directory)[0], [0; 100]).unwrap();
    assert!(matches!(sorter.push_spilled(vec![d]), Err(SortError::Damaged(_))));
    assert!(files(&directory).is_empty());
    assert!(prewrites.put(&committed(b"f", &[0; 600_000], 5, 0)).is_none());
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 24, ..Default::default() })]

    #[test]
    fn output_is_the_stable_sort_of_input(
        rounds in vec(vec((1_u64..30, prop_oneof![9 => 0_usize..40, 1 => 30_000_usize..70_000]), 0..40), 1..4),
        memory_bytes in prop_oneof![Just(0), 200_000_usize..600_000],
    ) {
        let (mut sorter, _directory) = sorter(memory_bytes, usize::MAX);
        let mut model = Vec::new();
        let mut serial = 0;
        for (round, changes) in (0..).zip(rounds) {
            for (ahead, size) in changes {
                serial += 1;
                model.push((round * 10 + ahead, format!("{serial}={}@{}", "v".repeat(size), round * 10 + ahead)));
                push(&mut sorter, &model[model.len() - 1].1).unwrap();
                prop_assert!(sorter.disk_runs() <= sorter.disk_runs_max());
            }
            model.sort_by_key(|(ts, _)| *ts);
            let due: Vec<_> = model.extract_if(.., |(ts, _)| *ts <= round * 10 + 10).map(|(_, text)| text).collect();
            prop_assert!(release(&mut sorter, round * 10 + 10).unwrap() == due.join(" "));
        }
    }
}
