//! The value of an expression, and how values of different types compare.

use std::borrow::Cow;
use std::cmp::Ordering;

use spanfeed_schema::{DateTime, Time};

use super::collation::Collation;
use super::number::Number;

#[derive(Clone, Debug)]
pub enum Datum<'a> {
    Null,
    Number(Number),
    Text(Text<'a>),
    Date(DateTime),
    DateTime(DateTime),
    Time(Time),
}

#[derive(Clone, Debug)]
pub struct Text<'a> {
    pub bytes: Cow<'a, [u8]>,
    pub collation: Collation,
    /// It comes from a column, whose collation wins over a constant's.
    pub is_stored: bool,
    /// What it is beside a number, if not what it reads as: for an ENUM, a SET and `0x…`.
    pub number: Option<u64>,
}

impl<'a> Datum<'a> {
    pub fn int(int: impl Into<i128>) -> Self {
        Self::Number(Number::Int(int.into()))
    }

    pub fn literal(bytes: Vec<u8>) -> Self {
        let collation = Collation::DEFAULT;
        Self::Text(Text { bytes: bytes.into(), collation, is_stored: false, number: None })
    }

    pub fn hex_literal(digits: &str) -> Option<Self> {
        let digits = if digits.len() % 2 == 1 { format!("0{digits}") } else { digits.into() };
        let byte = |at| u8::from_str_radix(digits.get(at..at + 2)?, 16).ok();
        let bytes: Vec<u8> = (0..digits.len()).step_by(2).map(byte).collect::<Option<_>>()?;
        let number = Some(u64::from_str_radix(&digits, 16).unwrap_or(u64::MAX));
        let collation = Collation::Binary;
        Some(Self::Text(Text { bytes: bytes.into(), collation, is_stored: false, number }))
    }

    /// Without its time of day.
    pub fn date(DateTime { year, month, day, .. }: DateTime) -> Self {
        Self::Date(DateTime { year, month, day, ..DateTime::default() })
    }

    /// The same value, borrowed.
    pub fn view(&self) -> Datum<'_> {
        match self {
            Self::Text(text) => Datum::Text(Text { bytes: Cow::Borrowed(&text.bytes), ..*text }),
            other => other.clone(),
        }
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    pub fn truth(&self) -> Option<bool> {
        self.to_number().map(|number| !number.is_zero())
    }

    /// `None` if either is NULL, or is no date or time and is compared with one.
    pub fn compare(&self, other: &Self) -> Option<Ordering> {
        match (self, other) {
            (Self::Null, _) | (_, Self::Null) => None,
            (Self::Text(one), Self::Text(other)) => {
                Some(one.collation_with(other).compare(&one.bytes, &other.bytes))
            }
            (Self::Date(_) | Self::DateTime(_), _) | (_, Self::Date(_) | Self::DateTime(_)) => {
                Some(order_of(self.to_date()?).cmp(&order_of(other.to_date()?)))
            }
            (Self::Time(_), _) | (_, Self::Time(_)) => {
                Some(self.to_time()?.micros.cmp(&other.to_time()?.micros))
            }
            _ => Some(self.to_compared_number()?.compare(&other.to_compared_number()?)),
        }
    }

    pub fn to_number(&self) -> Option<Number> {
        match self {
            Self::Null => None,
            Self::Number(number) => Some(number.clone()),
            Self::Text(Text { number: Some(number), .. }) => Some(Number::Int((*number).into())),
            Self::Text(text) => Some(Number::leading(&text.bytes)),
            // Its digits, as 20240506070809.
            _ => {
                let text = self.clone().into_text()?;
                let is_negative = text.bytes.starts_with(b"-");
                let digits = text.bytes.iter().filter(|it| it.is_ascii_digit() || **it == b'.');
                let digits = String::from_iter(digits.map(|&byte| char::from(byte)));
                Number::literal(&if is_negative { format!("-{digits}") } else { digits })
            }
        }
    }

