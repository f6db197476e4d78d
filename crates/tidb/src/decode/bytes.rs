//! Takes numbers and runs of bytes from the front of a stored value.

/// What is wrong with some bytes.
pub(super) type Decoded<T> = Result<T, &'static str>;

pub(super) const SHORT: &str = "it is cut short";

#[inline]
pub(super) fn split<'a>(from: &mut &'a [u8], count: usize) -> Decoded<&'a [u8]> {
    from.split_off(..count).ok_or(SHORT)
}

pub(super) fn word<const N: usize>(from: &mut &[u8]) -> Decoded<[u8; N]> {
    split(from, N)?.try_into().map_err(|_| SHORT)
}

pub(super) fn take_unsigned(from: &mut &[u8]) -> Decoded<u64> {
    let mut number = 0;
    for shift in (0..64).step_by(7) {
        let byte = split(from, 1)?[0];
        number |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Ok(number);
        }
    }
    Err("a number has no end")
}

/// JSON has no spelling for the others, and TiDB stores none in a document or a vector.
pub(super) fn finite<F: Copy + Into<f64>>(number: F) -> Decoded<F> {
    if number.into().is_finite() { Ok(number) } else { Err("a number is not finite") }
}
