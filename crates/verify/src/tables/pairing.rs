//! Brings the rows of both sides together by their ids, in bounded memory.
//!
//! What does not fit goes to files, by some bits of its id. Each file is then paired in the same way,
//! by the next bits. The files have no names, so they go with the process.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};

use spanfeed_core::{Error, Result};
use spanfeed_schema::Image;

use super::digest::RowId;
use super::suspects::{Content, Pair};

const BITS_PER_LEVEL: u32 = 5;

pub(super) struct Pairing {
    pairs: HashMap<RowId, Pair>,
    bytes: usize,
    bytes_max: usize,
    /// How many bits of each id are the same, since they chose the file that is being paired.
    shift: u32,
    /// Empty until memory is full.
    files: Vec<BufWriter<File>>,
}

/// The pairs whose sides differ, in no order.
pub(super) struct Mismatches {
    ready: Vec<(RowId, Pair)>,
    /// Each with the shift for pairing it.
    files: Vec<(File, u32)>,
    bytes_max: usize,
}

impl Pairing {
    pub fn new(bytes_max: usize) -> Self {
        Self { pairs: HashMap::new(), bytes: 0, bytes_max, shift: 0, files: Vec::new() }
    }

    pub fn add(&mut self, id: RowId, pair: Pair) -> Result<()> {
        self.insert(id, pair).map_err(disk_failure)
    }

    pub fn finish(self) -> Result<Mismatches> {
        let mut mismatches =
            Mismatches { ready: Vec::new(), files: Vec::new(), bytes_max: self.bytes_max };
        self.finish_into(&mut mismatches).map_err(disk_failure)?;
        Ok(mismatches)
    }

    fn insert(&mut self, id: RowId, pair: Pair) -> io::Result<()> {
        if let Some(present) = self.pairs.get_mut(&id) {
            present.source.merge(pair.source);
            present.target.merge(pair.target);
            present.row_bytes = present.row_bytes.max(pair.row_bytes);
            if present.record_key.is_empty() {
                self.bytes += pair.record_key.len();
                present.record_key = pair.record_key;
            }
            return Ok(());
        }
        self.bytes += pair.memory_bytes();
        self.pairs.insert(id, pair);
        // No further bits could part one pair.
        if self.bytes > self.bytes_max && self.pairs.len() > 1 {
            self.spill()?;
        }
        Ok(())
    }

    fn spill(&mut self) -> io::Result<()> {
        while self.files.len() < 1 << BITS_PER_LEVEL {
            self.files.push(BufWriter::new(tempfile::tempfile()?));
        }
        for (id, pair) in self.pairs.drain() {
            let place = id.rotate_right(self.shift) as usize % self.files.len();
            write_pair(&mut self.files[place], id, &pair)?;
        }
        self.bytes = 0;
        Ok(())
    }

    fn finish_into(mut self, mismatches: &mut Mismatches) -> io::Result<()> {
        if self.files.is_empty() {
            mismatches.ready.extend(self.pairs.into_iter().filter(|(_, pair)| pair.differs()));
            return Ok(());
        }
        self.spill()?;
        for writer in self.files {
            let mut file = writer.into_inner()?;
            file.rewind()?;
            mismatches.files.push((file, self.shift + BITS_PER_LEVEL));
        }
        Ok(())
    }
}

impl Mismatches {
    /// `None` at the end. It may read many files.
    pub fn pop(&mut self) -> Result<Option<(RowId, Pair)>> {
        while self.ready.is_empty()
            && let Some((file, shift)) = self.files.pop()
        {
            self.pair_file(file, shift).map_err(disk_failure)?;
        }
        Ok(self.ready.pop())
    }

    fn pair_file(&mut self, file: File, shift: u32) -> io::Result<()> {
        let mut pairing = Pairing { shift, ..Pairing::new(self.bytes_max) };
        let mut reader = BufReader::new(file);
        while !reader.fill_buf()?.is_empty() {
            let (id, pair) = read_pair(&mut reader)?;
            pairing.insert(id, pair)?;
        }
        pairing.finish_into(self)
    }
}

fn write_pair(out: &mut impl Write, id: RowId, pair: &Pair) -> io::Result<()> {
    out.write_all(&id.to_le_bytes())?;
    for content in [pair.source, pair.target] {
        out.write_all(&content.rows.to_le_bytes())?;
        out.write_all(&content.hash_sum.to_le_bytes())?;
    }
    out.write_all(&pair.row_bytes.to_le_bytes())?;
    for bytes in [pair.key.view().as_bytes(), &pair.record_key] {
        out.write_all(&(bytes.len() as u32).to_le_bytes())?;
        out.write_all(bytes)?;
    }
    Ok(())
}

fn read_pair(from: &mut impl Read) -> io::Result<(RowId, Pair)> {
    let id = RowId::from_le_bytes(read_array(from)?);
    let source = read_content(from)?;
    let target = read_content(from)?;
    let row_bytes = usize::from_le_bytes(read_array(from)?);
    let key = Image::from_bytes(read_bytes(from)?);
    let record_key = read_bytes(from)?;
    Ok((id, Pair { source, target, key, record_key, row_bytes }))
}

fn read_content(from: &mut impl Read) -> io::Result<Content> {
    let rows = u64::from_le_bytes(read_array(from)?);
    let hash_sum = u64::from_le_bytes(read_array(from)?);
    Ok(Content { rows, hash_sum })
}

fn read_bytes(from: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; u32::from_le_bytes(read_array(from)?) as usize];
    from.read_exact(&mut bytes)?;
    Ok(bytes)
}

fn read_array<const N: usize>(from: &mut impl Read) -> io::Result<[u8; N]> {
    let mut array = [0; N];
    from.read_exact(&mut array)?;
    Ok(array)
}

fn disk_failure(error: io::Error) -> Error {
    Error::invalid(format!(
        "cannot keep the rows' hashes in {}: {error}; set TMPDIR to a folder with more room",
        std::env::temp_dir().display()
    ))
}

#[cfg(test)]
mod tests {
    use spanfeed_schema::Value;

    use super::*;

    const ONE: Content = Content { rows: 1, hash_sum: 7 };

    fn side(id: RowId, source: Content, target: Content) -> Pair {
        let record_key = if source.rows > 0 { format!("r{id}").into() } else { Vec::new() };
        let key = Image::from_iter([Value::UInt(id as u64)]);
        Pair { source, target, key, record_key, row_bytes: 9 }
    }

    #[test]
    fn the_same_mismatches_come_out_of_memory_and_of_two_levels_of_files() {
        let none = Content::default();
        let wrong = Content { hash_sum: 8, ..ONE };
        let twice = Content { rows: 2, hash_sum: 14 };
        for bytes_max in [usize::MAX, 50 * side(0, ONE, none).memory_bytes()] {
            let mut pairing = Pairing::new(bytes_max);
            for id in (1..=2000).rev().chain([900]) {
                pairing.add(id, side(id, none, if id == 500 { wrong } else { ONE })).unwrap();
            }
            for id in 0..2000 {
                pairing.add(id, side(id, ONE, none)).unwrap();
                assert!(pairing.bytes <= bytes_max);
            }
            let mut mismatches = pairing.finish().unwrap();
            let mut found = Vec::from_iter(std::iter::from_fn(|| mismatches.pop().unwrap()));
            found.sort_by_key(|(id, _)| *id);
            let expected =
                [(0, ONE, none), (500, ONE, wrong), (900, ONE, twice), (2000, none, ONE)];
            assert_eq!(found, expected.map(|(id, source, target)| (id, side(id, source, target))));
        }
    }
}
