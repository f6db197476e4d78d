use std::fs::File;
use std::io::{ErrorKind, Write};

use tempfile::NamedTempFile;

use super::*;

fn content(length: usize) -> Vec<u8> {
    (0..length).map(|index| (index % 251) as u8).collect()
}

#[test]
fn a_file_holds_what_was_written_whatever_its_length_and_wherever_it_was_flushed() {
    for (length, flushed_at) in [(0, 0), (5, 0), (1 << 20, 0), ((2 << 20) + 1, 0), (3 << 20, 7)] {
        let file = NamedTempFile::new().unwrap();
        let content = content(length);
        let mut writer = Writer::new(file.reopen().unwrap());
        // After an odd flush, no step is aligned, and a disk refuses each of them.
        for part in [&content[..flushed_at], &content[flushed_at..]] {
            part.chunks(70_001).for_each(|piece| writer.write_all(piece).unwrap());
            writer.flush().unwrap();
        }
        assert!(std::fs::read(&file).unwrap() == content, "{length}");
    }
}

#[test]
fn any_range_is_read_in_any_order_and_none_past_the_end() {
    let file = NamedTempFile::new().unwrap();
    let content = content(50_001);
    std::fs::write(&file, &content).unwrap();
    let mut reader = Reader::new(8192);
    let mut read = |offset: usize, length| {
        let mut out = vec![0; length];
        reader.read_exact_at(file.path(), &mut out, offset as u64).map(|()| out)
    };
    for (offset, length) in [(20, 100), (120, 8072), (8191, 30_000), (3, 1), (49_000, 1001)] {
        assert!(read(offset, length).unwrap() == content[offset..][..length], "{offset}");
    }
    for (offset, length) in [(50_000, 2), (50_001, 1), (90_000, 1)] {
        assert_eq!(read(offset, length).unwrap_err().kind(), ErrorKind::UnexpectedEof);
    }
}

#[test]
fn a_full_disk_that_knows_no_direct_io_says_that_it_is_full() {
    let mut writer = Writer::new(File::options().write(true).open("/dev/full").unwrap());
    assert_eq!(writer.write_all(&content(2 << 20)).unwrap_err().kind(), ErrorKind::StorageFull);
}
