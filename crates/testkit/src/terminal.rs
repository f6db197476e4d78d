//! A pseudo-terminal, for what is drawn only on one.

use std::fs::File;
use std::io::Read;
use std::process::Stdio;
use std::sync::{Arc, Mutex};

use rustix::fs::{Mode, OFlags};
use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};
use rustix::termios::{Winsize, tcsetwinsize};

use crate::eventually;

/// Collects all that is written to the terminal.
pub struct Terminal(Arc<Mutex<Vec<u8>>>);

impl Terminal {
    /// The terminal, and the stream to give to a child.
    pub fn open() -> (Self, Stdio) {
        let master = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap();
        grantpt(&master).unwrap();
        unlockpt(&master).unwrap();
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
        let slave =
            rustix::fs::open(ptsname(&master, Vec::new()).unwrap(), flags, Mode::empty()).unwrap();
        tcsetwinsize(&slave, Winsize { ws_row: 24, ws_col: 160, ws_xpixel: 0, ws_ypixel: 0 })
            .unwrap();
        let written = Arc::new(Mutex::new(Vec::new()));
        let terminal = Self(written.clone());
        std::thread::spawn(move || {
            let mut master = File::from(master);
            let mut buffer = [0; 4096];
            while let Ok(count @ 1..) = master.read(&mut buffer) {
                written.lock().unwrap().extend(&buffer[..count]);
            }
        });
        (terminal, slave.into())
    }

    /// Everything so far, control codes included.
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.0.lock().unwrap()).into_owned()
    }

    /// Waits for a line, or one drawing of a redrawn line, that satisfies `wanted`.
    pub async fn wait_for_line(&self, what: &str, wanted: impl Fn(&str) -> bool) -> String {
        eventually(what, || async {
            let text = self.text();
            text.split(['\r', '\n'])
                .find(|line| wanted(line))
                .map(str::to_owned)
                .ok_or(text.clone())
        })
        .await
    }
}
