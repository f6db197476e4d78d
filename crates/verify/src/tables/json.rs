//! One spelling for a JSON document. Servers order an object's members differently, and only some
//! print 2.0 as `2`.

use std::collections::BTreeMap;

use serde_json::value::RawValue;
use spanfeed_schema::text::write_quoted;

/// Servers allow 100 levels, but a text column can hold any number.
const DEPTH_MAX: usize = 200;

/// Text that is not JSON stays as it is.
pub(super) fn write_normal(text: &[u8], out: &mut Vec<u8>) {
    let start = out.len();
    if serde_json::from_slice(text).ok().and_then(|document| write(document, 0, out)).is_none() {
        out.truncate(start);
        out.extend_from_slice(text);
    }
}

fn write(value: &RawValue, depth: usize, out: &mut Vec<u8>) -> Option<()> {
    let text = value.get();
    match *text.as_bytes().first()? {
        _ if depth > DEPTH_MAX => return None,
        b'[' => {
            out.push(b'[');
            for (at, item) in serde_json::from_str::<Vec<&RawValue>>(text).ok()?.iter().enumerate()
            {
                out.extend((at > 0).then_some(b','));
                write(item, depth + 1, out)?;
            }
            out.push(b']');
        }
        b'{' => {
            out.push(b'{');
            let members: BTreeMap<String, &RawValue> = serde_json::from_str(text).ok()?;
            for (at, (name, member)) in members.iter().enumerate() {
                out.extend((at > 0).then_some(b','));
                write_quoted(out, name.as_bytes());
                out.push(b':');
                write(member, depth + 1, out)?;
            }
            out.push(b'}');
        }
        b'"' => write_quoted(out, serde_json::from_str::<String>(text).ok()?.as_bytes()),
        b'-' | b'0'..=b'9' => out.extend_from_slice(number(text)?.as_bytes()),
        _ => out.extend_from_slice(text.as_bytes()),
    }
    Some(())
}

/// An integer of 64 bits keeps all its digits. Any other number is a double, and gets its shortest.
fn number(text: &str) -> Option<String> {
    if let Ok(integer) = text.parse::<i128>()
        && (i128::from(i64::MIN)..=i128::from(u64::MAX)).contains(&integer)
    {
        return Some(integer.to_string());
    }
    let double = text.parse::<f64>().ok().filter(|it| it.is_finite())?;
    // The sum turns -0 into 0.
    Some((double + 0.0).to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn normal(text: &str) -> String {
        let mut out = Vec::new();
        write_normal(text.as_bytes(), &mut out);
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn two_spellings_of_one_document_become_the_same() {
        let expected = r#"{"aa":[2,0,100000000000000000000,null],"b":"é/"}"#;
        assert_eq!(normal(r#"{"aa": [2, -0, 100000000000000000000, null], "b": "é/"}"#), expected);
        assert_eq!(normal(r#" {"b": "\u00e9\/", "aa": [2.0, -0.0, 1e20, null]}"#), expected);
    }

    #[test]
    fn no_digit_is_lost() {
        for (one, other) in [
            ("18446744073709551615", "18446744073709551614"),
            ("0.9999999999999999", "0.9999999999999998"),
            ("[1]", r#"["1"]"#),
            ("[1, 2]", "[2, 1]"),
            ("[1, 2]", "[12]"),
        ] {
            assert_ne!(normal(one), normal(other));
        }
    }

    #[test]
    fn other_text_stays_as_it_is() {
        let deep = "[ ".repeat(1000) + &"]".repeat(1000);
        for text in ["", "[1, ", "[ 1e999 ]", &deep] {
            assert_eq!(normal(text), text);
        }
    }
}
