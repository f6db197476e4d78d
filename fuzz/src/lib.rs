//! Joins a crate's targets to libFuzzer.

use std::alloc::{GlobalAlloc, Layout, System};

pub use spanfeed_fuzzkit::Target;

/// Inputs have a few KiB, so only a length that one claims can ask for more than this.
const ALLOCATION_BYTES_MAX: usize = 32 << 20;

/// libFuzzer sees allocations only through a sanitizer, and the parsers, being safe Rust, need none.
struct Bounded;

#[global_allocator]
static ALLOCATOR: Bounded = Bounded;

// SAFETY: each call goes to the system's allocator unchanged, or fails, as any allocation may.
unsafe impl GlobalAlloc for Bounded {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if layout.size() > ALLOCATION_BYTES_MAX {
            return std::ptr::null_mut();
        }
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// Fuzzes the crate's target that `SPANFEED_FUZZ_TARGET` names.
#[macro_export]
macro_rules! run {
    ($owner:ident) => {
        static TARGET: std::sync::LazyLock<$crate::Target> =
            std::sync::LazyLock::new(|| $crate::choose($owner::fuzz::TARGETS));

        libfuzzer_sys::fuzz_target!(|input: &[u8]| {
            TARGET(input);
        });
        libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], size: usize, size_max: usize, seed: u32| {
            $crate::mutate(data, size, size_max, seed)
        });
    };
}

pub fn choose(targets: &[(&str, Target)]) -> Target {
    let wanted = std::env::var("SPANFEED_FUZZ_TARGET").unwrap_or_default();
    let found = targets.iter().find(|(name, _)| *name == wanted);
    found.expect("SPANFEED_FUZZ_TARGET names one of this crate's targets").1
}

/// Takes turns with libFuzzer's own mutations, which know nothing of words.
pub fn mutate(data: &mut [u8], size: usize, size_max: usize, seed: u32) -> usize {
    let mut random = fastrand::Rng::with_seed(seed.into());
    if random.u8(..3) > 0 {
        return libfuzzer_sys::fuzzer_mutate(data, size, size_max);
    }
    let mut input = data[..size].to_vec();
    spanfeed_fuzzkit::mutate(&mut input, &mut random);
    input.truncate(size_max);
    data[..input.len()].copy_from_slice(&input);
    input.len()
}
