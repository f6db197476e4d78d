//! Which spanfeed this is.

use crate::terminal;

pub const RELEASE: &str = concat!("spanfeed-v", env!("CARGO_PKG_VERSION"));
pub const GIT_HASH: &str = or_none(option_env!("SPANFEED_GIT_HASH"));

/// In TiKV-CDC's lines, which deployment tools read.
pub fn print() {
    terminal::say(format_args!(
        "Release Version: {RELEASE}\nGit Commit Hash: {GIT_HASH}\nGit Branch: {}\nUTC Build Time: {}\n\
         Go Version: None\nFailpoint Build: false\n",
        or_none(option_env!("SPANFEED_GIT_BRANCH")),
        or_none(option_env!("SPANFEED_BUILD_TIME")),
    ));
}

/// Whoever packages a build may set these. Asking git here would recompile at every commit.
const fn or_none(set: Option<&'static str>) -> &'static str {
    match set {
        Some(text) => text,
        None => "None",
    }
}
