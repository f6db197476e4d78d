//! Key ranges.

use std::fmt;

use bytes::Bytes;

/// The keys from `start` up to, and not including, `end`. No `end` means no upper bound.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Span {
    pub start: Bytes,
    pub end: Option<Bytes>,
}

impl Span {
    pub fn all() -> Self {
        Self::default()
    }

    /// An empty `end` means no upper bound, as it does in TiKV.
    pub fn new(start: impl Into<Bytes>, end: impl Into<Bytes>) -> Self {
        Self { start: start.into(), end: Some(end.into()).filter(|end| !end.is_empty()) }
    }

    /// The keys that begin with `prefix`.
    pub fn with_prefix(prefix: &[u8]) -> Self {
        let end = prefix.iter().rposition(|&byte| byte != 0xff).map(|last| {
            let mut end = prefix[..=last].to_vec();
            end[last] += 1;
            end.into()
        });
        Self { start: Bytes::copy_from_slice(prefix), end }
    }

    pub fn is_empty(&self) -> bool {
        !self.ends_after(&self.start)
    }

    #[inline]
    pub fn contains(&self, key: &[u8]) -> bool {
        // An empty slice points nowhere, and a `memcmp` with masked loads is very slow on that.
        (self.start.is_empty() || key >= &self.start[..]) && self.ends_after(key)
    }

    #[inline]
    pub fn ends_after(&self, key: &[u8]) -> bool {
        self.end.as_ref().is_none_or(|end| key < &end[..])
    }

    /// The keys in both spans, if there are any.
    pub fn intersect(&self, other: &Self) -> Option<Self> {
        let start = (&self.start).max(&other.start).clone();
        let end = self.end.iter().chain(&other.end).min().cloned();
        Some(Self { start, end }).filter(|span| !span.is_empty())
    }

    /// The keys of this span below all of `other`, if there are any.
    pub fn before(&self, other: &Self) -> Option<Self> {
        self.intersect(&Self { start: Bytes::new(), end: Some(other.start.clone()) })
    }

    /// The keys of this span above all of `other`, if there are any.
    pub fn after(&self, other: &Self) -> Option<Self> {
        self.intersect(&Self { start: other.end.clone()?, end: None })
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let end = self.end.as_deref().unwrap_or_default();
        write!(f, "{}..{}", self.start.escape_ascii(), end.escape_ascii())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn show(span: Option<Span>) -> String {
        span.map_or("none".into(), |span| span.to_string())
    }

    #[test]
    fn a_span_is_cut_around_another() {
        let outer = Span::new("b", "");
        let inner = Span::new("d", "f");
        assert_eq!(show(outer.before(&inner)), "b..d");
        assert_eq!(show(outer.intersect(&inner)), "d..f");
        assert_eq!(show(outer.after(&inner)), "f..");
        assert_eq!(show(inner.after(&outer)), "none");
        assert_eq!(show(inner.before(&Span::all())), "none");
        assert_eq!(show(inner.intersect(&Span::new("f", "g"))), "none");
    }

    #[test]
    fn a_prefix_carries_over_bytes_that_cannot_grow() {
        assert_eq!(Span::with_prefix(b"a\xff").to_string(), "a\\xff..b");
        assert_eq!(Span::with_prefix(b"\xff").end, None);
        assert_eq!(Span::with_prefix(b""), Span::all());
    }
}
