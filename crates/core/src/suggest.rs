//! The name that was probably meant.

/// The one of `known` that `typed` is a slip of, with at most one wrong letter in three.
pub fn nearest<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let plain = typed.to_ascii_lowercase().replace('_', "-");
    let slips_max = (plain.len() / 3).min(3);
    let plausible = known.into_iter().filter(|name| name.len().abs_diff(plain.len()) <= slips_max);
    let (slips, name) = plausible.map(|name| (strsim::osa_distance(&plain, name), name)).min()?;
    (slips <= slips_max && !name.eq_ignore_ascii_case(typed)).then_some(name)
}

/// The same for serde's "unknown field `typed`, expected one of `a`, `b`".
pub fn nearest_field(message: &str) -> Option<&str> {
    let (typed, known) = message.strip_prefix("unknown field `")?.rsplit_once("`, expected ")?;
    nearest(typed, known.split('`').skip(1).step_by(2))
}

/// The end of a message about an unknown name. It is empty if there are no `names`.
pub fn question(names: impl IntoIterator<Item = impl ToString>) -> String {
    match Vec::from_iter(names.into_iter().map(|name| name.to_string())).join(", ") {
        names if names.is_empty() => names,
        names => format!("; did you mean {names}?"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_near_name_is_suggested() {
        let known = ["gc-ttl", "tz", "log-file", "log-level"];
        for (typed, meant) in [
            ("gc_ttl", Some("gc-ttl")),
            ("Log-Levle", Some("log-level")),
            ("logfile", Some("log-file")),
            ("z", None),
            ("memory", None),
            ("GC-TTL", None),
        ] {
            assert_eq!(nearest(typed, known), meant, "{typed}");
        }
    }
}
