//! `[verify]`: how a feed compares its target with its source while it runs.

use std::time::Duration;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use spanfeed_core::{Error, Result, parse_duration};
use spanfeed_sink::TargetKind;

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct VerifyConfig {
    pub enable: bool,
    /// From each start of the feed to its first comparison.
    #[serde(deserialize_with = "duration")]
    pub delay: Duration,
    /// From the end of one round to the start of the next.
    #[serde(deserialize_with = "duration")]
    pub interval: Duration,
    /// Of one core.
    pub cpu_percent: u32,
    pub repair: bool,
    pub delete_extra: bool,
}

impl Default for VerifyConfig {
    fn default() -> Self {
        Self {
            enable: true,
            delay: Duration::from_secs(60),
            interval: Duration::from_secs(600),
            cpu_percent: 1,
            repair: false,
            delete_extra: false,
        }
    }
}

impl VerifyConfig {
    pub(crate) fn check(&self, target: &TargetKind) -> Result<()> {
        let mistake = if !(1..=100).contains(&self.cpu_percent) {
            "verify.cpu-percent must be from 1 to 100"
        } else if self.delete_extra && !self.repair {
            "verify.delete-extra needs verify.repair"
        } else if self.repair && !self.enable {
            "verify.repair needs verify.enable"
        } else if self.repair && *target != TargetKind::Database {
            "verify.repair needs a sink that is a database, and so can be read back"
        } else {
            return Ok(());
        };
        Err(Error::invalid(mistake))
    }
}

fn duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    parse_duration(&String::deserialize(deserializer)?).map_err(D::Error::custom)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(text: &str, target: TargetKind) -> Result<(), String> {
        let config: VerifyConfig = toml::from_str(text).map_err(|error| error.to_string())?;
        config.check(&target).map_err(|error| error.to_string())
    }

    #[test]
    fn settings_that_cannot_be_honoured_are_refused() {
        assert_eq!(check("", TargetKind::Nothing), Ok(()));
        assert_eq!(check("repair = true\ndelay = '0s'", TargetKind::Database), Ok(()));
        for (text, target, words) in [
            ("cpu-percent = 0", TargetKind::Database, "from 1 to 100"),
            ("interval = 'soon'", TargetKind::Database, "a duration"),
            ("delete-extra = true", TargetKind::Database, "needs verify.repair"),
            ("enable = false\nrepair = true", TargetKind::Database, "needs verify.enable"),
            ("repair = true", TargetKind::Nothing, "a database"),
        ] {
            assert!(check(text, target).unwrap_err().contains(words), "{text}");
        }
    }
}
