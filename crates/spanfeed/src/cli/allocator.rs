//! How much freed memory glibc's allocator may keep.

use std::sync::OnceLock;

/// Batches of ordinary changes are under half of this, and so never get pages of their own.
const KEPT_BYTES_MIN: usize = 2 << 20;
const KEPT_BYTES_MAX: usize = 32 << 20;

static ARENAS: OnceLock<usize> = OnceLock::new();

enum Setting {
    Arenas,
    /// Free memory at the end of an arena goes back to the system past this size.
    KeptBytes,
    /// A block of this size gets pages of its own.
    MappedBytes,
}

/// glibc gives new threads arenas of their own, up to eight for each core, and an arena keeps much of what was freed in
/// it. So each backlog that another thread sorted would add to the resident memory.
pub fn limit_arenas(count: usize) {
    set(Setting::Arenas, *ARENAS.get_or_init(|| count));
}

/// Changes come in bursts, and pages that go back after each must be found and cleared for the next. So all arenas
/// together may keep a seventh of the budget. Left to itself, glibc raises both limits to suit the largest block that
/// was ever freed, and each arena then keeps several large rows' worth.
pub fn keep_freed(memory_bytes: usize) {
    let Some(arenas) = ARENAS.get() else { return };
    let kept = (memory_bytes / 7 / arenas).clamp(KEPT_BYTES_MIN, KEPT_BYTES_MAX);
    set(Setting::KeptBytes, kept);
    set(Setting::MappedBytes, kept / 2);
}

#[cfg(target_env = "gnu")]
#[expect(unsafe_code, reason = "the standard library has no way to tune the allocator")]
fn set(setting: Setting, value: usize) {
    let number = match setting {
        Setting::Arenas => libc::M_ARENA_MAX,
        Setting::KeptBytes => libc::M_TRIM_THRESHOLD,
        Setting::MappedBytes => libc::M_MMAP_THRESHOLD,
    };
    // SAFETY: it takes any two numbers, and only sets a variable.
    unsafe { libc::mallopt(number, value as libc::c_int) };
}

#[cfg(not(target_env = "gnu"))]
fn set(_: Setting, _: usize) {}
