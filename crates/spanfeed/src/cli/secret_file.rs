//! `@FILE` in place of a URI, which keeps its password out of `ps` and a shell's history.

use std::io::Read;

use clap::Command;
use spanfeed_core::text_file;

const FILE_BYTES_MAX: u64 = 64 << 10;

/// Lets every flag that takes a URI do so.
pub fn attach(command: Command) -> Command {
    command.mut_args(|arg| {
        let takes_uri =
            arg.get_value_names().is_some_and(|names| names.iter().any(|it| it == "URI"));
        if !takes_uri && arg.get_long() != Some("schema-registry") {
            return arg;
        }
        let help = arg.get_help().map(ToString::to_string).unwrap_or_default();
        arg.value_parser(read).help(format!("{help}. @FILE reads it from a file"))
    })
}

/// No error repeats what the file holds.
fn read(value: &str) -> Result<String, String> {
    let Some(path) = value.strip_prefix('@') else { return Ok(value.to_owned()) };
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(FILE_BYTES_MAX + 1).read_to_end(&mut bytes))
        .map_err(|error| format!("cannot read {path}: {error}"))?;
    if bytes.len() as u64 > FILE_BYTES_MAX {
        return Err(format!("{path} is larger than 64 KiB; it must hold one line, the URI"));
    }
    let text = text_file::decode(&bytes)
        .ok_or_else(|| format!("{path} is neither UTF-8 nor UTF-16 with a byte-order mark"))?;
    let uri = text.trim();
    if uri.lines().count() != 1 {
        return Err(format!("{path} must hold one line, the URI"));
    }
    Ok(uri.to_owned())
}
