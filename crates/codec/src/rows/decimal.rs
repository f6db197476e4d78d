//! A DECIMAL's cell as a binary number.

/// A decimal times ten to the `scale`, in the fewest big-endian bytes of two's complement.
/// `None` if `cell` is no decimal of that scale.
pub(super) fn unscaled(cell: &[u8], scale: usize) -> Option<Vec<u8>> {
    let text = str::from_utf8(cell).ok()?;
    let sign = if text.starts_with('-') { -1 } else { 1 };
    let (whole, fraction) = significant_digits(text);
    if fraction.len() > scale {
        return None;
    }
    let mut bytes = [0u8; 48];
    for digit in format!("{whole}{fraction:0<scale$}").chars() {
        let mut carry = sign * digit.to_digit(10)?.cast_signed();
        for byte in bytes.iter_mut().rev() {
            carry += 10 * i32::from(*byte);
            *byte = carry as u8;
            carry >>= 8;
        }
    }
    let needless = bytes
        .array_windows()
        .take_while(|[first, next]| *first == (next.cast_signed() >> 7).cast_unsigned());
    Some(bytes[needless.count()..].into())
}

/// Whether the shortest digits of `double`, which is the nearest to `cell`, are the same number.
#[inline]
pub(super) fn survives_as(cell: &[u8], double: f64) -> bool {
    if cell.len() <= f64::DIGITS as usize {
        return true;
    }
    significant_digits(&String::from_utf8_lossy(cell)) == significant_digits(&double.to_string())
}

/// The digits before and after the point, without a sign or needless zeros.
fn significant_digits(text: &str) -> (&str, &str) {
    let digits = text.trim_start_matches(['-', '0']);
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    (whole, fraction.trim_end_matches('0'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_decimal_survives_as_a_double_only_with_all_its_digits() {
        for (cell, survives) in [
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
            assert_eq!(survives_as(cell.as_bytes(), cell.parse().unwrap()), survives, "{cell}");
        }
    }

    #[test]
    fn an_unscaled_decimal_is_never_cut() {
        assert_eq!(unscaled(b"0.00", 2), Some(vec![0]));
        assert_eq!(unscaled(b"1.28", 2), Some(vec![0, 0x80]));
        assert_eq!(unscaled(b"-1.280", 2), Some(vec![0x80]));
        assert_eq!(unscaled(b"1.281", 2), None);
    }
}
