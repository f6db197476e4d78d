//! Flags from the environment.

use clap::Command;

/// Where the cluster is, and how to log. They hold for `cli` too.
const EVERYWHERE: [&str; 8] =
    ["pd", "etcd", "ca", "cert", "key", "token-file", "log-level", "log-format"];
/// Never for `cli`, where one that was left in a shell would change a stored feed unseen.
const PROCESS: [&str; 19] = [
    "addr",
    "advertise-addr",
    "allow-unauthenticated",
    "cert-allowed-cn",
    "config",
    "data-dir",
    "disk",
    "downstream-uri",
    "gc-ttl",
    "key-prefix",
    "keyspace",
    "log-file",
    "memory",
    "mode",
    "rate-limit",
    "secrets-dir",
    "sink-uri",
    "storage",
    "upstream-uri",
];

/// Lets `SPANFEED_SOME_FLAG` stand for `--some-flag`. `name` is that of the outermost subcommand.
pub fn attach(command: Command, name: &str) -> Command {
    command.mut_args(|arg| {
        let flag = arg.get_long().filter(|flag| is_read(name, flag));
        // A template that has nothing to fill in leaves an empty one.
        let is_empty = |name: &String| std::env::var_os(name).is_some_and(|it| it.is_empty());
        match flag.map(variable).filter(|name| !is_empty(name)) {
            Some(variable) => arg.env(variable).hide_env_values(true),
            None => arg,
        }
    })
}

fn is_read(command: &str, flag: &str) -> bool {
    match command {
        // They are to work anywhere, even beside a real node.
        "demo" | "playground" => false,
        "cli" => EVERYWHERE.contains(&flag),
        // Here they are Kafka's, and not the source's.
        "consume" if ["ca", "cert", "key"].contains(&flag) => false,
        // A feed's pace for writing is none for reading, and a limit turns checksums off.
        "verify" if flag == "rate-limit" => false,
        _ => EVERYWHERE.contains(&flag) || PROCESS.contains(&flag),
    }
}

fn variable(flag: &str) -> String {
    format!("SPANFEED_{}", flag.to_ascii_uppercase().replace('-', "_"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_feeds_rate_limit_does_not_slow_verify() {
        assert!(is_read("run", "rate-limit"));
        assert!(!is_read("verify", "rate-limit"));
    }
}
