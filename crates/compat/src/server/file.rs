//! The server's TOML file.

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Deserialize;
use serde::de::IgnoredAny;
use spanfeed_api::{Admission, Credentials, is_valid_id};
use spanfeed_capture::PdConfig;
use spanfeed_cluster::{DEFAULT_CLUSTER, Policy};
use spanfeed_core::{Error, Result};
use spanfeed_feed::file::TomlFile;
use spanfeed_feed::{parse_memory, parse_size};
use spanfeed_node::Settings;
use spanfeed_node::secrets::Secrets;

use super::refusal::refuse;
use super::tuning::{self, Interval, KvClient, Sorter};
use crate::log_file::Rotation;

const LEASE_SECONDS: i64 = 10;
/// PD's etcd grants no shorter lease.
const LEASE_SECONDS_MIN: i64 = 5;

/// The file, validated.
pub struct ServerSettings {
    pub node: Settings,
    /// Empty if it is not given.
    pub log_level: String,
    pub log_format: Option<LogFormat>,
    pub log_file: Option<(PathBuf, Rotation)>,
    /// For the log, once there is one.
    pub warnings: Vec<String>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
struct Scheduler {
    split_regions: u32,
    hot_load: u64,
}

/// As in TiKV-CDC, an empty string is a setting that is not given.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct ServerFile {
    pub addr: Option<String>,
    pub advertise_addr: String,
    pub data_dir: String,
    pub gc_ttl: Option<i64>,
    capture_session_ttl: Option<i64>,
    pub log_file: String,
    pub log_level: String,
    log_format: Option<LogFormat>,
    log: Log,
    pub security: Security,
    pub etcd: String,
    pub memory: Option<Size>,
    pub disk: Option<Size>,
    scheduler: Scheduler,
    pub tz: String,
    #[serde(rename = "owner-flush-interval")]
    _owner_flush_interval: Option<Interval>,
    #[serde(rename = "processor-flush-interval")]
    _processor_flush_interval: Option<Interval>,
    per_changefeed_memory_quota: u64,
    pub sorter: Sorter,
    kv_client: KvClient,
    pub cluster_id: String,
    debug: IgnoredAny,
    gc_tuner_memory_threshold: IgnoredAny,
    max_memory_percentage: IgnoredAny,
    per_table_memory_quota: IgnoredAny,
    newarch: IgnoredAny,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
struct Log {
    file: LogFile,
    error_output: String,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
struct LogFile {
    max_size: Option<u32>,
    max_days: u32,
    max_backups: usize,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Security {
    pub ca_path: String,
    pub cert_path: String,
    pub key_path: String,
    pub cert_allowed_cn: Vec<String>,
    mtls: bool,
    client_user_required: bool,
    client_allowed_user: Vec<String>,
    pub token_file: String,
    pub secrets_dir: String,
    pub allow_unauthenticated: bool,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a number of bytes, or a size such as \"512MiB\"")]
pub enum Size {
    Bytes(u64),
    Text(String),
}

impl Default for Scheduler {
    fn default() -> Self {
        Self { split_regions: 8, hot_load: 1000 }
    }
}

impl ServerFile {
    pub fn read(path: &Path) -> Result<Self> {
        TomlFile::read("server", path)?.parse()
    }

