//! What fuzz targets share, and their replay as tests.
//!
//! Internal to spanfeed: this crate's interface may change in any release.
//!
//! A crate keeps its targets in a module `fuzz`, which exists only in tests and under cargo-fuzz.
//! Their seeds are the files in `testdata/fuzz/CRATE/TARGET`.

mod mutate;
mod replay;

use tempfile::NamedTempFile;

pub use self::mutate::mutate;
pub use self::replay::{Target, replay};

const SEPARATOR: &[u8] = b"\n--\n";

/// Lists a crate's targets, each with the number of mutations that its test tries.
#[macro_export]
macro_rules! targets {
    ($($name:ident: $mutations:literal),+ $(,)?) => {
        pub const TARGETS: &[(&str, $crate::Target)] = &[$((stringify!($name), $name)),+];

        #[cfg(test)]
        mod seeds_pass_and_mutations_break_nothing {
            $(#[test]
            fn $name() {
                let home = env!("CARGO_MANIFEST_DIR").as_ref();
                $crate::replay(home, stringify!($name), super::$name, $mutations);
            })+
        }
    };
}

/// Cuts an input at lines of two hyphens. The last part is the rest, and missing ones are empty.
pub fn parts<const N: usize>(mut input: &[u8]) -> [&[u8]; N] {
    std::array::from_fn(|index| {
        if index + 1 == N {
            return std::mem::take(&mut input);
        }
        let at = input.windows(SEPARATOR.len()).position(|window| window == SEPARATOR);
        let Some(at) = at else { return std::mem::take(&mut input) };
        let part = &input[..at];
        input = &input[at + SEPARATOR.len()..];
        part
    })
}

/// For a parser that takes a path.
pub fn file_of(content: &[u8]) -> NamedTempFile {
    let file = NamedTempFile::new().expect("there is a folder for temporary files");
    std::fs::write(&file, content).expect("it has room");
    file
}
