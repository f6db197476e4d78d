//! Fuzz targets: URIs, patterns, and what people type and save.

use std::sync::LazyLock;

use regex::Regex;
use spanfeed_fuzzkit::parts;

use crate::key::{Format, Readable};
use crate::{MASK, Rate, Uri, parse_duration, pattern, peer_pattern, text_file};

spanfeed_fuzzkit::targets!(uri: 2000, pattern: 300, peer_pattern: 60, typed: 2000);

fn uri(input: &[u8]) -> Option<()> {
    let text = str::from_utf8(input).ok()?;
    let masked = Uri::mask(text);
    let uri = text.parse::<Uri>().ok()?;
    for name in uri.unknown() {
        let _ = (uri.flag(name), uri.duration(name), uri.number(name, 1..=9));
    }
    let _ = (uri.addresses(), uri.login(), uri.inner());
    // In the name of a parameter, an `@` can read as the end of a password.
    if masked.matches('@').count() > 1 {
        return Some(());
    }
    let shown: Uri = masked.parse().expect("a masked URI is a URI");
    let place = |uri: &Uri| format!("{} {:?} {}", uri.scheme(), uri.hosts(), uri.path());
    assert_eq!(place(&shown), place(&uri));
    assert_eq!(shown.login().1, "");
    for name in shown.unknown().into_iter().filter(|name| Uri::names_secret(name)) {
        assert_eq!(shown.get(name), Some(MASK));
    }
    Some(())
}

/// A pattern, and what it is to match.
fn pattern(input: &[u8]) -> Option<()> {
    let [text, subject] = parts(input);
    let text = str::from_utf8(text).ok()?;
    if !text.contains(r"\E") {
        let quoted = pattern::compile(&format!(r"^\Q{text}\E$")).expect("any text can be quoted");
        assert!(quoted.is_match(text.as_bytes()));
    }
    let compiled = pattern::compile(text).inspect_err(|why| assert!(!why.contains('\n')));
    let _ = compiled.ok()?.is_match(subject);
    Some(())
}

/// The same, matched against the subject's text as TiKV-CDC does.
fn peer_pattern(input: &[u8]) -> Option<()> {
    /// Where the `regex` crate on text is no model of RE2.
    static DIFFERS: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\\[bBdDsSwW]|\(\?[a-zA-Z-]*[uxR]").unwrap());
    let [text, subject] = parts(input);
    let text = str::from_utf8(text).ok()?;
    let ours = pattern::compile(&peer_pattern::rewrite(text).ok()?).unwrap();
    if !DIFFERS.is_match(text) {
        let theirs = Regex::new(&pattern::translate(text)).ok()?;
        let characters = String::from_iter(subject.iter().copied().map(peer_pattern::character));
        assert_eq!(ours.is_match(subject), theirs.is_match(&characters), "{ours}");
    }
    Some(())
}

/// A key, a rate or a duration.
fn typed(input: &[u8]) -> Option<()> {
    let key = Format::Escaped.decode(input).ok()?;
    assert_eq!(Format::Escaped.decode(Readable(&key).to_string().as_bytes()), Ok(key));
    if let Ok(key) = Format::Hex.decode(input) {
        assert!(hex::encode(key).as_bytes().eq_ignore_ascii_case(input.trim_ascii()));
    }
    let _ = text_file::credentials(input);
    let text = str::from_utf8(input).ok()?;
    let utf16 = "\u{feff}".encode_utf16().chain(text.encode_utf16()).flat_map(u16::to_le_bytes);
    assert_eq!(text_file::text(&Vec::from_iter(utf16)), input);
    if let Ok(rate) = text.parse::<Rate>() {
        assert_eq!(rate.to_string().parse(), Ok(rate));
    }
    if let Ok(duration) = parse_duration(text) {
        assert_eq!(parse_duration(&humantime::format_duration(duration).to_string()), Ok(duration));
    }
    Some(())
}
