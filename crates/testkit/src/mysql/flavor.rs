//! How MySQL and MariaDB differ in being installed and started.

use std::path::PathBuf;
use std::process::Command;

/// A kind of server. Each command already has `--no-defaults`, which must come first.
pub trait Flavor {
    const NAME: &str;
    /// Where the data directory holds the server's id. A server that lacks this file makes a new id.
    const ID_FILE: Option<&str>;

    /// Fills an empty data directory, and gives `root` no password.
    fn installer() -> Command;
    fn server() -> Command;
    fn client() -> Command;
}

pub struct MariadbFlavor;

/// The MySQL 8.4 that `scripts/install-mysql` installs.
pub struct MysqlFlavor;

impl Flavor for MariadbFlavor {
    const NAME: &str = "MariaDB";
    const ID_FILE: Option<&str> = None;

    fn installer() -> Command {
        let mut command = mariadb_server("mariadb-install-db");
        command.args(["--auth-root-authentication-method=normal", "--skip-test-db"]);
        command
    }

    fn server() -> Command {
        mariadb_server("mariadbd")
    }

    fn client() -> Command {
        let mut command = Command::new("mariadb");
        command.arg("--no-defaults");
        command
    }
}

impl Flavor for MysqlFlavor {
    const NAME: &str = "MySQL";
    const ID_FILE: Option<&str> = Some("auto.cnf");

    fn installer() -> Command {
        let mut command = Self::server();
        command.arg("--initialize-insecure");
        command
    }

    fn server() -> Command {
        let mut command = mysql_program("mysqld");
        command.args([
            "--innodb-redo-log-capacity=32M",
            "--innodb-doublewrite=OFF",
            "--skip-log-bin",
            "--performance-schema=OFF",
            "--loose-mysqlx=OFF",
            "--max-connections=1000",
            // MySQL's own defaults, which conda-forge's build changes.
            "--character-set-server=utf8mb4",
            "--collation-server=utf8mb4_0900_ai_ci",
        ]);
        command
    }

    fn client() -> Command {
        mysql_program("mysql")
    }
}

fn mariadb_server(program: &str) -> Command {
    let mut command = Command::new(program);
    command.env("PATH", std::env::var("PATH").unwrap() + ":/usr/sbin");
    command.args(["--no-defaults", "--innodb-log-file-size=4M"]);
    command
}

fn mysql_program(name: &str) -> Command {
    let cache = match std::env::var_os("XDG_CACHE_HOME") {
        Some(cache) => PathBuf::from(cache),
        None => std::env::home_dir().unwrap().join(".cache"),
    };
    let program = cache.join("spanfeed/mysql/bin").join(name);
    assert!(program.exists(), "{} is missing; run scripts/install-mysql", program.display());
    let mut command = Command::new(program);
    command.arg("--no-defaults");
    command
}
