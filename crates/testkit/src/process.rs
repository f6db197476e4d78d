//! Child processes that never outlive the test.

use std::fs::{self, File};
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Mutex;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::until;
use crate::wait::poll_every;

const LINES_SHOWN: usize = 40;
/// Most commands end within a few of these.
const EXIT_POLL: Duration = Duration::from_millis(20);

/// A running program. Dropping it kills the program, and a failing test shows the end of its output.
pub struct Process {
    name: String,
    child: Mutex<Children>,
    output: TempDir,
}

struct Children {
    program: Child,
    /// Kills the program when its own input closes, which happens however the test's process ends.
    reaper: Child,
}

/// What a program left behind.
#[derive(Debug)]
pub struct Exit {
    /// `None` after a fatal signal.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        Self::spawn_with(command, None, None)
    }

    /// Sends a stream elsewhere than to the captured output.
    pub fn spawn_with(command: &mut Command, stdout: Option<Stdio>, stderr: Option<Stdio>) -> Self {
        let output = TempDir::new().unwrap();
        let [out, err] =
            ["stdout", "stderr"].map(|name| File::create(output.path().join(name)).unwrap());
        command
            .stdin(Stdio::null())
            .stdout(stdout.unwrap_or(out.into()))
            .stderr(stderr.unwrap_or(err.into()));
        let program =
            command.spawn().unwrap_or_else(|error| panic!("cannot start {command:?}: {error}"));
        // The command keeps its streams open, which would hide the end of a pipe from its reader.
        command.stdout(Stdio::null()).stderr(Stdio::null());
        let reaper = Command::new("sh")
            .args(["-c", "trap '' INT; read _; kill -9 $0", &program.id().to_string()])
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let file = Path::new(command.get_program()).file_name().unwrap_or_default();
        let words =
            std::iter::once(file).chain(command.get_args()).map(|word| word.to_string_lossy());
        let name = words.collect::<Vec<_>>().join(" ");
        Self { name, child: Mutex::new(Children { program, reaper }), output }
    }

    pub fn pid(&self) -> u32 {
        self.child.lock().unwrap().program.id()
    }

    pub fn stdout(&self) -> String {
        self.read("stdout")
    }

    pub fn stderr(&self) -> String {
        self.read("stderr")
    }

    pub fn signal(&self, signal: Signal) {
        self.assert_running();
        kill_process(Pid::from_raw(self.pid().cast_signed()).unwrap(), signal).unwrap();
    }

    /// `kill -9`, returning once the program is gone.
    pub fn kill(&self) {
        let mut children = self.child.lock().unwrap();
        children.dismiss_reaper();
        let _ = children.program.kill();
        let _ = children.program.wait();
    }

    #[track_caller]
    pub fn assert_running(&self) {
        if let Some(status) = self.status() {
            panic!("`{}` has ended with {status}", self.name);
        }
    }

    pub async fn exit(&self) -> Exit {
        let what = format!("`{}` to end", self.name);
        let probe = || async { self.status().ok_or("it still runs") };
        let status = poll_every(EXIT_POLL, &what, probe).await;
        Exit { code: status.code(), stdout: self.stdout(), stderr: self.stderr() }
    }

    /// Waits until `text` has appeared on either stream.
    pub async fn wait_for_output(&self, text: &str) {
        until(&format!("`{}` to print {text:?}", self.name), || async {
            let ended = self.status();
            let seen = self.stderr().contains(text) || self.stdout().contains(text);
            assert!(
                seen || ended.is_none(),
                "`{}` ended with {ended:?} before printing {text:?}",
                self.name
            );
            seen
        })
        .await;
    }

    /// The most memory that the program has had resident, in bytes. Linux only.
    pub fn peak_memory(&self) -> u64 {
        self.try_peak_memory().expect("the program has ended")
    }

    /// `None` once it has ended.
    pub fn try_peak_memory(&self) -> Option<u64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid())).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?;
        Some(line.trim().trim_end_matches(" kB").parse::<u64>().unwrap() * 1024)
    }

    /// How often the threads whose names start with `name` have gone to sleep. Linux only.
    pub fn sleeps(&self, name: &str) -> u64 {
        let sleeps = |thread: fs::DirEntry| {
            let status = fs::read_to_string(thread.path().join("status")).ok()?;
            let mut lines = status.strip_prefix("Name:\t")?.strip_prefix(name)?.lines();
            lines.find_map(|it| it.strip_prefix("voluntary_ctxt_switches:\t"))?.parse::<u64>().ok()
        };
        fs::read_dir(format!("/proc/{}/task", self.pid()))
            .unwrap()
            .flatten()
            .filter_map(sleeps)
            .sum()
    }

    /// `None` while the program runs.
    pub fn status(&self) -> Option<ExitStatus> {
        let mut children = self.child.lock().unwrap();
        let status = children.program.try_wait().unwrap()?;
        children.dismiss_reaper();
        Some(status)
    }

    pub(crate) fn output_dir(&self) -> &Path {
        self.output.path()
    }

    fn read(&self, stream: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.output.path().join(stream)).unwrap()).into_owned()
    }
}

impl Children {
    /// The program's id may be given to a stranger once it has been waited for.
    fn dismiss_reaper(&mut self) {
        let _ = self.reaper.kill();
        let _ = self.reaper.wait();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            eprintln!("---- {}", self.name);
            for text in [self.stdout(), self.stderr()] {
                let skipped = text.lines().count().saturating_sub(LINES_SHOWN);
                text.lines().skip(skipped).for_each(|line| eprintln!("{line:.400}"));
            }
        }
    }
}

impl Exit {
    #[track_caller]
    pub fn assert_code(&self, code: i32) -> &Self {
        assert_eq!(
            self.code,
            Some(code),
            "stdout:\n{:.4000}\nstderr:\n{}",
            self.stdout,
            self.stderr
        );
        self
    }

    /// Asserts a non-zero exit with exactly one `error:` line, which holds all of `words`.
    #[track_caller]
    pub fn assert_refused(&self, words: &[&str]) -> &Self {
        let errors: Vec<_> =
            self.stderr.lines().filter(|line| line.starts_with("error: ")).collect();
        assert!(
            matches!(self.code, Some(1 | 2)),
            "exit {:?}, expected {words:?}:\n{}",
            self.code,
            self.stderr
        );
        assert!(
            errors.len() == 1 && !self.stderr.contains("panicked"),
            "not one message:\n{}",
            self.stderr
        );
        for word in words {
            assert!(errors[0].contains(word), "{word:?} is missing from: {}", errors[0]);
        }
        self
    }
}
