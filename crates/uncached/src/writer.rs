//! Writing.

use std::fs::File;
use std::io::{self, Write};

use crate::buffer::Buffer;
use crate::direct_io::with_direct_io;

/// Each write waits for the disk, so there must be few.
const STEP_BYTES: usize = 1 << 20;

/// Fills an empty file. What is left of the last step goes through the cache, and so does all of a
/// small file.
pub struct Writer {
    file: File,
    buffer: Buffer,
    filled: usize,
}

impl Writer {
    pub fn new(file: File) -> Self {
        Self { file, buffer: Buffer::new(STEP_BYTES), filled: 0 }
    }
}

impl Write for Writer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.filled == self.buffer.len() {
            let written = with_direct_io(&self.file, || (&self.file).write(&self.buffer))?;
            self.file.write_all(&self.buffer[written..])?;
            self.filled = 0;
        }
        let taken = (&mut self.buffer[self.filled..]).write(bytes)?;
        self.filled += taken;
        Ok(taken)
    }

    /// It belongs at the end: dropping the writer does not flush it.
    fn flush(&mut self) -> io::Result<()> {
        self.file.write_all(&self.buffer[..std::mem::take(&mut self.filled)])
    }
}
