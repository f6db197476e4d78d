//! Finds the numbers in a JSON text that MySQL would not read exactly. Its JSON parser is exact only
//! up to 15 digits and for small exponents, and its SQL parser always is.

use std::collections::BTreeMap;

use serde_json::value::RawValue;

const EXACT_DIGITS_MAX: usize = 15;

/// The path and the value of each.
pub(crate) fn inexact_doubles(text: &[u8]) -> Vec<(String, f64)> {
    let mut found = Vec::new();
    let mut words = text.split(|byte| !byte.is_ascii_digit() && !b".eE".contains(byte));
    if words.any(is_inexact)
        && let Ok(document) = serde_json::from_slice(text)
    {
        collect(document, "$", &mut found);
    }
    found
}

fn collect(value: &RawValue, path: &str, found: &mut Vec<(String, f64)>) {
    let text = value.get();
    if let Ok(items) = serde_json::from_str::<Vec<&RawValue>>(text) {
        for (at, item) in items.into_iter().enumerate() {
            collect(item, &format!("{path}[{at}]"), found);
        }
    } else if let Ok(members) = serde_json::from_str::<BTreeMap<String, &RawValue>>(text) {
        for (name, member) in members {
            collect(member, &format!("{path}.{}", serde_json::Value::from(name)), found);
        }
    } else if is_inexact(text.trim_start_matches('-').as_bytes()) {
        found.extend(text.parse().ok().map(|number| (path.into(), number)));
    }
}

/// Takes a number without its sign.
fn is_inexact(number: &[u8]) -> bool {
    let is_integer = || str::from_utf8(number).is_ok_and(|it| it.parse::<u64>().is_ok());
    number.first().is_some_and(u8::is_ascii_digit)
        && (number.len() > EXACT_DIGITS_MAX + 1 || number.iter().any(|byte| b"eE".contains(byte)))
        && !is_integer()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_fractions_and_exponents_are_found_and_integers_and_strings_are_not() {
        let text =
            r#"{"a\"": [0.5, -0.9999999999999999, 18446744073709551615, "1e300"], "b": 1e-300}"#;
        assert_eq!(
            inexact_doubles(text.as_bytes()),
            [(r#"$."a\""[1]"#.into(), -0.9999999999999999), (r#"$."b""#.into(), 1e-300)]
        );
    }
}
