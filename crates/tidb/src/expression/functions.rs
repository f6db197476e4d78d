//! The functions that a condition may call. Each depends on its arguments alone, so a change that
//! is sent again is filtered as it was the first time.

use std::ops::RangeInclusive;

use bigdecimal::RoundingMode;
use spanfeed_core::excerpt;

use super::collation::Collation;
use super::datum::{Datum, Text};
use super::number::Number;
use super::tree::Operator;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Function {
    If,
    Coalesce,
    NullIf,
    IsNull,
    Abs,
    Ceil,
    Floor,
    Round,
    Mod,
    Concat,
    Lower,
    Upper,
    Length,
    CharLength,
    Left,
    Right,
    Substring,
    Trim,
    TrimStart,
    TrimEnd,
    Date,
    Year,
    Month,
    Day,
    Hour,
    Minute,
    Second,
}

/// With their names, and how many arguments they take.
const FUNCTIONS: [(Function, &[&str], RangeInclusive<usize>); 28] = [
    (Function::If, &["if"], 3..=3),
    (Function::Coalesce, &["coalesce"], 1..=usize::MAX),
    (Function::Coalesce, &["ifnull"], 2..=2),
    (Function::NullIf, &["nullif"], 2..=2),
    (Function::IsNull, &["isnull"], 1..=1),
    (Function::Abs, &["abs"], 1..=1),
    (Function::Ceil, &["ceil", "ceiling"], 1..=1),
    (Function::Floor, &["floor"], 1..=1),
    (Function::Round, &["round"], 1..=2),
    (Function::Mod, &["mod"], 2..=2),
    (Function::Concat, &["concat"], 1..=usize::MAX),
    (Function::Lower, &["lower", "lcase"], 1..=1),
    (Function::Upper, &["upper", "ucase"], 1..=1),
    (Function::Length, &["length", "octet_length"], 1..=1),
    (Function::CharLength, &["char_length", "character_length"], 1..=1),
    (Function::Left, &["left"], 2..=2),
    (Function::Right, &["right"], 2..=2),
    (Function::Substring, &["substring", "substr"], 2..=3),
    (Function::Trim, &["trim"], 1..=1),
    (Function::TrimStart, &["ltrim"], 1..=1),
    (Function::TrimEnd, &["rtrim"], 1..=1),
    (Function::Date, &["date"], 1..=1),
    (Function::Year, &["year"], 1..=1),
    (Function::Month, &["month"], 1..=1),
    (Function::Day, &["day", "dayofmonth"], 1..=1),
    (Function::Hour, &["hour"], 1..=1),
    (Function::Minute, &["minute"], 1..=1),
    (Function::Second, &["second"], 1..=1),
];

impl Function {
    pub fn named(name: &str, argument_count: usize) -> Result<Self, String> {
        let lower = name.to_ascii_lowercase();
        match FUNCTIONS.iter().find(|(_, names, _)| names.contains(&&*lower)) {
            None => Err(format!("the function {} is not supported", excerpt(name))),
            Some((function, _, counts)) if counts.contains(&argument_count) => Ok(*function),
            Some(_) => Err(format!("the function {name} cannot take {argument_count} arguments")),
        }
    }

