//! Patterns over bytes, in the syntax of Go's RE2 that TiKV-CDC's users have written.

use std::fmt::Write;

use regex::bytes::{Regex, RegexBuilder};

pub(crate) const LENGTH_MAX: usize = 16 * 1024;
const LARGE_CLASSES_MAX: usize = 1000;

/// Compiles with one byte to a character: `.` is a byte, `\xHH` is that byte, `\d \w \s \b` are
/// ASCII, and UTF-8 text matches itself. The error is one line.
pub(crate) fn compile(pattern: &str) -> Result<Regex, String> {
    if pattern.len() > LENGTH_MAX {
        return Err(format!("a pattern has at most {LENGTH_MAX} bytes"));
    }
    check_pattern_classes(pattern)?;
    RegexBuilder::new(&translate(pattern)).unicode(false).build().map_err(|error| {
        let text = error.to_string();
        text.lines().last().unwrap_or_default().trim_start_matches("error: ").to_owned()
    })
}

/// Call it before parsing. The parser spells out each of Unicode's large classes, at 6 KiB for two
/// bytes of the pattern, before any limit on the compiled size applies.
pub fn check_pattern_classes(pattern: &str) -> Result<(), String> {
    let count: usize =
        [r"\w", r"\W", r"\p", r"\P"].map(|it| pattern.matches(it).count()).iter().sum();
    if count > LARGE_CLASSES_MAX {
        return Err(format!(r"a pattern has at most {LARGE_CLASSES_MAX} of \w, \W, \p and \P"));
    }
    Ok(())
}

/// Rewrites what RE2 has and the `regex` crate lacks or reads differently.
pub(crate) fn translate(pattern: &str) -> String {
    let mut out = String::new();
    let mut rest = pattern;
    // Where in `out` the members of the open character class begin.
    let mut class: Option<usize> = None;
    while let Some(c) = rest.chars().next() {
        let mut used = c.len_utf8();
        match (c, class) {
            ('\\', _) => used += escape(&rest[1..], &mut out),
            ('[', None) => {
                used += usize::from(rest.starts_with("[^"));
                out.push_str(&rest[..used]);
                class = Some(out.len());
            }
            ('[', Some(_)) if rest.starts_with("[:") && rest.contains(":]") => {
                used = rest.find(":]").map_or(used, |end| end + 2);
                out.push_str(&rest[..used]);
            }
            (']', Some(start)) if out.len() > start => {
                out.push(']');
                class = None;
            }
            // Classes do not nest in RE2, and have no set operators.
            ('[' | ']' | '&' | '~', Some(_)) => out.extend(['\\', c]),
            // A brace that starts no repetition is a literal in RE2.
            ('{', None) if !is_repetition(rest) => out.push_str(r"\{"),
            _ => out.push(c),
        }
        rest = &rest[used..];
    }
    out
}

fn is_repetition(text: &str) -> bool {
    text[1..].split_once('}').is_some_and(|(counts, _)| {
        counts.starts_with(|c: char| c.is_ascii_digit())
            && counts.chars().all(|c| c.is_ascii_digit() || c == ',')
    })
}

/// Translates the escape whose backslash came just before `text`, and returns its length there.
fn escape(text: &str, out: &mut String) -> usize {
    let mut byte = |value: u8| write!(out, r"\x{value:02x}").expect("a string accepts any write");
    if let Some(quoted) = text.strip_prefix('Q') {
        let literal = quoted.split(r"\E").next().unwrap_or_default();
        out.push_str(&regex::escape(literal));
        return (literal.len() + 3).min(text.len());
    }
    let octal = text.bytes().take(3).take_while(|digit| (b'0'..=b'7').contains(digit)).count();
    // One digit other than 0 would be a back-reference, which neither syntax has.
    if (octal > 1 || text.starts_with('0'))
        && let Ok(value) = u8::from_str_radix(&text[..octal], 8)
    {
        byte(value);
        return octal;
    }
    if let Some((digits, _)) = text.strip_prefix("x{").and_then(|rest| rest.split_once('}'))
        && let Ok(value) = u8::from_str_radix(digits, 16)
    {
        byte(value);
        return digits.len() + 3;
    }
    if matches!(text.get(..2), Some("x{" | "p{" | "P{"))
        && let Some(end) = text.find('}')
    {
        // RE2 negates a named class inside the braces.
        let name = text[..=end].replacen("p{^", "P{", 1);
        out.extend(["\\", &name]);
        return end + 1;
    }
    let next = text.chars().next();
    match next {
        // Word boundaries in the `regex` crate, literals in RE2.
        Some(c @ ('<' | '>')) => out.push(c),
        _ => out.extend(std::iter::once('\\').chain(next)),
    }
    next.map_or(0, char::len_utf8)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn patterns_match_bytes() {
        let cases: &[(&str, &[u8], bool)] = &[
            (r"\x00.?pattern", b"key\x00\x11pattern", true),
            (r"\x10", b"key\x00\x11pattern", false),
            (r"value[\xaa-\xff]+pattern", b"value\xaa\xffpattern", true),
            (r"value[\xaa-\xbb]+pattern", b"value\xaa\xffpattern", false),
            (r"^\x80\x{9f}\377\0$", b"\x80\x9f\xff\0", true),
            ("^中+$", "中中".as_bytes(), true),
            ("^.$", "é".as_bytes(), false),
            (r"^\w$", b"\xe9", false),
            ("a.b", b"a\nb", false),
            ("a$", b"a\n", false),
            (r"^\Qa.b\E+$", b"a.bb", true),
            (r"\Qa.b", b"axb", false),
            (r#"^{"id":\d{2}}$"#, br#"{"id":42}"#, true),
            (r"^[][&]+\<[[:digit:]]$", b"[&]<7", true),
        ];
        for &(pattern, subject, expected) in cases {
            assert_eq!(compile(pattern).unwrap().is_match(subject), expected, "{pattern}");
        }
    }

    #[test]
    fn a_bad_pattern_gets_one_line() {
        assert_eq!(compile("a(").unwrap_err(), "unclosed group");
        assert_eq!(compile(r"(a)\1").unwrap_err(), "backreferences are not supported");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_text_compiles_or_gets_a_one_line_error(pattern in r"[\\\[\]{}:^xQE017é,]{0,12}") {
            prop_assert!(compile(&pattern).err().is_none_or(|error| !error.contains('\n')));
        }
    }
}
