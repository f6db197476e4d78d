//! Command lines that Go's flag parser takes, respelled for ours.

use std::ffi::OsString;

use clap::{Arg, Command};

/// Moves each subcommand in front of all flags, reads `--flag=true` and `--flag=false`, and drops
/// a file that is named by an empty string. `words` lack the program's name.
pub fn respell(root: &Command, words: impl IntoIterator<Item = OsString>) -> Vec<OsString> {
    let mut command = root;
    let mut path = Vec::new();
    let mut flags = Vec::new();
    let mut words = words.into_iter();
    while let Some(word) = words.next() {
        if let Some(inner) = command.find_subcommand(&word) {
            command = inner;
            path.push(word);
            continue;
        }
        let text = word.to_string_lossy().into_owned();
        let (name, attached) =
            text.split_once('=').map_or((&*text, None), |(name, value)| (name, Some(value)));
        let Some(arg) = find(command, name).or_else(|| find(root, name)) else {
            flags.push(word);
            continue;
        };
        let is_file =
            arg.get_value_names().is_some_and(|names| names.iter().any(|name| name == "FILE"));
        match (arg.get_action().takes_values(), attached) {
            (false, Some("1" | "t" | "T" | "true" | "TRUE" | "True")) => flags.push(name.into()),
            (false, Some("0" | "f" | "F" | "false" | "FALSE" | "False")) => {}
            (true, Some("")) if is_file => {}
            (true, None) => match words.next() {
                Some(value) if value.is_empty() && is_file => {}
                // Joined, so that a value may begin with a hyphen.
                Some(value) => flags.push(OsString::from_iter([word, "=".into(), value])),
                None => flags.push(word),
            },
            _ => flags.push(word),
        }
    }
    path.extend(flags);
    path
}

/// The flag of this spelling, in `command` or below it.
fn find<'a>(command: &'a Command, name: &str) -> Option<&'a Arg> {
    let is_named = |arg: &&Arg| match name.strip_prefix("--") {
        Some(long) => {
            arg.get_long() == Some(long)
                || arg.get_all_aliases().is_some_and(|all| all.contains(&long))
        }
        None => arg.get_short().is_some_and(|short| name == format!("-{short}")),
    };
    let below = || command.get_subcommands().find_map(|inner| find(inner, name));
    command.get_arguments().find(is_named).or_else(below)
}