    /// `None` is NULL. There are as many `arguments` as [`Self::named`] has allowed.
    pub fn call<'a>(self, mut arguments: Vec<Datum<'a>>) -> Option<Datum<'a>> {
        let first = arguments.remove(0);
        let rest = arguments;
        let count = |at: usize| Some(rest[at].to_number()?.to_int());
        let number = |compute: &dyn Fn(Number) -> Number| first.to_number().map(compute);
        match self {
            Self::If => rest.into_iter().nth(usize::from(first.truth() != Some(true))),
            Self::Coalesce => [first].into_iter().chain(rest).find(|it| !it.is_null()),
            Self::NullIf => first.compare(&rest[0]).is_none_or(|it| it.is_ne()).then_some(first),
            Self::IsNull => Some(Some(first.is_null()).into()),
            Self::Abs => number(&|it| it.abs()).map(Datum::Number),
            Self::Ceil => number(&|it| it.to_whole(RoundingMode::Ceiling)).map(Datum::Number),
            Self::Floor => number(&|it| it.to_whole(RoundingMode::Floor)).map(Datum::Number),
            Self::Round => {
                let digits = if rest.is_empty() { 0 } else { count(0)? };
                number(&|it| it.round(digits)).map(Datum::Number)
            }
            Self::Mod => {
                let remainder =
                    first.to_number()?.apply(Operator::Remainder, &rest[0].to_number()?);
                remainder.map(Datum::Number)
            }
            Self::Concat => concat(first, rest),
            Self::Lower => Some(map_letters(first.into_text()?, |c| c.to_lowercase().collect())),
            Self::Upper => Some(map_letters(first.into_text()?, |c| c.to_uppercase().collect())),
            Self::Length => Some(Datum::int(first.into_text()?.bytes.len() as u64)),
            Self::CharLength => Some(Datum::int(first.into_text()?.characters().len() as u64)),
            Self::Left => Some(substring(first.into_text()?, 1, count(0)?)),
            Self::Right => {
                let text = first.into_text()?;
                let count = count(0)?.clamp(0, text.characters().len() as i128);
                Some(substring(text, -count, count))
            }
            Self::Substring => {
                let length = if rest.len() == 2 { count(1)? } else { i128::MAX };
                Some(substring(first.into_text()?, count(0)?, length))
            }
            Self::Trim | Self::TrimStart | Self::TrimEnd => Some(self.trim(first.into_text()?)),
            // A date with a zero in it gives NULL, as under TiDB's default SQL mode.
            Self::Date => first.to_date().filter(|it| it.month > 0 && it.day > 0).map(Datum::date),
            Self::Year => Some(Datum::int(first.to_date()?.year)),
            Self::Month => Some(Datum::int(first.to_date()?.month)),
            Self::Day => Some(Datum::int(first.to_date()?.day)),
            Self::Hour => Some(Datum::int(seconds_of(&first)? / 3600)),
            Self::Minute => Some(Datum::int(seconds_of(&first)? / 60 % 60)),
            Self::Second => Some(Datum::int(seconds_of(&first)? % 60)),
        }
    }

    fn trim(self, text: Text<'_>) -> Datum<'_> {
        let mut bytes = &text.bytes[..];
        while self != Self::TrimEnd && bytes.starts_with(b" ") {
            bytes = &bytes[1..];
        }
        while self != Self::TrimStart && bytes.ends_with(b" ") {
            bytes = &bytes[..bytes.len() - 1];
        }
        Datum::Text(Text { bytes: bytes.to_vec().into(), ..text })
    }
}

fn concat<'a>(first: Datum<'a>, rest: Vec<Datum<'a>>) -> Option<Datum<'a>> {
    let mut whole = first.into_text()?;
    for part in rest {
        let part = part.into_text()?;
        whole.collation = whole.collation_with(&part);
        whole.is_stored |= part.is_stored;
        whole.bytes.to_mut().extend_from_slice(&part.bytes);
    }
    Some(Datum::Text(whole))
}

/// TiDB changes a letter only into one letter, so `ß` stays.
fn map_letters(text: Text<'_>, map: fn(char) -> Vec<char>) -> Datum<'_> {
    if text.collation == Collation::Binary {
        return Datum::Text(text);
    }
    let one_for_one = |letter| match map(letter)[..] {
        [mapped] => mapped,
        _ => letter,
    };
    let mapped = String::from_iter(String::from_utf8_lossy(&text.bytes).chars().map(one_for_one));
    Datum::Text(Text { bytes: mapped.into_bytes().into(), ..text })
}

/// The first character is at 1, and the last at -1.
fn substring(text: Text<'_>, position: i128, length: i128) -> Datum<'_> {
    let characters = text.characters();
    let start = if position < 0 { characters.len() as i128 + position } else { position - 1 };
    let start = usize::try_from(start).unwrap_or(usize::MAX);
    let length = usize::try_from(length.max(0)).unwrap_or(usize::MAX);
    let bytes = Vec::from_iter(characters.into_iter().skip(start).take(length).flatten().copied());
    Datum::Text(Text { bytes: bytes.into(), ..text })
}

/// Of a time, or since a date's midnight.
fn seconds_of(value: &Datum<'_>) -> Option<i64> {
    if !matches!(value, Datum::Date(_) | Datum::DateTime(_))
        && let Some(time) = value.to_time()
    {
        return Some(time.micros.abs() / 1_000_000);
    }
    let date = value.to_date()?;
    Some(i64::from(date.hour) * 3600 + i64::from(date.minute) * 60 + i64::from(date.second))
}
