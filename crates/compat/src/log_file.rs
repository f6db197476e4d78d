//! A log file that rotates as TiKV-CDC's does: `cdc.log` becomes `cdc-2026-01-02T15-04-05.000.log`.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::Zoned;
use jiff::civil::DateTime;
use spanfeed_core::{Error, Result};

const STAMP: &str = "%Y-%m-%dT%H-%M-%S%.3f";

pub struct Rotation {
    pub size_bytes: u64,
    /// Older backups are removed, at the start and at each rotation.
    pub age: Duration,
    pub backups: usize,
    /// Where a failure to log is told: `stdout`, a file, or by default standard error.
    pub error_output: String,
}

pub struct LogFile {
    path: PathBuf,
    rotation: Rotation,
    file: File,
    /// So that a full disk is told of once, and not for each line.
    is_failing: bool,
}

impl LogFile {
    pub fn open(path: PathBuf, rotation: Rotation) -> Result<Self> {
        let file = append_to(&path).map_err(|error| {
            Error::invalid(format!("cannot open the log file {}: {error}", path.display()))
        })?;
        let mut log = Self { path, rotation, file, is_failing: false };
        let pruned = log.prune();
        log.tell(pruned);
        Ok(log)
    }

    /// Looks at the path for each line, because another node or a tool may have rotated the file.
    fn make_room(&mut self, line_bytes: usize) -> io::Result<()> {
        let open = self.file.metadata()?;
        if !fs::metadata(&self.path).is_ok_and(|named| named.ino() == open.ino()) {
            self.file = append_to(&self.path)?;
        } else if open.len() > 0
            && open.len() + line_bytes as u64 > self.rotation.size_bytes
            // A device, or a link such as /dev/stdout, is not ours to rename.
            && fs::symlink_metadata(&self.path)?.is_file()
        {
            let (prefix, suffix) = self.name_parts();
            let name = |at: DateTime| format!("{prefix}{}{suffix}", at.strftime(STAMP));
            let times = Zoned::now().datetime().series(jiff::Span::new().milliseconds(1));
            let free = times.map(|at| self.path.with_file_name(name(at))).find(|it| !it.exists());
            fs::rename(&self.path, free.ok_or(io::ErrorKind::AlreadyExists)?)?;
            self.file = append_to(&self.path)?;
            self.prune()?;
        }
        Ok(())
    }

    fn prune(&self) -> io::Result<()> {
        let (prefix, suffix) = self.name_parts();
        let mut backups = Vec::new();
        for entry in fs::read_dir(self.path.with_file_name("."))? {
            let name = entry?.file_name();
            let stamp =
                name.to_str().and_then(|it| it.strip_prefix(&prefix)?.strip_suffix(&suffix));
            if let Some(at) = stamp.and_then(|stamp| DateTime::strptime(STAMP, stamp).ok()) {
                backups.push((at, self.path.with_file_name(name)));
            }
        }
        backups.sort_unstable();
        let oldest = Zoned::now().datetime().saturating_sub(self.rotation.age);
        for (newer, (at, path)) in backups.into_iter().rev().enumerate() {
            if newer >= self.rotation.backups || at < oldest {
                fs::remove_file(path)?;
            }
        }
        Ok(())
    }

    /// What stands before and after the time in a backup's name.
    fn name_parts(&self) -> (String, String) {
        let stem = self.path.file_stem().unwrap_or_default();
        let extension = self.path.extension().map(|it| format!(".{}", it.display()));
        (format!("{}-", stem.display()), extension.unwrap_or_default())
    }

    fn tell(&mut self, outcome: io::Result<()>) {
        let was_failing = std::mem::replace(&mut self.is_failing, outcome.is_err());
        let Err(error) = outcome else { return };
        if was_failing {
            return;
        }
        let line = format!("cannot keep the log file {}: {error}\n", self.path.display());
        let to_stderr = || io::stderr().write_all(line.as_bytes());
        // There is nowhere left to tell of another failure.
        let _ = match self.rotation.error_output.as_str() {
            "" | "stderr" => to_stderr(),
            "stdout" => io::stdout().write_all(line.as_bytes()),
            path => append_to(Path::new(path))
                .and_then(|mut file| file.write_all(line.as_bytes()))
                .or_else(|_| to_stderr()),
        };
    }
}

/// Each write is one line. A failure costs that line, and never stops the node.
impl Write for LogFile {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let rotated = self.make_room(line.len());
        let written = self.file.write_all(line);
        self.tell(rotated.and(written));
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn append_to(path: &Path) -> io::Result<File> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    File::options().create(true).append(true).mode(0o640).open(path)
}
