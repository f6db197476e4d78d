//! Fuzz targets: the files of our redo log, with their checksums repaired, and those of TiCDC's.

use std::fmt::Debug;
use std::sync::LazyLock;

use bytes::Bytes;
use futures::FutureExt;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use spanfeed_core::{Progress, Ts};
use spanfeed_fuzzkit::parts;
use spanfeed_schema::Zone;
use spanfeed_storage::Storage;

use crate::format::block::{self, HEAD_BYTES, SIGNATURE};
use crate::format::record::Record;
use crate::format::{Checksum, Index, Name, sealed};
use crate::reader::Reader;
use crate::ticdc::record::Event;
use crate::{Bookmark, FileEntry, FileKind, Log, Manifest, Origin, ticdc};

spanfeed_fuzzkit::targets!(file: 2000, manifest: 1000, ticdc: 1000);

/// A file of changes.
fn file(input: &[u8]) -> Option<()> {
    static LOG: LazyLock<Log> = LazyLock::new(|| {
        Log::new(&Storage::open(&"file:///unread".parse().unwrap()).unwrap(), "feed")
    });
    let mut file = input.to_vec();
    let mut rest = file.get_mut(SIGNATURE.len()..)?;
    while rest.len() >= HEAD_BYTES
        && let Some(block) = rest.split_off_mut(..HEAD_BYTES + block::body_bytes(rest))
    {
        let checksum = Checksum::of([&block[4..]]);
        block[..4].copy_from_slice(&checksum.to_le_bytes());
    }
    let bytes = file.len() as u64;
    let entry =
        FileEntry { max_ts: Ts::MAX, bytes, ..FileEntry::draft(FileKind::Log, Ts::ZERO, 1, 1) };
    let chunks = file.chunks(50).map(Bytes::copy_from_slice).collect();
    let mut reader = Reader::over(&LOG, entry, chunks);
    let mut records = Vec::new();
    while reader.advance().now_or_never().unwrap() == Ok(true) {
        let record = reader.record();
        let start = records.len();
        record.append_to(&mut records);
        assert_eq!(Record::first(&records[start..]), Some((record, &[][..])));
        assert_eq!(record.size(), records.len() - start);
    }
    let mut packed = Vec::new();
    let mut unpacked = Vec::new();
    block::pack(Some(&records).filter(|records| !records.is_empty())?, true, &mut packed);
    block::unpack(&packed[..HEAD_BYTES], &packed[HEAD_BYTES..], &mut unpacked).unwrap();
    assert_eq!(unpacked, records);
    Some(())
}

/// A manifest, an index or a bookmark.
fn manifest(input: &[u8]) -> Option<()> {
    fn read<T: Debug + DeserializeOwned + PartialEq + Serialize>(file: &[u8]) -> Option<T> {
        let value = sealed::decode(file).ok()?;
        assert_eq!(sealed::decode::<T>(&sealed::encode(&value)).as_ref(), Ok(&value));
        Some(value)
    }
    let _ = sealed::decode::<Bookmark>(input);
    let json = input.splitn(2, |&byte| byte == b'\n').last()?;
    let file = sealed::encode(&serde_json::from_slice::<&RawValue>(json).ok()?);
    let Ok(index) = sealed::decode::<Index>(&file) else {
        return read::<Bookmark>(&file).map(drop);
    };
    for entry in index.files {
        let name = Name::parse(&entry.name()).unwrap();
        assert_eq!((name.max_ts, name.writer, name.kind), (entry.max_ts, entry.writer, entry.kind));
    }
    let Some(mut manifest) = read::<Manifest>(&file) else { return Some(()) };
    let feed = manifest.feed.clone();
    let span = manifest.logged.span();
    let _ =
        (manifest.gate(), manifest.totals(), Bookmark::new(&manifest, "".into(), Origin::Empty));
    manifest.add_scans(&span, &index.gaps);
    manifest.finish_at(manifest.end());
    manifest.collect(manifest.checkpoint());
    let from = Progress::new(manifest.applied.span(), manifest.checkpoint());
    manifest.take_over(&feed, &span, u64::MAX, &from).ok()?;
    assert_eq!(read(&sealed::encode(&manifest)), Some(manifest));
    Some(())
}

/// The name of a file, and its content.
fn ticdc(input: &[u8]) -> Option<()> {
    let [name, file] = parts(input);
    if ticdc::Name::parse(str::from_utf8(name).ok()?)?.max_ts.is_none() {
        return ticdc::parse(file).ok().map(drop);
    }
    let mut frames = ticdc::frames(file);
    let mut payload = Vec::new();
    while ticdc::next_frame(&mut frames, &mut payload).ok()? {
        let event = ticdc::event(&payload, &Zone::named("+08:00").unwrap()).ok()?;
        if let (_, Event::Row { table, old, new }) = event {
            let counts = [old, new].map(|image| image.view().values().count());
            assert!(
                counts != [0; 2] && counts.iter().all(|it| [0, table.columns.len()].contains(it))
            );
        }
    }
    Some(())
}
