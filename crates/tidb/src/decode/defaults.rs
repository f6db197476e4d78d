//! Defaults, which TiDB keeps as SQL text, spelled as values are.

use spanfeed_core::Ts;
use spanfeed_schema::{Column, ColumnType, DateTime, Flags, Image, Time, Value, Zone};

use super::bytes::Decoded;
use crate::info::ColumnInfo;

/// What a column is in a row that was stored without it.
pub(crate) enum Fill {
    Null,
    /// As text, and as an image with that one value.
    Fixed(String, Image),
    /// TiDB fixes no date for `DEFAULT CURRENT_DATE`: such a row shows the day on which it is read.
    Today(Zone),
}

impl Fill {
    pub fn of(info: &ColumnInfo, column: &Column, zone: &Zone) -> Decoded<Self> {
        let text = match (info.origin_text(), column.kind) {
            _ if info.fills_with_today() => {
                return Ok(Self::Today(zone.clone()));
            }
            (Some(text), _) => text,
            _ if column.has(Flags::NULLABLE) => return Ok(Self::Null),
            (_, ColumnType::Enum) => return Ok(Self::fixed(column, "1".into())),
            (_, ColumnType::Date | ColumnType::Datetime | ColumnType::Timestamp) => {
                "0000-00-00".into()
            }
            (_, ColumnType::Time) => "0:0:0".into(),
            (_, ColumnType::Year) => "0000".into(),
            (_, ColumnType::Json) => "null".into(),
            (_, ColumnType::Vector) => "[]".into(),
            (_, kind) => if kind.is_string() || kind == ColumnType::Set { "" } else { "0" }.into(),
        };
        let text = literal(column, &text).ok_or("its original default does not fit its type")?;
        Ok(Self::fixed(column, info.in_utc(column, &text, zone)))
    }

    fn fixed(column: &Column, text: String) -> Self {
        let image = Image::from_iter([Value::from_text(column, text.as_bytes())]);
        Self::Fixed(text, image)
    }

    /// Appends its value in a row that is read at `ts`. `marks_dates` asks for
    /// [`Value::unstored_date`].
    #[inline]
    pub fn push_to(&self, image: &mut Image, column: &Column, ts: Ts, marks_dates: bool) {
        match self {
            Self::Null => image.push(Value::Null),
            Self::Fixed(_, value) => image.append(value.view()),
            Self::Today(zone) => match Value::from_text(column, zone.date_at(ts).as_bytes()) {
                Value::Date(day) if marks_dates => image.push(Value::unstored_date(day)),
                value => image.push(value),
            },
        }
    }

    /// Its text in a row that is read at `ts`.
    pub fn text_at(&self, ts: Ts) -> Option<String> {
        match self {
            Self::Null => None,
            Self::Fixed(text, _) => Some(text.clone()),
            Self::Today(zone) => Some(zone.date_at(ts)),
        }
    }
}

/// `None` if the text is no value of the column's type.
pub(crate) fn literal(column: &Column, text: &str) -> Option<String> {
    let digits = column.fraction_digits();
    let mut out = Vec::new();
    let place = |label: &str| column.labels.iter().position(|known| known == label);
    match column.kind {
        ColumnType::Enum => {
            return place(text)
                .map(|at| at + 1)
                .or(text.is_empty().then_some(0))
                .map(|it| it.to_string());
        }
        ColumnType::Set => {
            let bits = text.split_terminator(',').map(|it| 1u64.checked_shl(place(it)? as u32));
            return bits
                .into_iter()
                .try_fold(0, |mask, bit| Some(mask | bit?))
                .map(|it| it.to_string());
        }
        ColumnType::Year => {
            let year = match text.parse::<u16>().ok()? {
                0 if text.len() == 4 => 0,
                short @ 0..70 => 2000 + short,
                short @ 70..100 => 1900 + short,
                year => year,
            };
            return Some(year.to_string());
        }
        kind if kind.is_counted() => return rounded(text, 0),
        ColumnType::Float | ColumnType::Double => {
            let mut number = text.trim().parse::<f64>().ok()?;
            if column.length > 0 && column.scale >= 0 {
                let shift = 10f64.powi(column.scale.min(30) as i32);
                number = (number * shift).round_ties_even() / shift;
            }
            return match column.kind {
                ColumnType::Float => {
                    (number as f32).is_finite().then(|| (number as f32).to_string())
                }
                _ => number.is_finite().then(|| number.to_string()),
            };
        }
        ColumnType::Decimal => return rounded(text, column.scale.clamp(0, 30) as usize),
        ColumnType::Datetime | ColumnType::Timestamp
            if text.eq_ignore_ascii_case("CURRENT_TIMESTAMP") =>
        {
            out.extend(text.bytes())
        }
        ColumnType::Datetime | ColumnType::Timestamp => {
            DateTime::parse(text.as_bytes())?.with_fraction_digits(digits).write(&mut out)
        }
        ColumnType::Date => DateTime::parse(text.as_bytes())?.write_date(&mut out),
        ColumnType::Time => Time::new(Time::parse(text.as_bytes())?.micros, digits).write(&mut out),
        ColumnType::Char if column.holds_bytes() => {
            out.extend(text.bytes());
            out.resize(text.len().max(column.length.clamp(0, 255) as usize), 0);
        }
        ColumnType::Char => out.extend(text.trim_end_matches(' ').bytes()),
        _ => out.extend(text.bytes()),
    }
    String::from_utf8(out).ok()
}

/// A number with `scale` digits after its point. A half goes away from zero.
fn rounded(text: &str, scale: usize) -> Option<String> {
    let number = text.trim().parse::<f64>().ok().filter(|it| it.is_finite())?;
    let plain = if text.contains(['e', 'E']) { number.to_string() } else { text.trim().into() };
    let unsigned = plain.trim_start_matches(['-', '+']);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));

    let mut digits = format!("0{whole}{fraction:0<scale$.scale$}").into_bytes();
    if fraction.as_bytes().get(scale).is_some_and(|next| *next >= b'5') {
        let last_below_nine = digits.iter().rposition(|digit| *digit != b'9')?;
        digits[last_below_nine] += 1;
        digits[last_below_nine + 1..].fill(b'0');
    }

    let digits = String::from_utf8(digits).ok()?;
    let (whole, fraction) = digits.split_at(digits.len() - scale);
    let sign = if number < 0.0 && digits.contains(|digit| digit != '0') { "-" } else { "" };
    let point = if scale > 0 { "." } else { "" };
    Some(format!("{sign}{:0>1}{point}{fraction}", whole.trim_start_matches('0')))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_default_is_rounded_as_tidb_rounds_it() {
        for (text, scale, expected) in [
            ("1.235", 2, "1.24"),
            ("-9.995", 2, "-10.00"),
            ("-0.004", 2, "0.00"),
            (".5", 0, "1"),
            ("1e3", 1, "1000.0"),
            ("+007", 0, "7"),
            ("18446744073709551615", 0, "18446744073709551615"),
        ] {
            assert_eq!(rounded(text, scale).as_deref(), Some(expected), "{text}");
        }
    }
}
