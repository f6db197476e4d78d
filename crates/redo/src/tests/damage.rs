//! The reader, given bytes that no writer made. Checksums are repaired after the damage, so that it
//! gets to the code behind them.

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

use super::*;
use crate::format::block::{self, HEAD_BYTES, SIGNATURE};
use crate::format::record::Record;
use crate::format::{Checksum, FileEntry, FileKind, sealed};
use crate::reader::Reader;

fn records() -> Vec<u8> {
    let mut records = Vec::new();
    let value = [b'v'; 90];
    for change in [
        ChangeRef { expires_at: 9, ..ChangeRef::put(b"a", &value, Ts(1)) },
        ChangeRef { start_ts: Ts(1), old_value: &value, ..ChangeRef::delete(b"b", Ts(2)) },
    ] {
        let record = Record { change, repeat: false };
        let start = records.len();
        record.append_to(&mut records);
        assert_eq!(Record::first(&records[start..]), Some((record, &[][..])));
        assert_eq!(record.size(), records.len() - start);
    }
    records
}

fn spoil(bytes: &mut Vec<u8>, edits: &[(Index, u8)], cut: Option<Index>, keep: usize) {
    for (at, byte) in edits {
        *at.get_mut(bytes) = *byte;
    }
    bytes.truncate(cut.map_or(usize::MAX, |at| at.index(bytes.len()).max(keep)));
}

fn edits() -> impl Strategy<Value = Vec<(Index, u8)>> {
    prop::collection::vec((any::<Index>(), prop_oneof![Just(0xff), any::<u8>()]), 1..5)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_forged_file_makes_no_panic_and_no_large_allocation(lz4: bool, edits in edits(), cut: Option<Index>) {
        let mut packed = Vec::new();
        block::pack(&records(), lz4, &mut packed);
        spoil(&mut packed, &edits, cut, HEAD_BYTES);
        let checksum = Checksum::of([&packed[4..]]);
        packed[..4].copy_from_slice(&checksum.to_le_bytes());

        let mut unpacked = Vec::new();
        let _ = block::unpack(&packed[..HEAD_BYTES], &packed[HEAD_BYTES..], &mut unpacked);
        prop_assert!(unpacked.capacity() <= 255 * packed.len());

        let bytes = (SIGNATURE.len() + packed.len()) as u64;
        let entry = FileEntry { max_ts: Ts(2), bytes, changes: 2, ..FileEntry::draft(FileKind::Log, Ts(1), 1, 1) };
        let storage = spanfeed_storage::Storage::open(&"file:///unread".parse().unwrap()).unwrap();
        let reader = Reader::over(&Log::new(&storage, "feed"), entry, vec![SIGNATURE[..].into(), packed.into()]);
        if let Err(error) = crate::check::check_file(reader, Depth::Changes).now_or_never().unwrap() {
            prop_assert!(error.to_string().contains("-1-1.log is damaged"), "{error}");
        }
    }

    #[test]
    fn a_manifest_is_refused_after_any_damage_and_a_forged_one_makes_no_panic(edits in edits(), cut: Option<Index>) {
        let sound = include_bytes!("../../../../testdata/redo-v1/archive/manifest");
        let mut bytes = sound.to_vec();
        spoil(&mut bytes, &edits, cut, 0);
        prop_assert_eq!(sealed::decode::<Manifest>(&bytes).is_ok(), bytes == sound);
        let json = bytes.splitn(2, |&byte| byte == b'\n').last().unwrap();
        if let Ok(manifest) = serde_json::from_slice::<Manifest>(json) {
            let _ = (manifest.gate(), manifest.totals(), manifest.end().described());
        }
    }
}
