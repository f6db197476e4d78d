//! Fuzz targets: a feed's file, and times and sizes as people type them.

use spanfeed_core::{Mode, Span, Ts};
use spanfeed_fuzzkit::file_of;

use crate::{Selection, When, file, parse_size};

spanfeed_fuzzkit::targets!(feed_file: 100, when: 1000);

fn feed_file(input: &[u8]) -> Option<()> {
    let stored = file_of(input);
    let load = |mode| {
        let settings = file::load(mode, Some(stored.path()), None).ok()?;
        Selection::new(mode, None, &Span::all(), settings).ok().map(drop)
    };
    load(Mode::Raw).or_else(|| load(Mode::Table))
}

/// A time or a size.
fn when(input: &[u8]) -> Option<()> {
    let text = str::from_utf8(input).ok()?;
    let Ok(when) = text.parse::<When>() else { return parse_size(text).ok().map(drop) };
    let ts = when.resolve(Ts(1 << 58)).filter(|ts| ts.unix_ms() > 0)?;
    assert_eq!(ts.time().to_string().parse(), Ok(When::At(Ts::from_parts(ts.unix_ms(), 0))));
    Some(())
}
