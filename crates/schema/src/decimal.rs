//! A DECIMAL's value.

use crate::text;

/// An exact number. It is kept as its digits, since it can have 65, and every target but a binary
/// format takes them as they are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Decimal<'a> {
    /// A minus sign or none, digits, and perhaps a point with more digits.
    pub(crate) text: &'a [u8],
}

impl<'a> Decimal<'a> {
    pub fn parse(text: &'a [u8]) -> Option<Self> {
        let decimal = Self { text };
        let (whole, fraction) = decimal.digits();
        let is_number = !whole.is_empty() && whole.iter().chain(fraction).all(u8::is_ascii_digit);
        is_number.then_some(decimal)
    }

    pub fn is_negative(self) -> bool {
        self.text.starts_with(b"-")
    }

    /// The digits before and after the point, without the zeros at the outer end of either.
    pub fn significant_digits(self) -> (&'a [u8], &'a [u8]) {
        let (whole, fraction) = self.digits();
        let leading = whole.iter().take_while(|&&digit| digit == b'0').count();
        let trailing = fraction.iter().rev().take_while(|&&digit| digit == b'0').count();
        (&whole[leading..], &fraction[..fraction.len() - trailing])
    }

    /// The nearest double.
    pub fn to_f64(self) -> f64 {
        text::parse(self.text).unwrap_or_default()
    }

    /// Whether the shortest digits of `double`, which is the nearest, are the same number.
    #[inline]
    pub fn survives_as(self, double: f64) -> bool {
        if self.text.len() <= f64::DIGITS as usize {
            return true;
        }
        let shortest = double.to_string();
        Decimal { text: shortest.as_bytes() }.significant_digits() == self.significant_digits()
    }

    fn digits(self) -> (&'a [u8], &'a [u8]) {
        let unsigned = self.text.strip_prefix(b"-").unwrap_or(self.text);
        match unsigned.iter().position(|&byte| byte == b'.') {
            Some(point) => (&unsigned[..point], &unsigned[point + 1..]),
            None => (unsigned, &[]),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_digits_make_a_decimal() {
        for text in ["", "-", ".5", "1e3", "1.2.3", "1 OR 1", "--1"] {
            assert_eq!(Decimal::parse(text.as_bytes()), None, "{text}");
        }
    }

    #[test]
    fn a_decimal_survives_as_a_double_only_with_all_its_digits() {
        for (text, survives) in [
            ("0.30", true),
            ("0.100000000000000000000000000000", true),
            ("-0.000000000000000000000000000001", true),
            ("100000000000000000000000.00", true),
            ("9007199254740992", true),
            ("9007199254740993", false),
            ("-12345678901234567.89", false),
            ("0.10000000000000000001", false),
            ("99999999999999999999", false),
        ] {
            let decimal = Decimal::parse(text.as_bytes()).unwrap();
            assert_eq!(decimal.survives_as(decimal.to_f64()), survives, "{text}");
        }
    }
}
