//! Hashing for tables of users' keys.

use std::hash::BuildHasher;
use std::sync::LazyLock;

use foldhash::SharedSeed;
use foldhash::fast::{FoldHasher, SeedableRandomState};

/// Seeded like every other random choice, so that a simulation can replay a table's order. The
/// library's own seeds come from addresses.
#[derive(Clone, Debug)]
pub struct KeyHasher(SeedableRandomState);

impl Default for KeyHasher {
    fn default() -> Self {
        static SHARED: LazyLock<SharedSeed> =
            LazyLock::new(|| SharedSeed::from_u64(fastrand::u64(..)));
        Self(SeedableRandomState::with_seed(fastrand::u64(..), &SHARED))
    }
}

impl BuildHasher for KeyHasher {
    type Hasher = FoldHasher<'static>;

    #[inline]
    fn build_hasher(&self) -> Self::Hasher {
        self.0.build_hasher()
    }
}
