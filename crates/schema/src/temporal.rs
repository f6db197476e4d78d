//! Dates and times, as MySQL has them.

use crate::text::write_padded;

const FRACTION_DIGITS_MAX: u8 = 6;
const MICROS_PER_SECOND: u64 = 1_000_000;

/// A date and a time as fields, since lax SQL modes allow month 0 and February 31.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct DateTime {
    pub year: u16,
    pub month: u8,
    pub day: u8,
    pub hour: u8,
    pub minute: u8,
    pub second: u8,
    pub micros: u32,
    /// How many digits of the fraction its text has.
    pub fraction_digits: u8,
}

/// A TIME, which can be negative or longer than a day.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Time {
    pub micros: i64,
    /// How many digits of the fraction its text has.
    pub fraction_digits: u8,
}

impl DateTime {
    /// Reads `2024-05-06`, with or without ` 07:08:09` and a fraction.
    pub fn parse(text: &[u8]) -> Option<Self> {
        let text = str::from_utf8(text).ok()?;
        let (date, time) = text.split_once(' ').unwrap_or((text, "0:0:0"));
        let [year, month, day] = three_numbers(date, '-')?;
        let (clock, micros, fraction_digits) = split_fraction(time)?;
        let [hour, minute, second] = three_numbers(clock, ':')?;
        if year > 9999 || [month, day, hour, minute, second].iter().any(|&field| field > 99) {
            return None;
        }
        Some(Self {
            year,
            month: month as u8,
            day: day as u8,
            hour: hour as u8,
            minute: minute as u8,
            second: second as u8,
            micros,
            fraction_digits,
        })
    }

    /// The same, with its fraction cut or padded to so many digits.
    #[inline]
    #[must_use]
    pub fn with_fraction_digits(self, fraction_digits: u8) -> Self {
        let micros = self.micros - self.micros % micros_per_last_digit(fraction_digits);
        Self { micros, fraction_digits, ..self }
    }

    /// Microseconds since 1970, reading it as UTC. `None` for a day that no calendar has.
    pub fn unix_micros(self) -> Option<i64> {
        let since = self.civil()?.duration_since(jiff::civil::date(1970, 1, 1).at(0, 0, 0, 0));
        since.as_micros().try_into().ok()
    }

    #[inline]
    pub fn write(self, out: &mut Vec<u8>) {
        self.write_date(out);
        out.push(b' ');
        write_padded(out, self.hour.into(), 2);
        write_minutes_and_seconds(out, self.minute.into(), self.second.into());
        write_fraction(out, self.micros, self.fraction_digits);
    }

    #[inline]
    pub fn write_date(self, out: &mut Vec<u8>) {
        write_padded(out, self.year.into(), 4);
        out.push(b'-');
        write_padded(out, self.month.into(), 2);
        out.push(b'-');
        write_padded(out, self.day.into(), 2);
    }

    /// `None` for a day that no calendar has.
    pub(crate) fn civil(self) -> Option<jiff::civil::DateTime> {
        let [month, day, hour, minute, second] =
            [self.month, self.day, self.hour, self.minute, self.second].map(u8::cast_signed);
        let nanos = i32::try_from(self.micros).ok()?.checked_mul(1000)?;
        let year = self.year.cast_signed();
        jiff::civil::DateTime::new(year, month, day, hour, minute, second, nanos).ok()
    }

    /// The same fraction, in the second that `civil` names.
    pub(crate) fn moved_to(self, civil: jiff::civil::DateTime) -> Option<Self> {
        Some(Self {
            year: civil.year().try_into().ok()?,
            month: civil.month().cast_unsigned(),
            day: civil.day().cast_unsigned(),
            hour: civil.hour().cast_unsigned(),
            minute: civil.minute().cast_unsigned(),
            second: civil.second().cast_unsigned(),
            ..self
        })
    }
}

impl Time {
    /// Cuts the fraction to so many digits.
    #[inline]
    pub fn new(micros: i64, fraction_digits: u8) -> Self {
        let micros = micros - micros % i64::from(micros_per_last_digit(fraction_digits));
        Self { micros, fraction_digits }
    }

