//! What the commands print and ask.

use serde::Serialize;
use spanfeed_api::{Failure, json};
use spanfeed_node::admin::Result;

use crate::cli::terminal::{self, read_line};

pub fn say_explanation(answer: &str, next_step: &str) {
    terminal::say(answer);
    if !next_step.is_empty() {
        terminal::say(format_args!("Next step: {next_step}"));
    }
}

pub fn print(value: &impl Serialize) {
    terminal::say(json::text(2, value));
}

/// Asks, and reads one word. Only `y` agrees.
pub fn confirm(question: impl std::fmt::Display) -> Result<bool> {
    terminal::say(format_args!("{question} [Y/N]"));
    let answer = read_line()
        .ok_or_else(|| refusal("EOF: the question got no answer; --no-confirm skips it"))?;
    Ok(answer.split_whitespace().next().is_some_and(|word| word.eq_ignore_ascii_case("y")))
}

/// An error that has no code.
pub fn refusal(message: impl std::fmt::Display) -> Failure {
    Failure::refused("", message)
}
