//! The `spanfeed` program.

#[cfg(target_os = "linux")]
mod poll;

fn main() {
    spanfeed::main();
}
