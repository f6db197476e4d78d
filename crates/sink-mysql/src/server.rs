//! The target: its URI, and how to connect to it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use mysql_async::prelude::Queryable;
use mysql_async::{Conn, DriverError, OptsBuilder, SslOpts};
use spanfeed_core::{Error, Result, Uri, parse_duration};
use spanfeed_schema::Zone;
use spanfeed_sink::Options;

use crate::config::full_uri;
use crate::connection::Connection;
use crate::errors::{self, ACCESS_DENIED, NO_SUCH_VARIABLE, code, unless};
use crate::tls::{Mode, Tls};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const CALL_TIMEOUT: Duration = Duration::from_secs(120);
const TIMEOUT_MAX: Duration = Duration::from_secs(3600);
/// A DDL has no time limit, so only TCP can notice that its server has gone.
const KEEPALIVE_IDLE: Duration = Duration::from_secs(30);
/// These choose only how TiCDC builds and sends its statements, and not what the target ends up with.
const TICDC_TUNING: [&str; 9] = [
    "batch-dml-enable",
    "batch-replace-enable",
    "batch-replace-size",
    "cache-prep-stmts",
    "enable-ddl-ts",
    "has-vector-type",
    "max-multi-update-row",
    "max-multi-update-row-size",
    "multi-stmt-enable",
];
/// Lets every value in that a source can hold, and refuses to cut one.
pub(crate) const STRICT: &str =
    "SET sql_mode = 'STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO,ALLOW_INVALID_DATES'";
pub(crate) const LAX: &str = "SET sql_mode = 'NO_AUTO_VALUE_ON_ZERO,ALLOW_INVALID_DATES'";

/// A MySQL, MariaDB or TiDB server, not reached yet.
#[derive(Clone)]
pub(crate) struct Server {
    pub address: String,
    options: OptsBuilder,
    tls: Tls,
    /// Saves a broken-off handshake before each connection. MySQL blocks a host after many of those.
    offers_no_tls: Arc<AtomicBool>,
    /// TiCDC's users write a password with odd characters in base64.
    other_password: Option<String>,
    pub connect_timeout: Duration,
    pub call_timeout: Duration,
    is_pessimistic: bool,
    /// Its own feed leads back to the source, and must be able to tell our writes.
    pub is_bidirectional: bool,
    pub workers: usize,
    pub rows_per_worker: usize,
    /// For a DDL that does not say its own. Rows travel in UTC.
    pub zone: Zone,
    /// The URI names it, which is the user's word that the source's sessions were in it.
    pub is_zone_stated: bool,
    /// The one server that its sinks may write to.
    pub bound_id: Arc<OnceLock<String>>,
}

impl Server {
    pub fn new(options: &Options) -> Result<Self> {
        let uri = &full_uri(options)?;
        let zone = options.zone.clone();
        let is_bidirectional = options.setting("bdr-mode")?;
        for name in TICDC_TUNING {
            uri.get(name);
        }
        let zone_name = uri.get("time-zone").map(|name| name.trim_matches('"'));
        let zone_name = zone_name.filter(|name| !name.is_empty());
        if uri.get("protocol").is_some() {
            return Err(uri.error("protocol is for Kafka"));
        }
        // Changes that come again do no harm, so either value holds.
        uri.flag("safe-mode")?;
        let [address] = uri.hosts() else { return Err(uri.error("it must name one server")) };
        let (host, port) = address
            .rsplit_once(':')
            .filter(|(_, port)| !port.ends_with(']'))
            .unwrap_or((address, "4000"));
        let port = port
            .parse::<u16>()
            .ok()
            .filter(|&port| port > 0)
            .ok_or_else(|| uri.error("its port must be from 1 to 65535"))?;
        let (user, password) = uri.login();
        let other_password =
            base64_simd::STANDARD.decode_to_vec(&password).ok().filter(|it| !it.is_empty());
        let tls = Tls::of(uri)?;
        // Only a server that checks passwords elsewhere, by PAM or LDAP, asks for one as it is.
        let may_send_password =
            uri.allows_cleartext_secrets()? || Uri::is_loopback(host) || tls.mode >= Mode::VerifyCa;
        let options = OptsBuilder::default()
            .ip_or_hostname(host.trim_matches(['[', ']']))
            .tcp_port(port)
            .user(Some(if user.is_empty() { "root".into() } else { user }))
            .pass(Some(password))
            .enable_cleartext_plugin(may_send_password)
            .prefer_socket(false)
            .tcp_keepalive(Some(KEEPALIVE_IDLE));
        let mode = |text: &str| {
            ["optimistic", "pessimistic"].iter().position(|it| it.eq_ignore_ascii_case(text))
        };
        let timeouts = [time_limit(uri, "read-timeout")?, time_limit(uri, "write-timeout")?];
        Ok(Self {
            address: format!("{host}:{port}"),
            options,
            tls,
            offers_no_tls: Arc::default(),
            bound_id: Arc::default(),
            other_password: other_password.and_then(|bytes| String::from_utf8(bytes).ok()),
            connect_timeout: time_limit(uri, "timeout")?.unwrap_or(CONNECT_TIMEOUT),
            call_timeout: timeouts.into_iter().flatten().max().unwrap_or(CALL_TIMEOUT),
            is_pessimistic: uri.read("tidb-txn-mode", "optimistic or pessimistic", mode)?
                == Some(1),
            is_bidirectional,
            workers: count(uri, "worker-count", 1024)?.unwrap_or(16),
            rows_per_worker: count(uri, "max-txn-row", 100_000)?.unwrap_or(256),
            zone: zone_name.map_or(Ok(zone), Zone::named)?,
            is_zone_stated: zone_name.is_some_and(|name| !Zone::is_machines(name)),
        })
    }

