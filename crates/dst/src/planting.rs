//! Shows that the checker bites. A copy of the workspace is built once with every bug in it, each
//! behind a switch, and then run with one switch on at a time.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::batch;
use crate::bugs::{BUGS, Bug};
use crate::plan::Plan;

const SWITCH: &str = "SPANFEED_BUG";
/// Seeds that must pass with every switch off, or a failure would prove nothing.
const CONTROL_SEEDS: u64 = 20;

#[derive(clap::Args)]
pub struct Args {
    /// The bugs to plant [default: all]
    names: Vec<String>,
    /// How many seeds may be tried on each
    #[arg(long, default_value_t = 1000)]
    seeds: usize,
    /// Only check that each bug still fits the code
    #[arg(long)]
    dry_run: bool,
}

pub fn run(args: &Args, jobs: usize) -> Result<(), String> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let root = root.canonicalize().map_err(|error| format!("to find the workspace: {error}"))?;
    if let Some(name) = args.names.iter().find(|name| BUGS.iter().all(|bug| bug.name != *name)) {
        return Err(format!("to find the bug {name}; --dry-run lists them"));
    }
    let chosen = BUGS
        .iter()
        .filter(|bug| args.names.is_empty() || args.names.iter().any(|it| it == bug.name));
    if args.dry_run {
        return chosen.into_iter().try_for_each(|bug| {
            let code = fs::read_to_string(root.join("crates").join(bug.file)).unwrap_or_default();
            bug.plant(&code).map(|_| println!("{}", bug.name)).map_err(|error| error.to_string())
        });
    }
    let program = build(&root).map_err(|error| format!("to build the copy: {error}"))?;
    let first_failure = |name: &str, seeds: &mut (dyn Iterator<Item = u64> + Send)| {
        let with_bug = || {
            let mut command = Command::new(&program);
            command.env(SWITCH, name);
            command
        };
        batch::run(with_bug, seeds, jobs, 1).failed.pop_first()
    };
    if let Some((seed, why)) = first_failure("", &mut (0..CONTROL_SEEDS)) {
        return Err(format!("with no bug: seed {seed} {why}"));
    }
    let mut missed = Vec::new();
    for bug in chosen {
        let suited = (0..u64::MAX).filter(|&seed| (bug.suits)(&Plan::of_seed(seed).0));
        let caught = first_failure(bug.name, &mut suited.take(args.seeds));
        match caught.filter(|(seed, _)| first_failure("", &mut (*seed..=*seed)).is_none()) {
            Some((seed, why)) => println!("{}: seed {seed} {why}", bug.name),
            None => missed.push(bug.name),
        }
    }
    if missed.is_empty() { Ok(()) } else { Err(format!("to catch {}", missed.join(", "))) }
}

/// Returns the program. The copy shares the compiled dependencies, and has another version so
/// that none of its own crates is ever taken for a sound one.
fn build(root: &Path) -> io::Result<PathBuf> {
    let target = root.join(std::env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into()));
    let copy = target.join("planted");
    for name in ["Cargo.toml", "Cargo.lock", "crates"] {
        mirror(root, &copy, Path::new(name))?;
    }
    let mut cargo = Command::new("cargo");
    cargo.args(["build", "--offline", "--release", "--workspace", "--bin", "spanfeed-dst"]);
    if !cargo.current_dir(&copy).env("CARGO_TARGET_DIR", &target).status()?.success() {
        return Err(io::Error::other("it does not compile"));
    }
    let program = copy.join("spanfeed-dst");
    fs::rename(target.join("release/spanfeed-dst"), &program).map(|()| program)
}

/// Leaves files alone that are right already, so that Cargo builds only what has changed.
fn mirror(root: &Path, copy: &Path, path: &Path) -> io::Result<()> {
    let from = root.join(path);
    let to = copy.join(path);
    if path.ends_with("node_modules") {
        return Ok(());
    }
    if from.is_dir() {
        return fs::read_dir(from)?
            .try_for_each(|it| mirror(root, copy, &path.join(it?.file_name())));
    }
    let mut content = fs::read(from)?;
    for bug in BUGS.iter().filter(|bug| Path::new("crates").join(bug.file) == path) {
        content = bug.plant(&String::from_utf8_lossy(&content))?.into();
    }
    if path == Path::new("Cargo.toml") {
        let version = |suffix| format!("\nversion = \"{}{suffix}\"", env!("CARGO_PKG_VERSION"));
        content = String::from_utf8_lossy(&content)
            .replacen(&version(""), &version("-planted"), 1)
            .into();
    }
    if fs::read(&to).ok().as_ref() != Some(&content) {
        fs::create_dir_all(to.parent().expect("it lies in the copy"))?;
        fs::write(to, content)?;
    }
    Ok(())
}

impl Bug {
    fn plant(&self, code: &str) -> io::Result<String> {
        let Self { name, file, site, mistake, .. } = self;
        let sound = site.replace(['«', '»'], "");
        if code.matches(&sound).count() != 1 {
            return Err(io::Error::other(format!(
                "to plant {name}: {file} must have `{sound}` once"
            )));
        }
        let is_on = format!("std::env::var({SWITCH:?}).is_ok_and(|bug| bug == {name:?})");
        let switched = site.replace('«', &format!("match {is_on} {{ true => {mistake}, false => "));
        Ok(code.replace(&sound, &switched.replace('»', " }")))
    }
}
