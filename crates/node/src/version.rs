//! Which spanfeed this is.

pub const RELEASE: &str = concat!("spanfeed-v", env!("CARGO_PKG_VERSION"));
pub const GIT_HASH: &str = or_none(option_env!("SPANFEED_GIT_HASH"));
pub const GIT_BRANCH: &str = or_none(option_env!("SPANFEED_GIT_BRANCH"));
pub const BUILD_TIME: &str = or_none(option_env!("SPANFEED_BUILD_TIME"));

/// Whoever packages a build may set these. Asking git here would recompile at every commit.
const fn or_none(set: Option<&'static str>) -> &'static str {
    match set {
        Some(text) => text,
        None => "None",
    }
}