    pub async fn connect(&self) -> Result<Connection> {
        let tls = self.tls.options()?;
        let connect = async {
            let mut connection = self.negotiate(tls).await?;
            // A session whose client is frozen or cut off would keep its locks for eight hours.
            let idle = format!("SET wait_timeout = {}", self.call_timeout.as_secs() + 1);
            for statement in [
                "SET NAMES utf8mb4",
                &idle,
                // The source has checked its foreign keys, and tables go in no order.
                "SET time_zone = '+00:00', foreign_key_checks = 0, autocommit = 1",
                STRICT,
            ] {
                connection.query_drop(statement).await?;
            }
            let mut connection = Connection::new(connection).await?;
            if connection.is_tidb {
                let mode = if self.is_pessimistic { "pessimistic" } else { "optimistic" };
                connection
                    .query_drop(format!(
                        "SET allow_auto_random_explicit_insert = 1, tidb_txn_mode = '{mode}'"
                    ))
                    .await?;
                // A standby may have it on for its readers, and it refuses all writes.
                let own_reads = connection.query_drop("SET tidb_enable_external_ts_read = OFF");
                unless(&NO_SUCH_VARIABLE, own_reads.await)?;
                if self.is_bidirectional {
                    // The feed that leads back asks TiKV for no write that has this mark.
                    connection.query_drop("SET tidb_cdc_write_source = 1").await?;
                }
            } else {
                // Gap locks would make writers of different rows wait for one another.
                connection
                    .query_drop("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED")
                    .await?;
            }
            Ok(connection)
        };
        self.within(self.connect_timeout, connect).await
    }

    /// Goes without TLS only if that is merely preferred, and the server's greeting offers none.
    async fn negotiate(&self, tls: Option<SslOpts>) -> mysql_async::Result<Conn> {
        if !self.offers_no_tls.load(Ordering::Relaxed) {
            match self.log_in(tls).await {
                Err(mysql_async::Error::Driver(DriverError::NoClientSslFlagFromServer))
                    if self.tls.mode == Mode::Preferred => {}
                outcome => return outcome,
            }
        }
        let outcome = self.log_in(None).await;
        // After a failure it may be another server, or one that has been given a certificate.
        self.offers_no_tls.store(outcome.is_ok(), Ordering::Relaxed);
        outcome
    }

    async fn log_in(&self, tls: Option<SslOpts>) -> mysql_async::Result<Conn> {
        let options = self.options.clone().ssl_opts(tls);
        match (Conn::new(options.clone()).await, &self.other_password) {
            (Err(error), Some(other)) if code(&error) == Some(ACCESS_DENIED) => {
                Conn::new(options.pass(Some(other))).await
            }
            (outcome, _) => outcome,
        }
    }

    pub async fn within<T>(
        &self,
        limit: Duration,
        call: impl Future<Output = mysql_async::Result<T>>,
    ) -> Result<T> {
        let late = |_| {
            Error::unavailable(format!("no answer from MySQL at {} in {limit:?}", self.address))
        };
        tokio::time::timeout(limit, call).await.map_err(late)?.map_err(|error| self.failure(&error))
    }

    pub fn no_table(&self, table: impl std::fmt::Display) -> Error {
        Error::invalid(format!(
            "MySQL at {} has no table {table}; create it, or start a new feed with --copy",
            self.address
        ))
    }

    pub fn failure(&self, error: &mysql_async::Error) -> Error {
        errors::describe(&self.address, error)
    }
}

/// As in TiCDC, a larger number is taken for `most`.
fn count(uri: &Uri, name: &str, most: usize) -> Result<Option<usize>> {
    let count =
        uri.read(name, "a whole number from 1", |text| text.parse().ok().filter(|&it| it > 0))?;
    Ok(count.map(|count: usize| count.min(most)))
}

/// TiCDC's users raise these for DDL, which has no limit here, or give zero for none.
fn time_limit(uri: &Uri, name: &str) -> Result<Option<Duration>> {
    let limit = uri.read(name, "a duration such as 10s", |text| parse_duration(text).ok())?;
    Ok(limit.map(|limit| if limit.is_zero() { TIMEOUT_MAX } else { limit.min(TIMEOUT_MAX) }))
}
