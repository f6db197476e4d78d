//! A real MySQL or MariaDB, read and written through its own client.

mod data_dir;
mod ddl_proxy;
mod disconnect_proxy;
mod flavor;

use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::net::SocketAddr;
use std::path::Path;
use std::process::{Command, Stdio};

use tempfile::TempDir;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

pub use self::ddl_proxy::DdlProxy;
pub use self::disconnect_proxy::DisconnectProxy;
pub use self::flavor::{Flavor, MariadbFlavor, MysqlFlavor};
use crate::folders::server_dir;
use crate::{Certs, Process, eventually, free_addr};

pub const PASSWORD: &str = "p@ss/w?rd";
const OWN_DATABASES: &str =
    "'mysql', 'sys', 'information_schema', 'performance_schema', 'tidb_cdc'";

pub type Mariadb = Server<MariadbFlavor>;
pub type Mysql = Server<MysqlFlavor>;

/// Dropping it stops the server.
pub struct Server<F> {
    pub addr: SocketAddr,
    process: Process,
    command: Command,
    dir: TempDir,
    flavor: PhantomData<F>,
}

/// A table's column types, and its rows in order. Bytes and bits are `0x…`.
#[derive(Debug, PartialEq)]
pub struct Rows {
    pub types: Vec<String>,
    pub rows: Vec<Vec<Option<String>>>,
}

impl<F: Flavor> Server<F> {
    pub async fn start() -> Self {
        Self::start_with(None).await
    }

    /// With `tls` it takes only clients that have a certificate.
    pub async fn start_with(tls: Option<&Certs>) -> Self {
        let addr = free_addr();
        let dir = server_dir();
        data_dir::fill::<F>(dir.path()).await;
        let mut command = data_dir::configure(F::server(), dir.path());
        command.args([
            "--bind-address=127.0.0.1",
            &format!("--socket={}", dir.path().join("socket").display()),
            &format!("--port={}", addr.port()),
        ]);
        command.args(tls.iter().flat_map(|it| {
            [
                format!("--ssl-ca={}", it.ca),
                format!("--ssl-cert={}", it.cert),
                format!("--ssl-key={}", it.key),
            ]
        }));
        let process = Process::spawn(&mut command);
        let server = Self { addr, process, command, dir, flavor: PhantomData };
        server.wait().await;
        let needs = if tls.is_some() { "X509" } else { "NONE" };
        server.sql(&format!(
            "CREATE USER feed IDENTIFIED BY '{PASSWORD}' REQUIRE {needs}; GRANT ALL ON *.* TO feed"
        ));
        server
    }

    /// `kill -9`, and a new start.
    pub async fn restart(&mut self) {
        self.process.kill();
        self.process = Process::spawn(&mut self.command);
        self.wait().await;
    }

    pub fn uri(&self) -> String {
        uri(self.addr)
    }

    /// Runs statements, in UTC, and returns their rows with tabs between the values.
    #[track_caller]
    pub fn sql(&self, statements: &str) -> String {
        self.try_sql(statements).unwrap_or_else(|error| panic!("{statements:.300}: {error}"))
    }

    /// Every user table, by `database.table`.
    pub fn tables(&self) -> BTreeMap<String, Rows> {
        let listing = self.sql(&format!(
            "SELECT table_schema, table_name, column_name, data_type FROM information_schema.columns \
             WHERE table_schema NOT IN ({OWN_DATABASES}) ORDER BY CAST(table_schema AS BINARY), CAST(table_name AS BINARY), ordinal_position"
        ));
        let columns = Vec::from_iter(listing.lines().map(|line| Vec::from_iter(line.split('\t'))));
        let name = |name: &str| format!("`{}`", name.replace('`', "``"));
        let read = |columns: &[Vec<&str>]| {
            let shown = columns.iter().map(|column| match (name(column[2]), column[3]) {
                (name, "float") => format!("HEX(CONCAT(CAST({name} AS DOUBLE)))"),
                (name, kind)
                    if kind == "bit" || kind.ends_with("binary") || kind.ends_with("blob") =>
                {
                    format!("HEX(CONCAT('0x', LOWER(HEX(CAST({name} AS BINARY)))))")
                }
                (name, _) => format!("HEX(CONVERT({name} USING utf8mb4))"),
            });
            let text = self.sql(&format!(
                "SELECT {} FROM {}.{}",
                Vec::from_iter(shown).join(","),
                name(columns[0][0]),
                name(columns[0][1])
            ));
            let cell =
                |cell: &str| hex::decode(cell).ok().map(|bytes| String::from_utf8(bytes).unwrap());
            let mut rows =
                Vec::from_iter(text.lines().map(|line| Vec::from_iter(line.split('\t').map(cell))));
            rows.sort();
            (
                columns[0][..2].join("."),
                Rows { types: columns.iter().map(|column| column[3].into()).collect(), rows },
            )
        };
        columns.chunk_by(|a, b| a[..2] == b[..2]).map(read).collect()
    }

