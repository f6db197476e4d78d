//! The server's flags and its TOML file. A flag beats the file, which beats the default.

use std::fmt::Display;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Deserialize;
use spanfeed_api::{Admission, Credentials};
use spanfeed_core::{Error, Result};

use super::tikv_cdc_settings::{self, DebugTable, Interval, KvClient, Sorter};
use crate::args::{self, LimitArgs, PdArgs};
use crate::config;
use crate::logging::{Format, Level, Rotation};
use crate::secrets::Secrets;

const LEASE_SECONDS: i64 = 10;
/// PD's etcd grants no shorter lease.
const LEASE_SECONDS_MIN: i64 = 5;

#[derive(clap::Args)]
#[command(args_override_self = true, allow_negative_numbers = true)]
pub struct Args {
    /// The source's PD members, as URLs separated by commas
    #[arg(long, value_name = "URLS", default_value = "http://127.0.0.1:2379")]
    pd: String,
    /// Keep the metadata in this etcd [default: the one inside PD]
    #[arg(long, value_name = "URLS")]
    etcd: Option<String>,
    /// The server's TOML file; flags win over it
    #[arg(long, value_name = "FILE")]
    config: Option<String>,
    /// Serve the API and the metrics here [default: 127.0.0.1:8600]
    #[arg(long, value_name = "HOST:PORT")]
    addr: Option<String>,
    /// Where other nodes and the CLI reach this node [default: --addr]
    #[arg(long, value_name = "HOST:PORT")]
    advertise_addr: Option<String>,
    /// Holds spill files; nodes can share it [default: /tmp/cdc_data]
    #[arg(long, value_name = "DIRECTORY")]
    data_dir: Option<String>,
    /// For how long the source keeps changes for a feed that stands still [default: 86400]
    #[arg(long, value_name = "SECONDS")]
    gc_ttl: Option<i64>,
    /// Log to this file, and rotate it [default: standard output]
    #[arg(long, value_name = "FILE")]
    log_file: Option<String>,
    /// debug, info, warn or error [default: info]
    #[arg(long, value_name = "LEVEL")]
    log_level: Option<String>,
    /// Memory for changes on their way, for all feeds; the process needs up to 64 MiB more [default: 512MiB]
    #[arg(long, value_name = "SIZE")]
    memory: Option<String>,
    /// Disk for sorting, for all feeds [default: half the free space]
    #[arg(long, value_name = "SIZE")]
    disk: Option<String>,
    /// The zone of feeds of tables that name none [default: the machine's]
    #[arg(long, value_name = "ZONE")]
    tz: Option<String>,
    /// Holds the secrets that feeds name as {secret:NAME}
    #[arg(long, value_name = "DIRECTORY", help_heading = "Access")]
    secrets_dir: Option<String>,
    /// CA certificate in PEM; turns TLS on for the API, PD, etcd and TiKV
    #[arg(long, value_name = "FILE", help_heading = "Access")]
    ca: Option<String>,
    /// This node's certificate in PEM
    #[arg(long, value_name = "FILE", help_heading = "Access")]
    cert: Option<String>,
    /// This node's key in PEM
    #[arg(long, value_name = "FILE", help_heading = "Access")]
    key: Option<String>,
    /// Admit only clients whose certificate has one of these common names, or this node's
    #[arg(long, value_name = "NAMES", help_heading = "Access")]
    cert_allowed_cn: Option<String>,
    /// Admit only requests that carry the bearer token in this file
    #[arg(long, value_name = "FILE", help_heading = "Access")]
    token_file: Option<String>,
    /// Serve an address that is not loopback to anyone, with neither a token nor allowed names
    #[arg(long, help_heading = "Access")]
    allow_unauthenticated: bool,
    #[command(flatten)]
    tikv_cdc: tikv_cdc_settings::Args,
}

/// All that a node is told, checked.
pub struct Settings {
    pub pd: PdArgs,
    /// Empty for the one inside PD.
    pub etcd: Vec<String>,
    pub addr: String,
    pub advertise_addr: String,
    pub data_dir: Option<PathBuf>,
    pub gc_ttl: Duration,
    pub lease: Duration,
    pub limits: LimitArgs,
    pub scheduler: Scheduler,
    pub admission: Admission,
    pub secrets: Secrets,
    pub zone: String,
    pub log_level: Level,
    /// The file's. Its flag is that of every command.
    pub log_format: Option<Format>,
    pub log_file: Option<(PathBuf, Rotation)>,
    /// For the log, once there is one.
    pub warnings: Vec<String>,
}

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Scheduler {
    pub split_regions: u32,
    pub hot_load: u64,
}

/// As in TiKV-CDC, an empty string is a setting that is not given.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
struct File {
    addr: Option<String>,
    advertise_addr: String,
    data_dir: String,
    gc_ttl: Option<i64>,
    capture_session_ttl: Option<i64>,
    log_file: String,
    log_level: String,
    log_format: Option<Format>,
    log: Log,
    security: Security,
    etcd: String,
    memory: Option<Size>,
    disk: Option<Size>,
    scheduler: Scheduler,
    tz: String,
    #[serde(rename = "owner-flush-interval")]
    _owner_flush_interval: Option<Interval>,
    #[serde(rename = "processor-flush-interval")]
    _processor_flush_interval: Option<Interval>,
    per_changefeed_memory_quota: u64,
    sorter: Sorter,
    kv_client: KvClient,
    debug: DebugTable,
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
struct Security {
    ca_path: String,
    cert_path: String,
    key_path: String,
    cert_allowed_cn: Vec<String>,
    token_file: String,
    secrets_dir: String,
    allow_unauthenticated: bool,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a number of bytes, or a size such as \"512MiB\"")]
