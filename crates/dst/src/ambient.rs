//! The machine's clocks and entropy, which libraries read without asking. The functions here take
//! the place of the C library's for this whole program, and pass through until [`seize`].

#![allow(unsafe_code, reason = "only a symbol of the same name reaches into the standard library")]

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use libc::{c_int, c_uint, c_void, clockid_t, size_t, ssize_t, timespec};

/// The step of the simulation. Also the time for a request and its answer, on a sound network.
pub const TICK_MS: u64 = 10;
/// What every clock of the machine shows when a trial begins.
const EPOCH_SECS: u64 = 1_800_000_000;

static SEIZED: AtomicBool = AtomicBool::new(false);
static ENTROPY: AtomicU64 = AtomicU64::new(0);
static NOW_MS: AtomicU64 = AtomicU64::new(0);

thread_local! {
    static SKIPS_WAITS: Cell<bool> = const { Cell::new(false) };
}

/// From here on, time stands still between calls of [`advance`], and `seed` decides all chance.
pub fn seize(seed: u64) {
    ENTROPY.store(seed, Relaxed);
    SEIZED.store(true, Relaxed);
    fastrand::seed(seed);
}

/// A timed wait gives the kernel a deadline, which it holds against its own clock. This puts the
/// calling thread's deadlines in the past.
pub fn end_waits_at_once() {
    SKIPS_WAITS.set(true);
}

/// Since the trial began.
pub fn now_ms() -> u64 {
    NOW_MS.load(Relaxed)
}

pub fn advance(ms: u64) {
    NOW_MS.fetch_add(ms, Relaxed);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn clock_gettime(clock: clockid_t, time: *mut timespec) -> c_int {
    if !SEIZED.load(Relaxed) {
        // SAFETY: the system call has this function's contract.
        return unsafe { libc::syscall(libc::SYS_clock_gettime, clock, time) } as c_int;
    }
    let (secs, nanos) = match clock {
        libc::CLOCK_MONOTONIC if SKIPS_WAITS.get() => (0, 0),
        _ => (EPOCH_SECS + now_ms() / 1000, now_ms() % 1000 * 1_000_000),
    };
    // SAFETY: the caller gives a place to write to.
    unsafe { time.write(timespec { tv_sec: secs as _, tv_nsec: nanos as _ }) };
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn getrandom(buffer: *mut c_void, length: size_t, flags: c_uint) -> ssize_t {
    if !SEIZED.load(Relaxed) {
        // SAFETY: the system call has this function's contract.
        return unsafe { libc::syscall(libc::SYS_getrandom, buffer, length, flags) } as ssize_t;
    }
    let mut rng = fastrand::Rng::with_seed(ENTROPY.load(Relaxed));
    for index in 0..length {
        // SAFETY: the caller gives `length` bytes to write to.
        unsafe { buffer.cast::<u8>().add(index).write(rng.u8(..)) };
    }
    ENTROPY.store(rng.u64(..), Relaxed);
    length as ssize_t
}