    /// Reads `-838:59:59`, with or without a sign and a fraction.
    pub fn parse(text: &[u8]) -> Option<Self> {
        let text = str::from_utf8(text).ok()?;
        let (clock, fraction, fraction_digits) = split_fraction(text.trim_start_matches('-'))?;
        let [hours, minutes, seconds] = three_numbers(clock, ':')?.map(i64::from);
        if hours > 999 || minutes > 59 || seconds > 59 {
            return None;
        }
        let seconds = (hours * 60 + minutes) * 60 + seconds;
        let length = seconds * MICROS_PER_SECOND as i64 + i64::from(fraction);
        let micros = if text.starts_with('-') { -length } else { length };
        Some(Self { micros, fraction_digits })
    }

    pub fn write(self, out: &mut Vec<u8>) {
        if self.micros < 0 {
            out.push(b'-');
        }
        let length = self.micros.unsigned_abs();
        let seconds = length / MICROS_PER_SECOND;
        let hours = (seconds / 3600) as u32;
        write_padded(out, hours, if hours < 100 { 2 } else { 3 });
        write_minutes_and_seconds(out, (seconds / 60 % 60) as u32, (seconds % 60) as u32);
        write_fraction(out, (length % MICROS_PER_SECOND) as u32, self.fraction_digits);
    }
}

#[inline]
fn micros_per_last_digit(fraction_digits: u8) -> u32 {
    10u32.pow(FRACTION_DIGITS_MAX.saturating_sub(fraction_digits).into())
}

#[inline]
fn write_minutes_and_seconds(out: &mut Vec<u8>, minutes: u32, seconds: u32) {
    out.push(b':');
    write_padded(out, minutes, 2);
    out.push(b':');
    write_padded(out, seconds, 2);
}

#[inline]
fn write_fraction(out: &mut Vec<u8>, micros: u32, digits: u8) {
    if digits > 0 {
        out.push(b'.');
        let fraction = micros / micros_per_last_digit(digits);
        write_padded(out, fraction, digits.min(FRACTION_DIGITS_MAX).into());
    }
}

fn three_numbers(text: &str, separator: char) -> Option<[u16; 3]> {
    let mut numbers = text.splitn(3, separator).map(|part| part.parse().ok());
    Some([numbers.next()??, numbers.next()??, numbers.next()??])
}

/// What precedes the point, the microseconds after it, and how many digits those have.
fn split_fraction(text: &str) -> Option<(&str, u32, u8)> {
    let Some((clock, fraction)) = text.split_once('.') else { return Some((text, 0, 0)) };
    if fraction.len() > FRACTION_DIGITS_MAX.into() {
        return None;
    }
    let digits = fraction.len() as u8;
    let micros = fraction.parse::<u32>().ok()? * micros_per_last_digit(digits);
    Some((clock, micros, digits))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn written(write: impl FnOnce(&mut Vec<u8>)) -> String {
        let mut out = Vec::new();
        write(&mut out);
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn a_fraction_is_cut_or_padded_and_never_rounded() {
        let parsed = DateTime::parse(b"2024-05-06 07:08:09.19").unwrap();
        for (digits, expected) in [(0, "09"), (1, "09.1"), (4, "09.1900")] {
            let text = written(|out| parsed.with_fraction_digits(digits).write(out));
            assert_eq!(text, format!("2024-05-06 07:08:{expected}"));
        }
        assert_eq!(written(|out| Time::new(-1_990_000, 1).write(out)), "-00:00:01.9");
    }

    #[test]
    fn a_field_that_its_text_could_not_show_again_is_refused() {
        for text in ["10000-01-01", "2024-100-01", "2024-01-01 00:00:00.1234567", "2024-01"] {
            assert_eq!(DateTime::parse(text.as_bytes()), None, "{text}");
        }
        for text in ["1000:00:00", "00:60:00", "00:00:00."] {
            assert_eq!(Time::parse(text.as_bytes()), None, "{text}");
        }
    }

    #[test]
    fn a_day_that_no_calendar_has_is_no_instant() {
        let micros = |text: &str| DateTime::parse(text.as_bytes()).unwrap().unix_micros();
        assert_eq!(micros("1970-01-01 00:00:01.5"), Some(1_500_000));
        assert_eq!(micros("2023-02-31"), None);
        assert_eq!(micros("0000-00-00 00:00:00"), None);
    }
}
