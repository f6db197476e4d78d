//! `LIKE`.

use super::collation::Collation;

enum Part<'a> {
    AnyRun,
    AnyOne,
    Literal(&'a [u8]),
}

pub fn matches(text: &[u8], pattern: &[u8], escape: Option<char>, collation: Collation) -> bool {
    let text = collation.characters(text);
    let parts = parts_of(pattern, escape, collation);
    // After a mismatch, the last `%` takes one more character.
    let mut last_run = None;
    let mut in_text = 0;
    let mut in_parts = 0;
    while in_text < text.len() {
        let fits = match parts.get(in_parts) {
            Some(Part::AnyRun) => {
                in_parts += 1;
                last_run = Some((in_text, in_parts));
                continue;
            }
            Some(Part::AnyOne) => true,
            Some(Part::Literal(wanted)) => collation.compare_whole(text[in_text], wanted).is_eq(),
            None => false,
        };
        if fits {
            in_text += 1;
            in_parts += 1;
        } else if let Some((run_end, after_run)) = &mut last_run {
            *run_end += 1;
            in_text = *run_end;
            in_parts = *after_run;
        } else {
            return false;
        }
    }
    parts[in_parts..].iter().all(|part| matches!(part, Part::AnyRun))
}

fn parts_of(pattern: &[u8], escape: Option<char>, collation: Collation) -> Vec<Part<'_>> {
    let escape = escape.map(String::from).unwrap_or_default();
    let mut characters = collation.characters(pattern).into_iter();
    let mut parts = Vec::new();
    while let Some(character) = characters.next() {
        parts.push(match character {
            _ if character == escape.as_bytes() => {
                Part::Literal(characters.next().unwrap_or(character))
            }
            b"%" => Part::AnyRun,
            b"_" => Part::AnyOne,
            _ => Part::Literal(character),
        });
    }
    parts
}
