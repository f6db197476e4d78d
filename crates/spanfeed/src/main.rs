//! The `spanfeed` program.

fn main() {
    spanfeed::main();
}
