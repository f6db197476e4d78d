//! TiKV-CDC matches a pattern against text, in which each byte is a character of Windows-1252.
//! We match bytes, so a pattern that is taken over from it may need another spelling.

use std::ops::Range;

use regex::Regex;
use regex_syntax::ast::parse::Parser;
use regex_syntax::ast::{Ast, Flag, Flags};

use crate::pattern::{LENGTH_MAX, compile, translate};

/// The characters of bytes `80` to `9f`. Every other byte is its own code point.
const HIGH_CONTROLS: &str = "€\u{fffd}‚ƒ„…†‡ˆ‰Š‹Œ\u{fffd}Ž\u{fffd}\u{fffd}‘’“”•–—˜™š›œ\u{fffd}žŸ";

/// A pattern that matches here the same bytes as `pattern` does in TiKV-CDC. It is `pattern`
/// itself if the two agree. The error is one line.
pub fn rewrite(pattern: &str) -> Result<String, String> {
    if pattern.len() > LENGTH_MAX {
        return compile(pattern).map(|_| pattern.into());
    }
    let translated = translate(pattern);
    let tree = Parser::new().parse(&translated).map_err(|error| error.kind().to_string())?;
    let mut atoms = Vec::new();
    find_atoms(&tree, &mut false, &mut atoms);
    let mut rewritten = translated.clone();
    for (range, any_case) in atoms.into_iter().rev() {
        let atom = &translated[range.clone()];
        let alone = |atom: &str| format!("^(?{}:{atom})$", if any_case { "i" } else { "-i" });
        let theirs = Regex::new(&alone(&with_re2_classes(atom)))
            .map_err(|_| format!("{atom} is not understood"))?;
        let theirs = bytes(|byte| theirs.is_match(character(byte).encode_utf8(&mut [0; 4])));
        let ours = if is_one_byte(atom) { compile(&alone(atom)).ok() } else { None };
        if ours.is_none_or(|ours| bytes(|byte| ours.is_match(&[byte])) != theirs) {
            rewritten.replace_range(range, &class(&theirs));
        }
    }
    let rewritten = if rewritten == translated { pattern.into() } else { rewritten };
    compile(&rewritten).map(|_| rewritten)
}

/// The parts that match one character, in order, and whether each ignores case. A dot and a word
/// boundary mean the same in both readings.
fn find_atoms(tree: &Ast, any_case: &mut bool, atoms: &mut Vec<(Range<usize>, bool)>) {
    let after = |flags: Option<&Flags>, before| {
        flags.and_then(|flags| flags.flag_state(Flag::CaseInsensitive)).unwrap_or(before)
    };
    match tree {
        Ast::Empty(_) | Ast::Dot(_) | Ast::Assertion(_) => {}
        Ast::Flags(set) => *any_case = after(Some(&set.flags), *any_case),
        Ast::Group(group) => find_atoms(&group.ast, &mut after(group.flags(), *any_case), atoms),
        Ast::Repetition(repetition) => find_atoms(&repetition.ast, any_case, atoms),
        Ast::Alternation(list) => list.asts.iter().for_each(|it| find_atoms(it, any_case, atoms)),
        Ast::Concat(list) => list.asts.iter().for_each(|it| find_atoms(it, any_case, atoms)),
        Ast::Literal(_) | Ast::ClassUnicode(_) | Ast::ClassPerl(_) | Ast::ClassBracketed(_) => {
            atoms.push((tree.span().start.offset..tree.span().end.offset, *any_case));
        }
    }
}

/// In RE2 `\d`, `\w` and `\s` are ASCII, and the last lacks the vertical tab.
fn with_re2_classes(atom: &str) -> String {
    let mut out = String::new();
    let mut chars = atom.chars();
    while let Some(c) = chars.next() {
        let escaped = (c == '\\').then(|| chars.next()).flatten();
        let members = match escaped.map(|letter| letter.to_ascii_lowercase()) {
            Some('d') => "0-9",
            Some('w') => "0-9A-Za-z_",
            Some('s') => r"\t\n\f\r ",
            _ => {
                out.extend(std::iter::once(c).chain(escaped));
                continue;
            }
        };
        let negated = escaped.is_some_and(|letter| letter.is_ascii_uppercase());
        out.extend([if negated { "[^" } else { "[" }, members, "]"]);
    }
    out
}

/// We read any other character as its UTF-8.
fn is_one_byte(atom: &str) -> bool {
    atom.is_ascii() && !atom.contains(r"\x{")
}

pub(crate) fn character(byte: u8) -> char {
    let special = byte.checked_sub(0x80).and_then(|index| HIGH_CONTROLS.chars().nth(index.into()));
    special.unwrap_or(byte.into())
}

fn bytes(matches: impl Fn(u8) -> bool) -> Vec<u8> {
    (0..=u8::MAX).filter(|&byte| matches(byte)).collect()
}

fn class(bytes: &[u8]) -> String {
    let run = |run: &[u8]| match run {
        [first, .., last] => format!(r"\x{first:02x}-\x{last:02x}"),
        _ => format!(r"\x{:02x}", run[0]),
    };
    match bytes {
        [] => r"[^\x00-\xff]".into(),
        [_] => run(bytes),
        _ => format!("[{}]", bytes.chunk_by(|a, b| a + 1 == *b).map(run).collect::<String>()),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn only_a_pattern_whose_meaning_would_change_is_rewritten() {
        for same in [r"[0-9]+$", r"[\xaa-\xff]", r"(?i)^\Qa.b\E\w\b.", r"\x00.?[^a]{2}{", r"\D\377"]
        {
            assert_eq!(rewrite(same).as_deref(), Ok(same));
        }
        for (theirs, ours) in [
            (r"^[\x00-\xff]+$", r"^[\x00-\x7f\xa0-\xff]+$"),
            (r"caf(é|\x{20ac})+", r"caf(\xe9|\x80)+"),
            (r"a\x80|中", r"a[^\x00-\xff]|[^\x00-\xff]"),
            (r"((?i)\xe9)\xe9(?i)š", r"((?i)[\xc9\xe9])\xe9(?i)[\x8a\x9a]"),
            (r"\s", r"[\x09-\x0a\x0c-\x0d\x20]"),
            (r"\p{Sc}\x{fffd}", r"[\x24\x80\xa2-\xa5][\x81\x8d\x8f-\x90\x9d]"),
        ] {
            assert_eq!(rewrite(theirs).as_deref(), Ok(ours));
        }
        assert_eq!(rewrite("(").unwrap_err(), "unclosed group");
        assert_eq!(HIGH_CONTROLS.chars().count(), 32);
    }

    proptest! {
            #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

            #[test]
            fn a_rewritten_pattern_matches_the_bytes_whose_text_the_old_one_matched(
                pattern in r"(\(\?i\))?((é|€|š|中|k|\.|\\x80|\\xc9|\[\^é\]|\[a-ÿ\]|\\pL)[+?|]?){1,3}",
                subjects in prop::collection::vec(prop::collection::vec(
                    prop::sample::select(&b"kK\n\x80\x81\x8a\x9a\xc3\xa9\xc9\xe9"[..]), 0..4), 32),
            ) {
    let theirs = Regex::new(&pattern).unwrap();
    let ours = rewrite(&pattern).unwrap();
                let compiled = compile(&ours).unwrap();
                for subject in subjects {
                    let text: String = subject.iter().copied().map(character).collect();
                    prop_assert_eq!(compiled.is_match(&subject), theirs.is_match(&text), "{}", ours);
                }
            }
        }
}