enum Size {
    Bytes(u64),
    Text(String),
}

impl Default for Scheduler {
    fn default() -> Self {
        Self { split_regions: 8, hot_load: 1000 }
    }
}

impl Args {
    pub fn settle(self) -> Result<Settings> {
        let file: File = match self.config.as_deref() {
            None | Some("") => File::default(),
            Some(path) => config::read_for("server", Path::new(path))?,
        };
        let addr = self.addr.or(file.addr).unwrap_or("127.0.0.1:8600".into());
        let advertise_addr =
            given(self.advertise_addr, file.advertise_addr).unwrap_or(addr.clone());
        check_addresses(&addr, &advertise_addr)?;
        let gc_ttl = match self.gc_ttl.or(file.gc_ttl).unwrap_or(86_400) {
            0 => return Err(refuse("empty GC TTL is not allowed")),
            seconds => seconds_of("gc-ttl", seconds)?,
        };
        let quota = file.per_changefeed_memory_quota;
        let zone = zone(self.tz.unwrap_or(file.tz))?;
        let mut warnings = self.tikv_cdc.check(quota, file.sorter, file.kv_client, file.debug)?;
        let mut lease = file.capture_session_ttl.unwrap_or(LEASE_SECONDS);
        if lease < LEASE_SECONDS_MIN {
            warnings.push("capture session ttl too small, set to default value 10s".into());
            lease = LEASE_SECONDS;
        }
        if file.scheduler.split_regions < 2 || file.scheduler.hot_load == 0 {
            return Err(refuse("scheduler.split-regions must be at least 2, and hot-load 1"));
        }

        let path = |flag, key| given(flag, key).map(PathBuf::from);
        let credentials = Credentials {
            ca: path(self.ca, file.security.ca_path),
            cert: path(self.cert, file.security.cert_path),
            key: path(self.key, file.security.key_path),
            token_file: path(self.token_file, file.security.token_file),
        };
        let Credentials { ca, cert, key, .. } = credentials.clone();
        let etcd = given(self.etcd, file.etcd).map(|urls| endpoints("etcd", &urls, ca.is_some()));
        let allowed_names = self.cert_allowed_cn.as_deref().map(list);
        let secrets_dir = path(self.secrets_dir, file.security.secrets_dir);
        let secrets = Secrets::new(secrets_dir, credentials.token_file.clone())?;
        let admission = Admission {
            credentials,
            allowed_names: allowed_names.unwrap_or(file.security.cert_allowed_cn),
            allow_unauthenticated: self.allow_unauthenticated
                || file.security.allow_unauthenticated,
        };
        Ok(Settings {
            pd: PdArgs { pd: endpoints("PD", &self.pd, ca.is_some())?, ca, cert, key },
            etcd: etcd.transpose()?.unwrap_or_default(),
            addr,
            advertise_addr,
            data_dir: path(self.data_dir, file.data_dir),
            gc_ttl,
            lease: seconds_of("capture-session-ttl", lease)?,
            limits: limits(
                self.memory.or(file.memory.map(Size::text)),
                self.disk.or(file.disk.map(Size::text)),
            )?,
            scheduler: file.scheduler,
            admission,
            secrets,
            zone,
            log_level: given(self.log_level, file.log_level)
                .map_or(Ok(Level::Info), |it| it.parse())?,
            log_format: file.log_format,
            log_file: path(self.log_file, file.log_file).map(|path| (path, file.log.rotation())),
            warnings,
        })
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

pub(super) fn refuse(why: impl Display) -> Error {
    Error::invalid(format!("[CDC:ErrInvalidServerOption]{why}"))
}

fn given(flag: Option<String>, key: String) -> Option<String> {
    Some(flag.unwrap_or(key)).filter(|text| !text.is_empty())
}

fn list(text: &str) -> Vec<String> {
    text.split(',').map(str::trim).filter(|item| !item.is_empty()).map(Into::into).collect()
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
    let urls = list(urls);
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

fn limits(memory: Option<String>, disk: Option<String>) -> Result<LimitArgs> {
    let memory = args::parse_memory(memory.as_deref().unwrap_or("512MiB"));
    let disk = disk.as_deref().map(args::parse_size).transpose();
    Ok(LimitArgs {
        memory: memory.map_err(|why| refuse(format_args!("memory: {why}")))?,
        disk: disk.map_err(|why| refuse(format_args!("disk: {why}")))?,
    })
}

#[cfg(test)]
mod tests {
    use crate::manual::{assert_lists, keys_of};

    #[test]
    fn the_manual_lists_every_key() {
        assert_lists(&["The server's file"], keys_of::<super::File>());
    }
}