    pub(crate) fn dirs(&self) -> [&Path; 2] {
        [self.dir.path(), self.process.output_dir()]
    }

    async fn wait(&self) {
        eventually(&format!("{} to serve", F::NAME), || async {
            self.process.assert_running();
            self.try_sql("DO 0")
        })
        .await;
    }

    fn try_sql(&self, statements: &str) -> Result<String, String> {
        let mut script = tempfile::tempfile().unwrap();
        std::io::Write::write_all(
            &mut script,
            format!("SET time_zone = '+00:00'; {statements}").as_bytes(),
        )
        .unwrap();
        std::io::Seek::rewind(&mut script).unwrap();
        let mut client = F::client();
        client.args([
            "--user=root",
            "--batch",
            "--skip-column-names",
            "--default-character-set=utf8mb4",
            "--socket",
        ]);
        let output =
            client.arg(self.dir.path().join("socket")).stdin(Stdio::from(script)).output().unwrap();
        let text = |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).into_owned();
        if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
    }
}

fn uri(addr: SocketAddr) -> String {
    format!("mysql://feed:p%40ss%2Fw%3Frd@{addr}/")
}

/// Passes on the server's greeting without its offer of TLS, so that a proxy can read what follows.
pub async fn greet_without_tls(
    server: &mut TcpStream,
    client: &mut TcpStream,
) -> std::io::Result<()> {
    const SSL_IN_SECOND_BYTE: u8 = 0x08;
    let mut greeting = read_packet(server).await?;
    // A refusal comes in place of a greeting, and has another first byte.
    if greeting[4] == 10 {
        let version_end = 4 + greeting[4..].iter().position(|&byte| byte == 0).unwrap();
        // The connection's id, a nonce and a filler come before the capabilities.
        let capabilities = version_end + 1 + 4 + 8 + 1;
        greeting[capabilities + 1] &= !SSL_IN_SECOND_BYTE;
    }
    client.write_all(&greeting).await
}

/// With the four bytes of its head.
async fn read_packet(from: &mut (impl AsyncRead + Unpin)) -> std::io::Result<Vec<u8>> {
    let head = from.read_u32_le().await?;
    let mut packet = head.to_le_bytes().to_vec();
    packet.resize(4 + (head & 0xff_ffff) as usize, 0);
    from.read_exact(&mut packet[4..]).await?;
    Ok(packet)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn mysql_is_8_4_and_keeps_its_rows_through_a_kill() {
        let mut server = Mysql::start().await;
        assert!(server.sql("SELECT VERSION()").starts_with("8.4."));
        server.sql("CREATE DATABASE d; CREATE TABLE d.t (b BLOB); INSERT INTO d.t VALUES ('a')");
        server.restart().await;
        assert_eq!(server.tables()["d.t"].rows, [[Some("0x61".to_owned())]]);
    }

    #[tokio::test]
    async fn two_servers_share_neither_an_id_nor_a_database() {
        let (first, second) = tokio::join!(Mysql::start(), Mysql::start());
        assert_ne!(first.sql("SELECT @@server_uuid"), second.sql("SELECT @@server_uuid"));
        first.sql("CREATE DATABASE d");
        assert_eq!(second.sql("SHOW DATABASES LIKE 'd'"), "");
    }
}
