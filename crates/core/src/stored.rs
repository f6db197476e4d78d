//! Spans and progress in stored JSON. Keys are hex, and an empty end means no upper bound.

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{Progress, Span, Ts};

impl Serialize for Span {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let end = self.end.as_deref().unwrap_or_default();
        (hex::encode(&self.start), hex::encode(end)).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Span {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (start, end) = <(String, String)>::deserialize(deserializer)?;
        let key = |text| hex::decode(text).map_err(D::Error::custom);
        Some(Self::new(key(start)?, key(end)?))
            .filter(|span| !span.is_empty())
            .ok_or_else(|| D::Error::custom("an empty span"))
    }
}

impl Serialize for Progress {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.ranges().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Progress {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::from_ranges(Vec::<(Span, Ts)>::deserialize(deserializer)?)
            .ok_or_else(|| D::Error::custom("ranges that do not tile a span"))
    }
}
