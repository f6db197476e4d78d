//! The parameters of a `tikv://` URI.

use std::path::Path;
use std::time::Duration;

use spanfeed_core::{Mode, Result, Uri};
use spanfeed_tikv::WriteOptions;

const CONCURRENCY_DEFAULT: u64 = 4;
const WRITE_TIMEOUT_DEFAULT: Duration = Duration::from_secs(5);

pub(crate) struct Settings<'a> {
    /// Of PD.
    pub addresses: &'a [String],
    pub keyspace: Option<&'a str>,
    pub ca: Option<&'a Path>,
    pub cert: Option<&'a Path>,
    pub key: Option<&'a Path>,
    pub write_options: WriteOptions,
    pub concurrency: usize,
    pub atomic: bool,
    pub two_way: bool,
}

impl<'a> Settings<'a> {
    pub fn read(uri: &'a Uri, mode: Mode) -> Result<Self> {
        let concurrency = uri.number("concurrency", 1..=4096)?.unwrap_or(CONCURRENCY_DEFAULT);
        let write_options = WriteOptions {
            for_cas: uri.flag("for-cas")?.unwrap_or(false),
            execution_limit: uri.duration("write-timeout")?.unwrap_or(WRITE_TIMEOUT_DEFAULT),
        };
        let atomic = is_atomic(uri, mode)?;
        let two_way = uri.flag("two-way")?.unwrap_or(false);
        if two_way && mode == Mode::Raw {
            return Err(uri.error(
                "two-way needs --mode txn: a raw write carries no mark, so it would echo for ever",
            ));
        }
        let path = |name| uri.get(name).map(Path::new);
        Ok(Self {
            addresses: uri.addresses()?,
            keyspace: uri.get("keyspace"),
            ca: path("ca-path"),
            cert: path("cert-path"),
            key: path("key-path"),
            write_options,
            concurrency: concurrency as usize,
            atomic,
            two_way,
        })
    }
}

/// Whether a feed to `uri` keeps whole transactions.
pub(crate) fn is_atomic(uri: &Uri, mode: Mode) -> Result<bool> {
    let asked = uri.get("transaction-atomicity").map(str::to_ascii_lowercase);
    match (asked.as_deref(), mode) {
        (Some("none"), _) | (None, Mode::Raw) => Ok(false),
        (Some("all") | None, Mode::Txn | Mode::Table) => Ok(true),
        (Some("all"), Mode::Raw) => Err(uri.error("transaction-atomicity=all needs --mode txn")),
        (Some(_), _) => Err(uri.error("transaction-atomicity must be all or none")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_transactional_keys_can_be_atomic_or_two_way() {
        let read = |query: &str, mode| {
            let uri = format!("tikv://pd:1?{query}").parse().unwrap();
            Settings::read(&uri, mode).map(|it| (it.atomic, it.two_way)).ok()
        };
        assert_eq!(read("", Mode::Raw), Some((false, false)));
        assert_eq!(read("", Mode::Txn), Some((true, false)));
        assert_eq!(read("transaction-atomicity=None&two-way=true", Mode::Txn), Some((false, true)));
        assert_eq!(read("transaction-atomicity=all", Mode::Raw), None);
        assert_eq!(read("two-way=true", Mode::Raw), None);
    }
}
