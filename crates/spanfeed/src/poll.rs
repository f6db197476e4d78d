//! The C library's `poll`, except that it does not let a thread spin.
//!
//! While an idempotent producer has five messages of a partition in flight and more in its queue,
//! librdkafka polls without a timeout, over and over, until the broker answers. That takes a whole
//! core for as long as Kafka is slow, and no setting avoids it. What it waits for is among the
//! descriptors that it polls, so a short sleep there delays nothing.
//!
//! This belongs to the program alone: a library must not replace its host's symbols.

#![allow(unsafe_code, reason = "only a symbol of the same name reaches into librdkafka")]

use std::cell::Cell;
use std::ptr;

use libc::{c_int, nfds_t, pollfd, timespec};

/// A thread that has work to do between its polls gets no further than this.
const FRUITLESS_MAX: u8 = 2;
const SLEEP_MS: c_int = 1;

thread_local! {
    /// How many calls in a row have neither wanted to wait nor found anything.
    static FRUITLESS: Cell<u8> = const { Cell::new(0) };
}

/// # Safety
/// `descriptors` must point to `count` of them.
#[unsafe(no_mangle)]
unsafe extern "C" fn poll(descriptors: *mut pollfd, count: nfds_t, timeout_ms: c_int) -> c_int {
    let fruitless = FRUITLESS.get();
    let ms = if timeout_ms == 0 && fruitless >= FRUITLESS_MAX { SLEEP_MS } else { timeout_ms };
    let timeout = timespec { tv_sec: (ms / 1000).into(), tv_nsec: (ms % 1000 * 1_000_000).into() };
    let timeout = if ms < 0 { ptr::null() } else { &raw const timeout };
    // SAFETY: the caller vouches for the descriptors, and the other two pointers may be null.
    let ready = unsafe { libc::ppoll(descriptors, count, timeout, ptr::null()) };
    FRUITLESS.set(if timeout_ms == 0 && ready == 0 { fruitless.saturating_add(1) } else { 0 });
    ready
}
