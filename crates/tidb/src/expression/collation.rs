//! TiDB's collations.
//!
//! The weights in `weights/` are what a TiDB 8.5 answers to `WEIGHT_STRING` for each character of the
//! first three planes. The test `collation_weights_are_the_sources` compares them, and records them anew.
//! Each file is gzipped. A character is one byte with the length of its weight, and then that weight,
//! from which the one before it is subtracted byte by byte if that is as long.

use std::cmp::Ordering;
use std::io::Read;
use std::sync::OnceLock;

use flate2::read::GzDecoder;

const WEIGHTED: [Weighted; 5] = [
    Weighted::new(&["utf8mb4_general_ci", "utf8_general_ci"], GENERAL, true),
    Weighted::new(&["utf8mb4_unicode_ci", "utf8_unicode_ci"], UNICODE, true),
    Weighted::new(&["utf8mb4_0900_ai_ci"], UNICODE_9, false),
    Weighted::new(&["gbk_chinese_ci"], GBK_CHINESE, true),
    Weighted::new(&["gbk_bin"], GBK, true),
];
const GENERAL: &[u8] = include_bytes!("weights/utf8mb4_general_ci.gz");
const UNICODE: &[u8] = include_bytes!("weights/utf8mb4_unicode_ci.gz");
const UNICODE_9: &[u8] = include_bytes!("weights/utf8mb4_0900_ai_ci.gz");
const GBK_CHINESE: &[u8] = include_bytes!("weights/gbk_chinese_ci.gz");
const GBK: &[u8] = include_bytes!("weights/gbk_bin.gz");

static WEIGHTS: [OnceLock<Weights>; WEIGHTED.len()] = [const { OnceLock::new() }; WEIGHTED.len()];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Collation {
    /// Of bytes that are no text.
    Binary,
    /// By code point. With `pads`, spaces at the end do not count.
    CodePoints { pads: bool },
    /// An index of [`WEIGHTED`].
    Weighted(usize),
}

struct Weighted {
    names: &'static [&'static str],
    file: &'static [u8],
    pads: bool,
}

struct Weights {
    bytes: Vec<u8>,
    /// Where the weight of each code point begins, and then where the last ends.
    starts: Vec<u32>,
}

impl Collation {
    /// That of a constant.
    pub const DEFAULT: Self = Self::CodePoints { pads: true };

    pub fn named(name: &str) -> Option<Self> {
        match name {
            "binary" => Some(Self::Binary),
            "utf8mb4_0900_bin" => Some(Self::CodePoints { pads: false }),
            "" | "utf8mb4_bin" | "utf8_bin" | "ascii_bin" | "latin1_bin" => Some(Self::DEFAULT),
            _ => WEIGHTED.iter().position(|it| it.names.contains(&name)).map(Self::Weighted),
        }
    }

    /// For two strings of equal standing.
    pub fn stricter(self, other: Self) -> Self {
        match (self, other) {
            (_, Self::Binary) | (Self::Weighted(_), Self::CodePoints { .. }) => other,
            _ => self,
        }
    }

    pub fn ignores_case(self) -> bool {
        matches!(self, Self::Weighted(at) if WEIGHTED[at].names[0].ends_with("_ci"))
    }

    pub fn compare(self, one: &[u8], other: &[u8]) -> Ordering {
        let pads = match self {
            Self::Binary => false,
            Self::CodePoints { pads } => pads,
            Self::Weighted(at) => WEIGHTED[at].pads,
        };
        if pads {
            return self.compare_whole(without_padding(one), without_padding(other));
        }
        self.compare_whole(one, other)
    }

    /// Spaces at the end count, as they do in `LIKE`.
    pub fn compare_whole(self, one: &[u8], other: &[u8]) -> Ordering {
        let Self::Weighted(at) = self else { return one.cmp(other) };
        let weights = WEIGHTS[at].get_or_init(|| Weights::unpack(WEIGHTED[at].file));
        let is_unicode_9 = !WEIGHTED[at].pads;
        weights.key(one, is_unicode_9).cmp(&weights.key(other, is_unicode_9))
    }

    /// Each character's bytes.
    pub fn characters(self, text: &[u8]) -> Vec<&[u8]> {
        let is_continuation = |byte: u8| self != Self::Binary && byte & 0xc0 == 0x80;
        text.chunk_by(|_, next| is_continuation(*next)).collect()
    }
}

impl Weighted {
    const fn new(names: &'static [&'static str], file: &'static [u8], pads: bool) -> Self {
        Self { names, file, pads }
    }
}

impl Weights {
    fn unpack(file: &[u8]) -> Self {
        let mut packed = Vec::new();
        GzDecoder::new(file).read_to_end(&mut packed).expect("the file is part of the program");
        let mut weights = Self { bytes: Vec::new(), starts: vec![0] };
        let mut previous = Vec::new();
        let mut rest = &packed[..];
        while let [length, after @ ..] = rest {
            let stored;
            (stored, rest) = after.split_at(usize::from(*length));
            if previous.len() != stored.len() {
                previous = vec![0u8; stored.len()];
            }
            for (byte, difference) in previous.iter_mut().zip(stored) {
                *byte = byte.wrapping_add(*difference);
            }
            weights.bytes.extend(&previous);
            weights.starts.push(weights.bytes.len() as u32);
        }
        weights
    }

    /// Past the recorded planes, Unicode 9 derives a weight from the code point. In the other
    /// collations all those characters weigh the same as the last recorded one.
    fn key(&self, text: &[u8], is_unicode_9: bool) -> Vec<u8> {
        let last = self.starts.len() - 2;
        let mut key = Vec::with_capacity(2 * text.len());
        for point in String::from_utf8_lossy(text).chars().map(|c| c as usize) {
            if point > last && is_unicode_9 {
                key.extend((0xfbc0 + (point >> 15) as u16).to_be_bytes());
                key.extend((point as u16 | 0x8000).to_be_bytes());
                continue;
            }
            let at = point.min(last);
            key.extend(&self.bytes[self.starts[at] as usize..self.starts[at + 1] as usize]);
        }
        key
    }
}

fn without_padding(text: &[u8]) -> &[u8] {
    &text[..text.iter().rposition(|byte| *byte != b' ').map_or(0, |last| last + 1)]
}
