//! `cli -i`: one command a line. The terminal does the line editing.

use std::ffi::OsString;
use std::io::{IsTerminal, Write};

use clap::FromArgMatches;
use spanfeed_compat::go_flags;

use crate::cli::control::{self, Args};
use crate::cli::{commands, terminal, usage_error};

/// Every line also gets the flags that the shell was started with.
pub async fn run() -> i32 {
    let shared: Vec<_> = std::env::args_os().skip(1).filter(|word| word != "cli").collect();
    loop {
        if std::io::stdin().is_terminal() {
            let _ = write!(std::io::stdout(), "» ").and_then(|()| std::io::stdout().flush());
        }
        let Some(line) = terminal::read_line().filter(|line| line.trim() != "exit") else {
            return 0;
        };
        let Some(words) = split(&line) else {
            terminal::fail_as_peer("a quote is not closed");
            continue;
        };
        match parse(shared.iter().cloned().chain(words)) {
            Ok(args) if args.has_command() => drop(control::execute(args).await),
            Ok(_) => {}
            Err(error) => drop(usage_error::refuse_as_peer(&error)),
        }
    }
}

fn parse(words: impl Iterator<Item = OsString>) -> Result<Args, clap::Error> {
    let command = commands::command();
    let words = go_flags::respell(&command, std::iter::once("cli".into()).chain(words));
    let matches = command.try_get_matches_from(std::iter::once("spanfeed".into()).chain(words))?;
    Args::from_arg_matches(matches.subcommand_matches("cli").expect("it is the first word"))
}

/// Words, which quotes can hold together. A backslash is itself, since keys and patterns need it.
pub fn split(line: &str) -> Option<Vec<OsString>> {
    let mut words = Vec::new();
    let mut word: Option<String> = None;
    let mut quote = None;
    for c in line.chars() {
        match (c, quote) {
            (_, Some(open)) if c == open => quote = None,
            ('\'' | '"', None) => {
                quote = Some(c);
                word.get_or_insert_default();
            }
            (_, None) if c.is_whitespace() => words.extend(word.take()),
            _ => word.get_or_insert_default().push(c),
        }
    }
    quote.is_none().then(|| words.into_iter().chain(word).map(OsString::from).collect())
}

#[cfg(test)]
mod tests {
    #[test]
    fn quotes_hold_words_together_and_must_be_closed() {
        assert_eq!(super::split(r#"a 'b c' "" \x00"#).unwrap(), ["a", "b c", "", r"\x00"]);
        assert_eq!(super::split("a 'b"), None);
    }
}
