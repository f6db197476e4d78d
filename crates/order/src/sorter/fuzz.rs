//! Fuzz target: spilled runs. Only the process that wrote one reads it, so the input is what to
//! write and how the disk spoils it.

use spanfeed_core::{Budget, ChangeRef, Op, Ts};
use spanfeed_fuzzkit::{file_of, parts};

use super::disk::{Route, RunWriter};
use super::error::SortError;
use super::record::{self, Record};

spanfeed_fuzzkit::targets!(spill: 200);

/// Keys, one a line, then the offset of the damage, and the bytes that go there. No bytes cut the file.
fn spill(input: &[u8]) -> Option<()> {
    let [keys, offset, damage] = parts(input);
    let offset: usize = str::from_utf8(offset).ok()?.parse().ok()?;
    let padding = [b'v'; 0xff << 8];
    let changes = keys.split(|&byte| byte == b'\n').take(16).zip(1..).map(|(key, ts)| {
        let [size, flags, ..] = *key else { return ChangeRef::delete(key, Ts(ts)) };
        let put = ChangeRef::put(key, &padding[..usize::from(size) << 8], Ts(ts));
        match flags % 3 {
            0 => ChangeRef { expires_at: ts, ..put },
            1 => ChangeRef { start_ts: Ts(ts), old_value: key, ..put },
            _ => ChangeRef { op: Op::Delete, ..put },
        }
    });
    let changes = Vec::from_iter(changes);
    let file = file_of(b"");
    let mut writer =
        RunWriter::create(file.path().into(), Budget::new(usize::MAX), Route::Cached).unwrap();
    for change in &changes {
        let mut bytes = Vec::new();
        record::append(&mut bytes, change);
        writer.push(Record(&bytes)).unwrap();
    }
    let mut run = writer.finish().unwrap();
    let sound = std::fs::read(&file).unwrap();
    run.read_ahead(offset.is_multiple_of(2).then_some(8192));
    let rest = sound.get(offset.saturating_add(damage.len())..);
    let rest = if damage.is_empty() { None } else { rest };
    let spoiled =
        [sound.get(..offset).unwrap_or(&sound), damage, rest.unwrap_or_default()].concat();
    std::fs::write(&file, &spoiled).unwrap();

    for change in changes {
        assert_eq!(run.next_ts(), Some(change.ts));
        if let Err(error) = run.pop(|record| assert_eq!(record.change(), change)) {
            assert!(matches!(error, SortError::Damaged(_)) && !spoiled.starts_with(&sound));
            return Some(());
        }
    }
    assert_eq!(run.next_ts(), None);
    Some(())
}
