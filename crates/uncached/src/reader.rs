//! Reading.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use crate::buffer::{ALIGNMENT, Buffer};
use crate::direct_io::with_direct_io;

/// Reads ahead in one file, which is open only during a read.
pub struct Reader {
    step_bytes: usize,
    /// Made at the first read.
    buffer: Option<Buffer>,
    /// Which bytes of the file it holds.
    held: Range<u64>,
}

impl Reader {
    pub fn new(step_bytes: usize) -> Self {
        Self { step_bytes, buffer: None, held: 0..0 }
    }

    pub fn step_bytes(&self) -> usize {
        self.step_bytes
    }

    pub fn read_exact_at(
        &mut self,
        path: &Path,
        mut out: &mut [u8],
        mut offset: u64,
    ) -> io::Result<()> {
        let buffer = self.buffer.get_or_insert_with(|| Buffer::new(self.step_bytes));
        while !out.is_empty() {
            if !self.held.contains(&offset) {
                let file = File::open(path)?;
                let start = offset - offset % ALIGNMENT as u64;
                self.held = 0..0;
                let length = with_direct_io(&file, || file.read_at(buffer, start))?;
                self.held = start..start + length as u64;
                if !self.held.contains(&offset) {
                    return Err(io::ErrorKind::UnexpectedEof.into());
                }
            }
            let from = (offset - self.held.start) as usize;
            let to = (self.held.end - self.held.start) as usize;
            let taken = (&buffer[from..to]).read(out)?;
            out = &mut out[taken..];
            offset += taken as u64;
        }
        Ok(())
    }
}
