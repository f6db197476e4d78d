//! Counts what a body holds before it becomes a tree, which can take a hundred times its size.

use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};

/// Both are more than the largest settings that a cluster stores can put to use.
const VALUES_MAX: usize = 65_536;
const OBJECTS_MAX: usize = 8192;

#[derive(Default)]
struct ValueCounter {
    values: usize,
    objects: usize,
}

/// Fails at the first value past a limit, or at the first mistake in the JSON.
pub(super) fn check(body: &[u8]) -> serde_json::Result<()> {
    ValueCounter::default().deserialize(&mut serde_json::Deserializer::from_slice(body))
}

impl<'de> DeserializeSeed<'de> for &mut ValueCounter {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        self.values += 1;
        if self.values > VALUES_MAX {
            return Err(Error::custom(format_args!("the body has more than {VALUES_MAX} values")));
        }
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for &mut ValueCounter {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<(), A::Error> {
        self.objects += 1;
        if self.objects > OBJECTS_MAX {
            return Err(Error::custom(format_args!(
                "the body has more than {OBJECTS_MAX} objects"
            )));
        }
        while members.next_key::<IgnoredAny>()?.is_some() {
            members.next_value_seed(&mut *self)?;
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        while items.next_element_seed(&mut *self)?.is_some() {}
        Ok(())
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_bool<E>(self, _: bool) -> Result<(), E> {
        Ok(())
    }

    fn visit_i64<E>(self, _: i64) -> Result<(), E> {
        Ok(())
    }

    fn visit_u64<E>(self, _: u64) -> Result<(), E> {
        Ok(())
    }

    fn visit_f64<E>(self, _: f64) -> Result<(), E> {
        Ok(())
    }

    fn visit_str<E>(self, _: &str) -> Result<(), E> {
        Ok(())
    }
}