    pub fn into_text(self) -> Option<Text<'a>> {
        let mut bytes = Vec::new();
        match self {
            Self::Null => return None,
            Self::Text(text) => return Some(Text { number: None, ..text }),
            Self::Number(number) => bytes = number.to_text().into_bytes(),
            Self::Date(date) => date.write_date(&mut bytes),
            Self::DateTime(date) => date.write(&mut bytes),
            Self::Time(time) => time.write(&mut bytes),
        }
        Self::literal(bytes).into_text()
    }

    /// It reads `2024-5-6 7:08`, `2024/05/06T07:08:09.5`, `20240506` and the like.
    pub fn to_date(&self) -> Option<DateTime> {
        if let Self::Date(date) | Self::DateTime(date) = self {
            return Some(*date);
        }
        if let Self::Number(number) = self
            && number.is_zero()
        {
            return Some(DateTime::default());
        }
        let text = self.clone().into_text()?;
        let text = std::str::from_utf8(&text.bytes).ok()?.trim();
        let has_fraction = |(whole, _): &(&str, &str)| whole.contains(':') || whole.len() == 14;
        let (whole, fraction) = text.rsplit_once('.').filter(has_fraction).unwrap_or((text, ""));
        let mut fields = Vec::from_iter(whole.split(|c: char| !c.is_ascii_digit()));
        if let [digits] = fields[..]
            && [6, 8, 12, 14].contains(&digits.len())
        {
            let (year, rest) = digits.split_at(if digits.len() % 6 == 0 { 2 } else { 4 });
            fields = vec![year];
            fields.extend((0..rest.len()).step_by(2).map(|at| &rest[at..at + 2]));
        }
        if !(3..=6).contains(&fields.len()) {
            return None;
        }
        let field = |at: usize, most: u8| match fields.get(at) {
            None => Some(0),
            Some(digits) => digits.parse().ok().filter(|value| *value <= most),
        };
        let year = match (fields[0].len(), fields[0].parse().ok()?) {
            (2, year @ ..70) => year + 2000,
            (2, year) => year + 1900,
            (_, year) => year,
        };
        Some(DateTime {
            year,
            month: field(1, 12)?,
            day: field(2, 31)?,
            hour: field(3, 23)?,
            minute: field(4, 59)?,
            second: field(5, 59)?,
            micros: micros_of(fraction)?,
            fraction_digits: fraction.len().min(6) as u8,
        })
    }

    /// It reads `-7:08`, `07:08:09.5` and `70809`.
    pub fn to_time(&self) -> Option<Time> {
        if let Self::Time(time) = self {
            return Some(*time);
        }
        let text = self.clone().into_text()?;
        let text = std::str::from_utf8(&text.bytes).ok()?.trim();
        let unsigned = text.strip_prefix('-').unwrap_or(text);
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        let fields: Vec<u32> = whole.split(':').map(|it| it.parse().ok()).collect::<Option<_>>()?;
        let (hours, minutes, seconds) = match fields[..] {
            [digits] => (digits / 10_000, digits / 100 % 100, digits % 100),
            [hours, minutes] => (hours, minutes, 0),
            [hours, minutes, seconds] => (hours, minutes, seconds),
            _ => return None,
        };
        if hours > 838 || minutes > 59 || seconds > 59 {
            return None;
        }
        let seconds = i64::from(hours * 3600 + minutes * 60 + seconds);
        let micros = seconds * 1_000_000 + i64::from(micros_of(fraction)?);
        let micros = if text.starts_with('-') { -micros } else { micros };
        Some(Time::new(micros, fraction.len().min(6) as u8))
    }

    /// TiDB compares a number with a quoted one exactly, and with any other string as doubles.
    fn to_compared_number(&self) -> Option<Number> {
        if let Self::Text(Text { bytes, is_stored: false, number: None, .. }) = self
            && let Some(number) = std::str::from_utf8(bytes).ok().and_then(Number::literal)
        {
            return Some(number);
        }
        self.to_number()
    }
}

impl From<Option<bool>> for Datum<'_> {
    fn from(truth: Option<bool>) -> Self {
        truth.map_or(Self::Null, Self::int)
    }
}

impl Text<'_> {
    pub fn collation_with(&self, other: &Self) -> Collation {
        match (self.is_stored, other.is_stored) {
            (true, false) => self.collation,
            (false, true) => other.collation,
            _ => self.collation.stricter(other.collation),
        }
    }

    /// Each character's bytes. A binary string has one for each byte.
    pub fn characters(&self) -> Vec<&[u8]> {
        self.collation.characters(&self.bytes)
    }
}

fn order_of(date: DateTime) -> (u16, [u8; 5], u32) {
    (date.year, [date.month, date.day, date.hour, date.minute, date.second], date.micros)
}

fn micros_of(fraction: &str) -> Option<u32> {
    format!("{fraction:0<6}").get(..6)?.parse().ok()
}
