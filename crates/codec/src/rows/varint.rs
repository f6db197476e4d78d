//! Numbers of seven bits a byte, as Avro, Protocol Buffers and `craft` have them.

#[inline]
pub fn write_unsigned(out: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

/// With the sign in the lowest bit: Avro's `long`.
#[inline]
pub fn write_long(out: &mut Vec<u8>, number: i64) {
    write_unsigned(out, (number << 1 ^ number >> 63).cast_unsigned());
}

/// Avro's `bytes` or `string`.
#[inline]
pub fn write_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    write_long(out, bytes.len() as i64);
    out.extend_from_slice(bytes);
}

/// The reverse of [`write_long`].
pub fn take_long(from: &mut &[u8]) -> Option<i64> {
    let mut zigzag = 0u64;
    for shift in (0..64).step_by(7) {
        let byte = *from.split_off_first()?;
        zigzag |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some((zigzag >> 1).cast_signed() ^ -(zigzag & 1).cast_signed());
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_comes_back_and_one_that_never_ends_is_refused() {
        for number in [0, -1, 63, -64, 64, i64::MAX, i64::MIN] {
            let mut out = Vec::new();
            write_long(&mut out, number);
            assert_eq!(take_long(&mut &out[..]), Some(number));
        }
        assert_eq!(take_long(&mut &[0x80; 11][..]), None);
    }
}
