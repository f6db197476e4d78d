//! A file that only a descriptor keeps alive, for a library that wants a path.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Mutex;

use rustix::io::{FdFlags, dup2, fcntl_setfd};

pub struct UnnamedFile {
    descriptor: Mutex<OwnedFd>,
    path: String,
}

impl UnnamedFile {
    pub fn new(file: File) -> Self {
        // With `self`, a child that inherits the path would find a file of its own there.
        let path = format!("/proc/{}/fd/{}", own_pid(), file.as_raw_fd());
        Self { descriptor: Mutex::new(file.into()), path }
    }

    pub fn path(&self) -> &str {
        &self.path
    }

    /// The path leads to `file` from now on. A reader sees all of the one or all of the other.
    pub fn replace(&self, file: File) -> io::Result<()> {
        let mut descriptor = self.descriptor.lock().expect("no panic under this lock");
        dup2(file, &mut descriptor)?;
        Ok(fcntl_setfd(&*descriptor, FdFlags::CLOEXEC)?)
    }
}

/// As `/proc` has it, which may belong to another namespace than the process.
fn own_pid() -> String {
    std::fs::read_link("/proc/self").map_or_else(|_| "self".into(), |pid| pid.display().to_string())
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn its_path_stays_when_it_is_replaced() {
        let holding = |text: &str| {
            let mut file = tempfile::tempfile().unwrap();
            file.write_all(text.as_bytes()).unwrap();
            file
        };
        let file = UnnamedFile::new(holding("first"));
        assert_eq!(std::fs::read_to_string(file.path()).unwrap(), "first");
        file.replace(holding("second")).unwrap();
        assert_eq!(std::fs::read_to_string(file.path()).unwrap(), "second");
    }
}
