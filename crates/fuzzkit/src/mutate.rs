//! Changes that leave JSON, TOML, SQL and URIs well-formed more often than random bytes do.

use std::ops::Range;

use fastrand::Rng;

const BYTES: &[u8] = b"\0\x01\x7f\x80\xff\"'`\\/*-.,:=@?&%()[]{}\n ";
const NUMBERS: &str = "0 1 -1 2 5 31 64 127 128 255 256 65535 65536 2147483647 4294967295 \
                       4294967296 9223372036854775807 -9223372036854775808 18446744073709551615";
const WORDS: [&str; 10] = ["", "null", "true", "false", "[]", "{}", "NaN", "1e999", "é", "中😀"];

/// Makes one change.
pub fn mutate(input: &mut Vec<u8>, random: &mut Rng) {
    let at = random.usize(..=input.len());
    let words = words(input);
    let is_number = |word: &&Range<usize>| input[word.start].is_ascii_digit();
    let numbers = Vec::from_iter(words.iter().filter(is_number).cloned());
    let mut any = |list: &[Range<usize>]| random.choice(list).cloned().unwrap_or(at..at);
    let number = any(&numbers);
    let word = any(&words);
    let other = any(&words);
    let byte = at..input.len().min(at + 1);
    let comma = |from: usize| {
        let found = input.iter().skip(from).position(|&byte| byte == b',');
        found.map_or(input.len(), |after| from + after)
    };
    let member = comma(at)..comma(comma(at) + 1);
    let (old, new): (_, Vec<u8>) = match random.u8(..9) {
        0 => (byte, vec![random.u8(..)]),
        1 => (byte, Vec::from_iter(random.choice(BYTES).copied())),
        2 => (at..random.usize(at..=input.len()), Vec::new()),
        3 | 4 => (number, random.choice(Vec::from_iter(NUMBERS.split(' '))).unwrap_or("").into()),
        5 => (word, random.choice(WORDS).unwrap_or("").into()),
        6 => (word, input[other].into()),
        7 => (member, Vec::new()),
        _ => (member.start..member.start, input[member].into()),
    };
    input.splice(old, new);
}

fn words(input: &[u8]) -> Vec<Range<usize>> {
    let mut end = 0;
    let runs = input.chunk_by(|a, b| a.is_ascii_alphanumeric() && b.is_ascii_alphanumeric());
    let word_range = |run: &[u8]| {
        end += run.len();
        run[0].is_ascii_alphanumeric().then_some(end - run.len()..end)
    };
    runs.filter_map(word_range).collect()
}
