//! What a server says of itself and of our user, learned by reading alone.

use mysql_async::prelude::Queryable;
use spanfeed_core::Result;

use crate::server::Server;

pub(crate) struct ServerInfo {
    pub version: String,
    pub is_read_only: bool,
    pub has_tls: bool,
    pub packet_bytes_max: u64,
    /// Each privilege and what it is granted on, such as `INSERT` and `shop.*`.
    grants: Vec<(String, String)>,
}

impl Server {
    pub async fn info(&self) -> Result<ServerInfo> {
        let mut connection = self.connect().await?;
        let ask = async {
            let facts: Option<(String, u64)> =
                connection.query_first("SELECT CONCAT(@@read_only), @@max_allowed_packet").await?;
            let (read_only, packet_bytes_max) = facts.unwrap_or_default();
            let lines: Vec<String> = connection.query("SHOW GRANTS").await?;
            let cipher: Option<(String, String)> =
                connection.query_first("SHOW SESSION STATUS LIKE 'Ssl_cipher'").await?;
            let version = connection.version.clone();
            connection.close().await;
            Ok(ServerInfo {
                has_tls: cipher.is_some_and(|(_, name)| !name.is_empty()),
                version,
                is_read_only: !matches!(&*read_only, "0" | "OFF"),
                packet_bytes_max,
                grants: lines.iter().filter_map(|line| read_grant(line)).flatten().collect(),
            })
        };
        self.within(self.call_timeout, ask).await
    }

    /// Its clock, in Unix milliseconds.
    pub async fn unix_ms(&self) -> Result<u64> {
        let mut connection = self.connect().await?;
        let question = "SELECT CAST(UNIX_TIMESTAMP(NOW(3)) * 1000 AS UNSIGNED)";
        let answer = self.within(self.call_timeout, connection.query_first(question)).await;
        connection.close().await;
        answer.map(Option::unwrap_or_default)
    }
}

impl ServerInfo {
    /// Those of `privileges` that the user has on nothing.
    pub fn lacks<'a>(&self, privileges: &[&'a str]) -> Vec<&'a str> {
        privileges.iter().copied().filter(|wanted| !self.has(wanted, |_| true)).collect()
    }

    /// Whether the user may keep the journal of each feed's last DDL.
    pub fn may_keep_journal(&self) -> bool {
        let covers = |on: &str| ["*.*", "%.*", "tidb_cdc.*", "tidb_cdc.spanfeed_ddl"].contains(&on);
        ["CREATE", "SELECT", "INSERT", "DELETE"].iter().all(|wanted| self.has(wanted, covers))
    }

    fn has(&self, wanted: &str, covers: impl Fn(&str) -> bool) -> bool {
        self.grants.iter().any(|(it, on)| (it == wanted || it == "ALL PRIVILEGES") && covers(on))
    }
}

/// A line of `SHOW GRANTS`. The rest of it can hold the hash of the password.
fn read_grant(line: &str) -> Option<Vec<(String, String)>> {
    let (privileges, rest) = line.strip_prefix("GRANT ")?.split_once(" ON ")?;
    let on = rest.split_once(" TO ")?.0.replace(['`', '\\'], "");
    Some(privileges.split(',').map(|name| (name.trim().to_owned(), on.clone())).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_privilege_counts_for_the_journal_only_where_it_covers_that() {
        let info = |lines: &[&str]| ServerInfo {
            version: String::new(),
            is_read_only: false,
            has_tls: false,
            packet_bytes_max: 0,
            grants: lines.iter().filter_map(|line| read_grant(line)).flatten().collect(),
        };
        let rows = "GRANT SELECT, INSERT ON `shop`.* TO `feed`@`%`";
        assert_eq!(info(&[rows]).lacks(&["SELECT", "DELETE"]), ["DELETE"]);
        assert!(!info(&["GRANT ALL PRIVILEGES ON `shop`.* TO `feed`@`%`"]).may_keep_journal());
        assert!(info(&[r"GRANT ALL PRIVILEGES ON `tidb\_cdc`.* TO `feed`@`%`"]).may_keep_journal());
    }
}
