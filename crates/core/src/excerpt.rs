//! Messages that stay short, however long the input that they quote.

use std::borrow::Cow;

const QUOTE_BYTES_MAX: usize = 120;
/// Longer than a path or a URI that people type.
const WORD_BYTES_MAX: usize = 400;
/// Long enough for a statement that the user is told to run.
const MESSAGE_BYTES_MAX: usize = 8 << 10;

/// Input to quote in a message. Of a long one it has the start and the end.
pub fn excerpt(input: &str) -> Cow<'_, str> {
    without_middle(input, QUOTE_BYTES_MAX)
}

/// A whole message, whose words may come from a library that quotes all of its input. Secrets must
/// be masked before, since a part of a URI no longer looks like one.
pub fn shorten(message: String) -> String {
    if message.len() <= WORD_BYTES_MAX {
        return message;
    }
    let words = message.split_inclusive(char::is_whitespace);
    let short = String::from_iter(words.map(|word| without_middle(word, WORD_BYTES_MAX)));
    without_middle(&short, MESSAGE_BYTES_MAX).into_owned()
}

/// A message gives its subject first and its advice last, so both ends are kept.
fn without_middle(text: &str, bytes_max: usize) -> Cow<'_, str> {
    if text.len() <= bytes_max {
        return text.into();
    }
    let start = &text[..text.floor_char_boundary(bytes_max / 2)];
    let end = &text[text.ceil_char_boundary(text.len() - bytes_max / 4)..];
    format!("{start}…{end}").into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_keeps_its_subject_and_its_advice() {
        assert_eq!(excerpt("shop.*"), "shop.*");
        assert_eq!(excerpt(&"表".repeat(99)), format!("{}…{}", "表".repeat(20), "表".repeat(10)));
        for (input, bytes_max) in [("é".repeat(99_999), 400), ("é ".repeat(99_999), 8192)] {
            let short = shorten(format!("bad rule {input}: use fewer"));
            assert!(short.starts_with("bad rule é") && short.ends_with(": use fewer"), "{short}");
            assert!(short.len() <= bytes_max);
            assert_eq!(shorten(short.clone()), short);
        }
    }
}
