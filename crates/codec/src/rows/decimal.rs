//! An exact number as a binary one.

use spanfeed_schema::{Decimal, Value};

/// A number times ten to the `scale`, in the fewest big-endian bytes of two's complement.
/// `None` if `value` is no exact number of that scale.
pub(super) fn unscaled(value: Value<'_>, scale: usize) -> Option<Vec<u8>> {
    match value {
        Value::Decimal(decimal) => unscaled_decimal(decimal, scale),
        Value::UInt(number) if scale == 0 => Some(shortest(&i128::from(number).to_be_bytes())),
        _ => None,
    }
}

fn unscaled_decimal(decimal: Decimal<'_>, scale: usize) -> Option<Vec<u8>> {
    let sign = if decimal.is_negative() { -1 } else { 1 };
    let (whole, fraction) = decimal.significant_digits();
    let padding = std::iter::repeat_n(&b'0', scale.checked_sub(fraction.len())?);
    let mut bytes = [0u8; 48];
    for digit in whole.iter().chain(fraction).chain(padding) {
        let mut carry = sign * i32::from(digit - b'0');
        for byte in bytes.iter_mut().rev() {
            carry += 10 * i32::from(*byte);
            *byte = carry as u8;
            carry >>= 8;
        }
    }
    Some(shortest(&bytes))
}

/// Without the first bytes that only repeat the sign.
fn shortest(bytes: &[u8]) -> Vec<u8> {
    let needless = bytes
        .array_windows()
        .take_while(|[first, next]| *first == (next.cast_signed() >> 7).cast_unsigned());
    bytes[needless.count()..].into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unscaled_decimal_is_never_cut() {
        let of = |text| unscaled(Value::Decimal(Decimal::parse(text).unwrap()), 2);
        assert_eq!(of(b"0.00"), Some(vec![0]));
        assert_eq!(of(b"1.28"), Some(vec![0, 0x80]));
        assert_eq!(of(b"-1.280"), Some(vec![0x80]));
        assert_eq!(of(b"1.281"), None);
    }

    #[test]
    fn the_largest_unsigned_number_stays_positive() {
        assert_eq!(unscaled(Value::UInt(u64::MAX), 0), Some([&[0][..], &[0xff; 8]].concat()));
    }
}
