//! The names of topics.

use std::fmt;

use spanfeed_core::{Error, Result, excerpt};

const PARTITION_MARK: &str = "-partition-";

/// In full, as `persistent://tenant/namespace/topic`, so that a topic has only one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TopicName(String);

impl TopicName {
    /// Also takes `tenant/namespace/topic`, and `topic` for one in `public/default`.
    pub fn parse(text: &str) -> Result<Self> {
        let refuse = |why| Err(Error::invalid(format!("the topic {} {why}", excerpt(text))));
        if text.starts_with("non-persistent://") {
            return refuse("is refused, since Pulsar would store none of it: use persistent://");
        }
        let path = match text.strip_prefix("persistent://") {
            Some(path) => path.to_owned(),
            None if text.contains('/') => text.to_owned(),
            None => format!("public/default/{text}"),
        };
        if path.split('/').count() != 3 || !path.split('/').all(is_plain) {
            return refuse(
                "must be TOPIC or persistent://TENANT/NAMESPACE/TOPIC, each part of letters, \
                 digits, dots, underscores and hyphens, and not only dots",
            );
        }
        let after_mark = path.rsplit_once(PARTITION_MARK).map(|(_, rest)| rest);
        if after_mark.is_some_and(|rest| rest.parse::<u32>().is_ok()) {
            return refuse("is how Pulsar names one partition of another topic");
        }
        Ok(Self(format!("persistent://{path}")))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The names that producers write to. A topic that is not partitioned has a `count` of zero.
    pub fn partitions(&self, count: u32) -> Vec<String> {
        if count == 0 {
            return vec![self.0.clone()];
        }
        (0..count).map(|index| format!("{self}{PARTITION_MARK}{index}")).collect()
    }
}

impl fmt::Display for TopicName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

fn is_plain(part: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    part.chars().all(is_plain) && !part.chars().all(|c| c == '.')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_topic_has_one_name_however_it_is_written() {
        for text in ["t", "public/default/t", "persistent://public/default/t"] {
            assert_eq!(TopicName::parse(text).unwrap().as_str(), "persistent://public/default/t");
        }
    }

    #[test]
    fn a_name_cannot_lead_to_another_topic() {
        for text in
            ["", "..", "a/b", "a/../b", "a//b", "a/b/c/d", "persistent://t", "t-partition-0"]
        {
            assert!(TopicName::parse(text).is_err(), "{text}");
        }
        assert!(TopicName::parse("t-partition-log").is_ok());
    }
}
