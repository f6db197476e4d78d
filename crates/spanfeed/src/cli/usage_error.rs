//! Prints what is wrong with a command line, without its secrets.

use clap::error::ErrorKind;
use spanfeed_core::Uri;

use crate::cli::terminal;

/// Prints the help or the error, which may quote a URI, and exits.
pub fn refuse(error: &clap::Error) -> ! {
    let text = error.to_string();
    if !error.use_stderr() || mask(&text) == text {
        error.exit();
    }
    terminal::note(mask(&text).trim_end());
    std::process::exit(error.exit_code())
}

/// The same in TiKV-CDC's way. It returns the exit code.
pub fn refuse_as_peer(error: &clap::Error) -> i32 {
    let text = error.to_string();
    if !error.use_stderr() {
        let _ = error.print();
        return 0;
    }
    if error.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand {
        terminal::say(text.trim_end());
        return 0;
    }
    let text = mask(&text);
    let (message, usage) = text.split_once("\n\n").unwrap_or((&text, ""));
    terminal::say(usage.trim_end());
    let words = message.trim_start_matches("error: ").split_whitespace();
    terminal::fail_as_peer(words.collect::<Vec<_>>().join(" "))
}

/// Without secrets, and with only a part of a long value.
fn mask(message: &str) -> String {
    let mut masked = message.to_owned();
    for word in std::env::args_os().filter_map(|word| word.into_string().ok()) {
        let value = match word.split_once('=') {
            Some((flag, value)) if flag.starts_with('-') => value,
            _ => &word,
        };
        if value.contains("://") {
            masked = masked.replace(value, &Uri::mask(value));
        }
    }
    // A value can also come from a variable, or from a line of `cli -i`.
    let masked = masked.split('\'').map(Uri::mask).collect::<Vec<_>>().join("'");
    spanfeed_core::shorten(masked)
}
