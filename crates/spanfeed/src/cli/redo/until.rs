//! Times in a command that has no source cluster.

use std::str::FromStr;
use std::time::SystemTime;

use spanfeed_core::Ts;
use spanfeed_feed::When;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Until {
    Latest,
    At(When),
}

/// With no source to ask, an offset such as `-10m` is from this machine's clock.
pub fn resolve(when: When) -> Option<Ts> {
    let unix_ms = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis();
    when.resolve(Ts::from_parts(unix_ms as u64, 0))
}

impl Until {
    /// `None` for the latest.
    pub fn ts(self) -> Option<Ts> {
        if let Self::At(when) = self { resolve(when) } else { None }
    }
}

impl FromStr for Until {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.trim().eq_ignore_ascii_case("latest") {
            return Ok(Self::Latest);
        }
        match text.parse() {
            Ok(When::Unset) => Err("no log reaches back to ts 0".into()),
            Ok(when) => Ok(Self::At(when)),
            Err(expected) => Err(format!("{expected}, or latest")),
        }
    }
}
