//! A run on disk: sorted records in checksummed blocks.
//!
//! Each block's header gives its first ts, so a run that is not due holds no block in memory. The
//! file is open only during a read, so runs cost no descriptors.

use std::fs::{File, OpenOptions};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::PathBuf;

use spanfeed_core::{Budget, ChangeRef, Lease, Ts};
use spanfeed_uncached::{Reader, Writer};

use super::error::SortError;
use super::record::{self, Record, field};

pub(super) const BLOCK_BYTES: usize = 32 << 10;
/// The kernel finds pages for a large write many at a time.
const WRITE_BYTES: usize = 256 << 10;
/// Length, first ts, checksum of the records, and checksum of those three.
const HEADER_BYTES: usize = 4 + 8 + 4 + 4;
const CHECKSUM: crc_fast::CrcAlgorithm = crc_fast::CrcAlgorithm::Crc32Iscsi;

/// How a run gets to the disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Route {
    /// A run that is read back within seconds need never reach it.
    Cached,
    Uncached,
}

pub(super) struct DiskRun {
    file: SpillFile,
    pub bytes: u64,
    pub route: Route,
    /// Without one, each block is read through the cache.
    ahead: Option<Reader>,
    /// Where the records of `upcoming` start.
    offset: u64,
    upcoming: Option<Header>,
    block: Vec<u8>,
    /// Where the next record starts in `block`.
    position: usize,
}

pub(super) struct RunWriter {
    file: SpillFile,
    route: Route,
    out: Box<dyn Write + Send + Sync>,
    disk: Budget,
    bytes: u64,
    first: Option<Header>,
    block: Vec<u8>,
}

#[derive(Clone, Copy)]
struct Header {
    length: usize,
    first_ts: Ts,
    checksum: u32,
}

/// A file that is removed when this is dropped, and its share of the disk.
#[derive(Debug)]
pub(super) struct SpillFile {
    pub path: PathBuf,
    pub lease: Lease,
}

impl RunWriter {
    pub fn create(path: PathBuf, disk: Budget, route: Route) -> Result<Self, SortError> {
        let file = SpillFile { path, lease: disk.lease(0) };
        let open = file.create().map_err(|error| file.unwritable(&error))?;
        let out: Box<dyn Write + Send + Sync> = match route {
            Route::Cached => Box::new(BufWriter::with_capacity(WRITE_BYTES, open)),
            Route::Uncached => Box::new(Writer::new(open)),
        };
        let block = Vec::with_capacity(BLOCK_BYTES);
        Ok(Self { file, route, out, disk, bytes: 0, first: None, block })
    }

    #[inline]
    pub fn push(&mut self, record: Record<'_>) -> Result<(), SortError> {
        if self.block.len() + record.0.len() > BLOCK_BYTES {
            self.write_block()?;
        }
        if record.0.len() > BLOCK_BYTES {
            return self.write_parts(record.ts(), &[record.0]);
        }
        self.block.extend_from_slice(record.0);
        Ok(())
    }

    /// Gives a change a block of its own, without a copy of it in memory.
    pub fn push_alone(&mut self, change: &ChangeRef<'_>) -> Result<(), SortError> {
        self.write_block()?;
        let header = record::header(change);
        self.write_parts(change.ts, &[&header, change.key, change.value, change.old_value])
    }

    /// There is no sync: after a crash the changes are read from the source again.
    pub fn finish(mut self) -> Result<DiskRun, SortError> {
        self.write_block()?;
        self.out.flush().map_err(|error| self.file.unwritable(&error))?;
        let Self { file, route, bytes, first, .. } = self;
        Ok(DiskRun {
            file,
            bytes,
            route,
            ahead: None,
            offset: HEADER_BYTES as u64,
            upcoming: first,
            block: Vec::new(),
            position: 0,
        })
    }

    fn write_block(&mut self) -> Result<(), SortError> {
        if self.block.is_empty() {
            return Ok(());
        }
        let block = std::mem::take(&mut self.block);
        let written = self.write_parts(Record::first(&block).ts(), &[&block]);
        self.block = block;
        self.block.clear();
        written
    }

    /// Writes one block, whose records are `parts` joined together.
    fn write_parts(&mut self, first_ts: Ts, parts: &[&[u8]]) -> Result<(), SortError> {
        let length = parts.iter().map(|part| part.len()).sum();
        self.bytes += (HEADER_BYTES + length) as u64;
        self.file.lease.resize(self.bytes as usize);
        if self.disk.used() > self.disk.limit() {
            return Err(SortError::full());
        }
        let mut digest = crc_fast::Digest::new(CHECKSUM);
        parts.iter().for_each(|part| digest.update(part));
        let header = Header { length, first_ts, checksum: digest.finalize() as u32 };
        self.first.get_or_insert(header);
        for bytes in [&header.encode()[..]].iter().chain(parts) {
            self.out.write_all(bytes).map_err(|error| self.file.unwritable(&error))?;
        }
        Ok(())
    }
}