    /// `pd` is the URLs of the source's PD, for which the file has no key.
    pub fn validate(self, pd: &str) -> Result<ServerSettings> {
        let addr = self.addr.unwrap_or("127.0.0.1:8600".into());
        let advertise_addr = given(self.advertise_addr).unwrap_or(addr.clone());
        check_addresses(&addr, &advertise_addr)?;
        let gc_ttl = match self.gc_ttl.unwrap_or(86_400) {
            0 => return Err(refuse("empty GC TTL is not allowed")),
            seconds => seconds_of("gc-ttl", seconds)?,
        };
        let zone = zone(self.tz)?;
        let quota_bytes = self.per_changefeed_memory_quota;
        let mut warnings = tuning::check(quota_bytes, &self.sorter, &self.kv_client)?;
        let mut lease = self.capture_session_ttl.unwrap_or(LEASE_SECONDS);
        if lease < LEASE_SECONDS_MIN {
            warnings.push("capture session ttl too small, set to default value 10s".into());
            lease = LEASE_SECONDS;
        }
        let Scheduler { split_regions, hot_load } = self.scheduler;
        if split_regions < 2 || hot_load == 0 {
            return Err(refuse("scheduler.split-regions must be at least 2, and hot-load 1"));
        }

        let cluster_id = given(self.cluster_id).unwrap_or(DEFAULT_CLUSTER.into());
        if !is_valid_id(&cluster_id) {
            return Err(refuse("bad cluster-id: use letters and digits, with single hyphens"));
        }

        let security = self.security;
        let allowed_users = security.allowed_users()?;
        let credentials = Credentials {
            ca: given_path(security.ca_path),
            cert: given_path(security.cert_path),
            key: given_path(security.key_path),
            token_file: given_path(security.token_file),
            login: None,
        };
        let Credentials { ca, cert, key, token_file, .. } = credentials.clone();
        let secrets = Secrets::new(given_path(security.secrets_dir), token_file)?;
        let has_tls = ca.is_some();
        let pd = PdConfig { endpoints: endpoints("PD", pd, has_tls)?, ca, cert, key };
        let etcd = match given(self.etcd) {
            Some(urls) => endpoints("etcd", &urls, has_tls)?,
            None => Vec::new(),
        };
        let lease = seconds_of("capture-session-ttl", lease)?;
        let memory_bytes = parse_memory(&self.memory.map_or("512MiB".into(), Size::text));
        let disk_bytes = self.disk.map(|size| parse_size(&size.text())).transpose();
        let node = Settings {
            pd,
            etcd,
            cluster_id,
            addr,
            advertise_addr,
            data_dir: given_path(self.data_dir),
            gc_ttl,
            lease,
            memory_bytes: memory_bytes.map_err(|why| refuse(format_args!("memory: {why}")))?,
            disk_bytes: disk_bytes.map_err(|why| refuse(format_args!("disk: {why}")))?,
            policy: Policy { split_regions: split_regions.into(), hot_load },
            admission: Admission {
                credentials,
                allowed_names: security.cert_allowed_cn,
                requires_certificate: security.mtls,
                allow_unauthenticated: security.allow_unauthenticated,
            },
            allowed_users,
            secrets,
            zone,
        };
        Ok(ServerSettings {
            node,
            log_level: self.log_level,
            log_format: self.log_format,
            log_file: given_path(self.log_file).map(|path| (path, self.log.rotation())),
            warnings,
        })
    }
}

impl Security {
    fn allowed_users(&self) -> Result<Vec<String>> {
        if !self.client_user_required {
            return Ok(Vec::new());
        }
        if self.client_allowed_user.is_empty() {
            return Err(refuse(
                "client-allowed-user should not be empty when client-user-required is true",
            ));
        }
        if !self.token_file.is_empty() {
            return Err(refuse("a request can carry a token or a user's password; require one"));
        }
        Ok(self.client_allowed_user.clone())
    }
}

impl Log {
    fn rotation(self) -> Rotation {
        let LogFile { max_size, max_days, max_backups } = self.file;
        let or = |value, default| u64::from(if value == 0 { default } else { value });
        Rotation {
            size_bytes: or(max_size.unwrap_or(300), 512) << 20,
            age: Duration::from_secs(or(max_days, 7) * 86_400),
            backups: if max_backups == 0 { usize::MAX } else { max_backups },
            error_output: self.error_output,
        }
    }
}

impl Size {
    fn text(self) -> String {
        match self {
            Self::Bytes(bytes) => bytes.to_string(),
            Self::Text(text) => text,
        }
    }
}

pub fn split_list(text: &str) -> Vec<String> {
    text.split(',').map(str::trim).filter(|item| !item.is_empty()).map(Into::into).collect()
}

fn given(text: String) -> Option<String> {
    Some(text).filter(|text| !text.is_empty())
}

fn given_path(text: String) -> Option<PathBuf> {
    given(text).map(PathBuf::from)
}

fn zone(name: String) -> Result<String> {
    match spanfeed_schema::Zone::named(&name) {
        Ok(_) => Ok(name),
        Err(_) => Err(Error::invalid(format!("[CDC:ErrLoadTimezone]unknown time zone {name}"))),
    }
}

fn seconds_of(name: &str, seconds: i64) -> Result<Duration> {
    let seconds = u32::try_from(seconds)
        .map_err(|_| refuse(format_args!("{name} must be 1 to {} seconds", u32::MAX)))?;
    Ok(Duration::from_secs(seconds.into()))
}

fn check_addresses(addr: &str, advertised: &str) -> Result<()> {
    if addr.is_empty() {
        return Err(refuse("empty address"));
    }
    let parts = advertised.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok());
    let Some((host, _)) = parts else {
        return Err(refuse("advertise address or address does not contain a port"));
    };
    let ip = host.trim_matches(['[', ']']).parse::<IpAddr>();
    let is_name =
        !host.is_empty() && !host.contains(|c: char| c.is_whitespace() || "/:@".contains(c));
    if ip.map_or(!is_name, |ip| ip.is_unspecified()) {
        return Err(refuse(
            "advertise address must be specified as a valid IP or host name; set --advertise-addr",
        ));
    }
    Ok(())
}

/// A bare `host:port` is taken too, as it is by every other command.
fn endpoints(server: &str, urls: &str, tls: bool) -> Result<Vec<String>> {
    let urls = split_list(urls);
    if urls.is_empty() {
        return Err(refuse(format_args!("empty {server} address")));
    }
    for url in &urls {
        let why = match url.split_once("://") {
            Some(("http", _)) if tls => "scheme should be https",
            Some(("https", _)) if !tls => "scheme is https, please provide certificate",
            Some(("http" | "https", host)) if !host.is_empty() => continue,
            None if url.contains(':') => continue,
            _ => "should be a valid http or https URL",
        };
        return Err(refuse(format_args!("invalid server option: {server} endpoint {why}")));
    }
    Ok(urls)
}

#[cfg(test)]
mod tests {
    use spanfeed_dockit::{assert_lists, keys_of};

    #[test]
    fn the_manual_lists_every_key() {
        assert_lists(&["The server's file"], keys_of::<super::ServerFile>());
    }
}
