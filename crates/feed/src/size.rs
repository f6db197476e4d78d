//! Sizes as people type them.

use bytesize::ByteSize;
use spanfeed_capture::MEMORY_BYTES_MIN;

pub fn parse_size(text: &str) -> Result<u64, &'static str> {
    let size: ByteSize = text.trim().parse().or(Err("expected a size such as 512MiB or 2GiB"))?;
    Ok(size.0)
}

pub fn parse_memory(text: &str) -> Result<usize, String> {
    let bytes = usize::try_from(parse_size(text)?).unwrap_or(usize::MAX);
    if bytes < MEMORY_BYTES_MIN {
        return Err(format!("it must be at least {}", ByteSize(MEMORY_BYTES_MIN as u64)));
    }
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_has_a_minimum() {
        assert_eq!(parse_memory(" 4MiB "), Ok(4 << 20));
        assert_eq!(parse_memory("4MB"), Err("it must be at least 4.0 MiB".into()));
    }
}