impl DiskRun {
    pub fn ahead_bytes(&self) -> usize {
        self.ahead.as_ref().map_or(0, Reader::step_bytes)
    }

    /// From now on it is read past the cache in steps of this size, or with `None` through it.
    pub fn read_ahead(&mut self, step_bytes: Option<usize>) {
        if self.ahead.as_ref().map(Reader::step_bytes) != step_bytes {
            self.ahead = step_bytes.map(Reader::new);
        }
    }

    #[inline]
    pub fn next_ts(&self) -> Option<Ts> {
        match &self.block[self.position..] {
            [] => self.upcoming.map(|header| header.first_ts),
            rest => Some(Record::first(rest).ts()),
        }
    }

    /// Gives the next record to `take`.
    #[inline]
    pub fn pop<T>(&mut self, take: impl FnOnce(Record<'_>) -> T) -> Result<T, SortError> {
        self.fill()?;
        let record = Record::first(&self.block[self.position..]);
        self.position += record.0.len();
        let taken = take(record);
        // A record larger than a block is alone in its own, which must not stay in memory.
        if self.position > BLOCK_BYTES {
            self.block = Vec::new();
            self.position = 0;
        }
        Ok(taken)
    }

    /// Shows the next record to `look`.
    #[inline]
    pub fn peek(&mut self, look: impl FnOnce(Record<'_>)) -> Result<(), SortError> {
        let before = (self.offset, self.upcoming);
        self.fill()?;
        look(Record::first(&self.block[self.position..]));
        // Every run is peeked at together, so a large record is read again when its turn comes.
        if self.block.len() > BLOCK_BYTES {
            self.block = Vec::new();
            (self.offset, self.upcoming) = before;
        }
        Ok(())
    }

    #[inline]
    fn fill(&mut self) -> Result<(), SortError> {
        if self.position < self.block.len() {
            return Ok(());
        }
        self.load()
            .map_err(|error| SortError::Damaged(format!("{}: {error}", self.file.path.display())))
    }

    /// Reads the upcoming block, and with it the header of the one after.
    fn load(&mut self) -> io::Result<()> {
        let header = self.upcoming.expect("only a run with a next ts is popped");
        let followed = self.offset + (header.length as u64) < self.bytes;
        let mut block = std::mem::take(&mut self.block);
        self.position = 0;
        block.reserve_exact((header.length + HEADER_BYTES).saturating_sub(block.len()));
        block.resize(header.length + if followed { HEADER_BYTES } else { 0 }, 0);
        match &mut self.ahead {
            Some(ahead) => ahead.read_exact_at(&self.file.path, &mut block, self.offset)?,
            None => File::open(&self.file.path)?.read_exact_at(&mut block, self.offset)?,
        }
        let (records, next) = block.split_at(header.length);
        self.upcoming = Header::decode(next);
        if checksum(records) != header.checksum || self.upcoming.is_some() != followed {
            return Err(io::Error::other(format!(
                "wrong checksum in the block at byte {}",
                self.offset
            )));
        }
        self.offset += block.len() as u64;
        block.truncate(header.length);
        self.block = block;
        Ok(())
    }
}

impl Header {
    fn encode(self) -> Vec<u8> {
        let fields = [
            &(self.length as u32).to_le_bytes()[..],
            &self.first_ts.0.to_le_bytes(),
            &self.checksum.to_le_bytes(),
        ]
        .concat();
        [&fields[..], &checksum(&fields).to_le_bytes()].concat()
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        let (fields, sum) = bytes.split_last_chunk::<4>()?;
        (checksum(fields) == u32::from_le_bytes(*sum)).then(|| Self {
            length: u32::from_le_bytes(field(fields, 0)) as usize,
            first_ts: Ts(u64::from_le_bytes(field(fields, 4))),
            checksum: u32::from_le_bytes(field(fields, 12)),
        })
    }
}

impl SpillFile {
    pub fn create(&self) -> io::Result<File> {
        // The file holds users' data, whatever the umask says.
        OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(&self.path)
    }

    fn unwritable(&self, error: &io::Error) -> SortError {
        match error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => SortError::full(),
            _ => SortError::Unwritable(format!("{}: {error}", self.path.display())),
        }
    }
}

impl Drop for SpillFile {
    fn drop(&mut self) {
        // Whatever is left behind is cleared at the next start.
        let _ = std::fs::remove_file(&self.path);
    }
}

pub(super) fn checksum(bytes: &[u8]) -> u32 {
    crc_fast::checksum(CHECKSUM, bytes) as u32
}
