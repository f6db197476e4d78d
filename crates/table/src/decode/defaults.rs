//! Defaults, which TiDB keeps as SQL text, as cells.

use super::Decoded;
use crate::info::ColumnInfo;
use crate::text::{Moment, parse_duration, write_duration};
use crate::{Column, Flags, Kind, Zone};

/// The cell of a row that was stored without the column.
pub(super) fn fill(info: &ColumnInfo, column: &Column, zone: &Zone) -> Decoded<Option<Vec<u8>>> {
    let text = match (info.origin_text(), column.kind) {
        (Some(text), _) => text,
        _ if column.has(Flags::NULLABLE) => return Ok(None),
        (_, Kind::Enum) => return Ok(Some("1".into())),
        (_, Kind::Date | Kind::Datetime | Kind::Timestamp) => "0000-00-00".into(),
        (_, Kind::Time) => "0:0:0".into(),
        (_, Kind::Json) => "null".into(),
        (_, Kind::Vector) => "[]".into(),
        (_, kind) => if kind.is_string() || kind == Kind::Set { "" } else { "0" }.into(),
    };
    let cell = literal(column, &text).ok_or("its original default does not fit its type")?;
    // Only the oldest columns keep a TIMESTAMP's default in the server's zone.
    Ok(Some(if info.version == 0 {
        zone.read(column, cell.as_bytes()).into()
    } else {
        cell.into()
    }))
}

/// `None` if the text is no value of the column's type.
pub(crate) fn literal(column: &Column, text: &str) -> Option<String> {
    let (digits, mut out) = (column.fraction_digits(), Vec::new());
    let place = |label: &str| column.labels.iter().position(|known| known == label);
    match column.kind {
        Kind::Enum => {
            return place(text)
                .map(|at| at + 1)
                .or(text.is_empty().then_some(0))
                .map(|it| it.to_string());
        }
        Kind::Set => {
            let bits = text.split_terminator(',').map(|it| 1u64.checked_shl(place(it)? as u32));
            return bits
                .into_iter()
                .try_fold(0, |mask, bit| Some(mask | bit?))
                .map(|it| it.to_string());
        }
        kind if kind.is_counted() => return text.parse::<i128>().ok().map(|it| it.to_string()),
        Kind::Float => {
            return text.parse::<f32>().ok().filter(|it| it.is_finite()).map(|it| it.to_string());
        }
        Kind::Double => {
            return text.parse::<f64>().ok().filter(|it| it.is_finite()).map(|it| it.to_string());
        }
        Kind::Decimal => {
            text.parse::<f64>().ok().filter(|it| it.is_finite())?;
            let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
            let scale = column.scale.clamp(0, 30) as usize;
            return Some(
                format!("{whole}.{fraction:0<scale$.scale$}").trim_end_matches('.').into(),
            );
        }
        Kind::Datetime | Kind::Timestamp if text.eq_ignore_ascii_case("CURRENT_TIMESTAMP") => {
            out.extend(text.bytes())
        }
        Kind::Datetime | Kind::Timestamp => Moment::parse(text.as_bytes())?.write(&mut out, digits),
        Kind::Date => Moment::parse(text.as_bytes())?.write_date(&mut out),
        Kind::Time => write_duration(&mut out, parse_duration(text.as_bytes())?, digits),
        Kind::Char if column.holds_bytes() => {
            out.extend(text.bytes());
            out.resize(text.len().max(column.length.clamp(0, 255) as usize), 0);
        }
        _ => out.extend(text.bytes()),
    }
    String::from_utf8(out).ok()
}
