//! What kind of server the target is, and what it can do.

use mysql_async::prelude::Queryable;

use crate::connection::Connection;
use crate::errors::{NO_SUCH_VARIABLE, unless};

const TIFLASH_STORES: &str =
    "SELECT COUNT(*) FROM information_schema.cluster_info WHERE type = 'tiflash'";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Flavor {
    Mysql,
    Mariadb,
    Tidb,
}

#[derive(Clone, Debug)]
pub(super) struct Dialect {
    pub flavor: Flavor,
    version: [u32; 3],
    pub has_checks: bool,
    pub has_vector_indexes: bool,
    pub compares_bytes: bool,
}

impl Dialect {
    pub async fn read(connection: &mut Connection) -> mysql_async::Result<Self> {
        let mut dialect = Self::of(&connection.version);
        if dialect.is_tidb() {
            dialect.compares_bytes = connection.compares_bytes;
            let checks = connection.query_first("SELECT @@global.tidb_enable_check_constraint + 0");
            dialect.has_checks = unless(&NO_SUCH_VARIABLE, checks.await)?.flatten() == Some(1.0);
        }
        Ok(dialect)
    }

    /// TiDB builds vector indexes in TiFlash.
    pub async fn look_for_tiflash(
        &mut self,
        connection: &mut Connection,
    ) -> mysql_async::Result<()> {
        if self.has_vectors() {
            let stores = unless(&NO_SUCH_VARIABLE, connection.query_first(TIFLASH_STORES).await)?;
            self.has_vector_indexes = stores.flatten().is_some_and(|count: u64| count > 0);
        }
        Ok(())
    }

    /// From `VERSION()`. A TiDB that does not say its release is taken for the newest.
    pub fn of(version: &str) -> Self {
        let (flavor, number) = match version.split_once("-TiDB-") {
            Some((_, release)) => (Flavor::Tidb, release.trim_start_matches('v')),
            None if version.contains("MariaDB") => (Flavor::Mariadb, version),
            None => (Flavor::Mysql, version),
        };
        let mut parts = number.split(['.', '-']).map_while(|part| part.parse().ok());
        let version = [(); 3].map(|()| parts.next().unwrap_or(u32::MAX));
        let mut dialect = Self {
            flavor,
            version,
            has_checks: false,
            has_vector_indexes: false,
            compares_bytes: false,
        };
        dialect.has_checks = dialect.since([8, 0, 16], Some([10, 2, 1]), [7, 2, 0]);
        dialect
    }

    pub fn is_tidb(&self) -> bool {
        self.flavor == Flavor::Tidb
    }

    pub fn has_vectors(&self) -> bool {
        self.is_tidb() && self.version >= [8, 4, 0]
    }

    pub fn has_global_indexes(&self) -> bool {
        self.is_tidb() && self.version >= [8, 3, 0]
    }

    pub fn has_default_partitions(&self) -> bool {
        self.is_tidb() && self.version >= [7, 3, 0]
    }

    pub fn has_key_partitions(&self) -> bool {
        !self.is_tidb() || self.version >= [7, 0, 0]
    }

    pub fn has_unvalidated_exchange(&self) -> bool {
        self.since([5, 7, 5], Some([11, 4, 0]), [6, 3, 0])
    }

    pub fn has_expression_indexes(&self) -> bool {
        self.since([8, 0, 13], None, [5, 2, 0])
    }

    pub fn has_invisible_indexes(&self) -> bool {
        self.since([8, 0, 0], None, [5, 0, 0])
    }

    pub fn has_expression_defaults(&self) -> bool {
        self.since([8, 0, 13], Some([10, 2, 1]), [6, 1, 0])
    }

    pub fn has_0900_collations(&self) -> bool {
        self.since([8, 0, 17], Some([11, 4, 5]), [7, 4, 0])
    }

    fn since(&self, mysql: [u32; 3], mariadb: Option<[u32; 3]>, tidb: [u32; 3]) -> bool {
        match self.flavor {
            Flavor::Mysql => self.version >= mysql,
            Flavor::Mariadb => mariadb.is_some_and(|first| self.version >= first),
            Flavor::Tidb => self.version >= tidb,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_is_known_by_its_version() {
        for (text, flavor, version) in [
            ("8.4.2", Flavor::Mysql, [8, 4, 2]),
            ("5.7.44-log", Flavor::Mysql, [5, 7, 44]),
            ("10.11.6-MariaDB-0+deb12u1", Flavor::Mariadb, [10, 11, 6]),
            ("8.0.11-TiDB-v7.5.1", Flavor::Tidb, [7, 5, 1]),
            ("8.0.11-TiDB-None", Flavor::Tidb, [u32::MAX; 3]),
        ] {
            let dialect = Dialect::of(text);
            assert_eq!((dialect.flavor, dialect.version), (flavor, version));
        }
    }
}
