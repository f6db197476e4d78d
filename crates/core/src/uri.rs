//! Sink and storage URIs.

mod parts;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use self::parts::{Parts, wraps_uri};
use crate::{Error, Result};

const LENGTH_MAX: usize = 16 * 1024;
/// Stands for a secret.
pub const MASK: &str = "xxxxx";

/// `scheme://host[,host...][/path][?name=value&...]`, which general URL parsers refuse for its
/// list of hosts. As in the peers, an empty value counts as absent.
///
/// `Display` and `Debug` mask secrets, and no error repeats one.
#[derive(Clone)]
pub struct Uri {
    scheme: String,
    /// As written.
    user_info: String,
    hosts: Vec<String>,
    path: String,
    params: BTreeMap<String, String>,
    /// The names that someone has asked for.
    known: Arc<Mutex<BTreeSet<String>>>,
}

impl Uri {
    /// In lower case.
    pub fn scheme(&self) -> &str {
        &self.scheme
    }

    /// The user and the password before the hosts, which only MySQL takes.
    pub fn login(&self) -> (String, String) {
        let (user, password) = self.user_info.split_once(':').unwrap_or((&self.user_info, ""));
        let decode =
            |text| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned();
        (decode(user), decode(password))
    }

    pub fn has_login(&self) -> bool {
        !self.user_info.is_empty()
    }

    /// As written. In a storage URI, the host is a bucket.
    pub fn hosts(&self) -> &[String] {
        &self.hosts
    }

    /// Each host, checked to be `host:port`. There is at least one.
    pub fn addresses(&self) -> Result<&[String]> {
        let valid = |address: &str| {
            address.rsplit_once(':').is_some_and(|(host, port)| {
                !host.is_empty() && port.parse::<u16>().is_ok_and(|port| port > 0)
            })
        };
        if self.hosts.is_empty() || !self.hosts.iter().all(|host| valid(host)) {
            return Err(self.error("each address must be host:port, with a port from 1 to 65535"));
        }
        Ok(&self.hosts)
    }

    /// Without leading and trailing slashes.
    pub fn path(&self) -> &str {
        self.path.trim_matches('/')
    }

    /// The URI that follows this one's scheme, as in `redo://s3://bucket`. It shares the parameters.
    pub fn inner(&self) -> Option<Self> {
        if !wraps_uri(&self.scheme) {
            return None;
        }
        let [host] = &self.hosts[..] else { return None };
        let text = format!("{host}{}", self.path);
        let inner: Self = text.parse().ok()?;
        Some(Self { params: self.params.clone(), known: self.known.clone(), ..inner })
    }

    /// Gives it a parameter that it lacks. An empty value counts as absent here too.
    pub fn set_default(&mut self, name: &str, value: String) {
        if !value.is_empty() {
            self.params.entry(name.to_owned()).or_insert(value);
        }
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.known().insert(name.to_owned());
        self.params.get(name).map(String::as_str)
    }

    /// A whole number within `range`.
    pub fn number(&self, name: &str, range: std::ops::RangeInclusive<u64>) -> Result<Option<u64>> {
        let expected = format!("a whole number from {} to {}", range.start(), range.end());
        self.read(name, &expected, |text| text.parse().ok().filter(|n| range.contains(n)))
    }

    pub fn flag(&self, name: &str) -> Result<Option<bool>> {
        self.read(name, "true or false", |text| match &*text.to_ascii_lowercase() {
            "1" | "t" | "true" => Some(true),
            "0" | "f" | "false" => Some(false),
            _ => None,
        })
    }

    /// A duration from a millisecond to an hour.
    pub fn duration(&self, name: &str) -> Result<Option<Duration>> {
        let range = Duration::from_millis(1)..=Duration::from_secs(3600);
        self.read(name, "a duration from 1ms to 1h, such as 10s", |text| {
            crate::parse_duration(text).ok().filter(|duration| range.contains(duration))
        })
    }

    /// A value that `parse` accepts. `expected` describes those.
    pub fn read<T>(
        &self,
        name: &str,
        expected: &str,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Result<Option<T>> {
        let refuse = || self.error(format_args!("{name} must be {expected}"));
        self.get(name).map(|text| parse(text.trim()).ok_or_else(refuse)).transpose()
    }

    /// Whether a secret may go without TLS to a host that is not [loopback](Self::is_loopback).
    pub fn allows_cleartext_secrets(&self) -> Result<bool> {
        Ok(self.flag("allow-cleartext-secrets")? == Some(true))
    }

    /// Whether what is sent to `host`, which has no port, stays on this machine.
    pub fn is_loopback(host: &str) -> bool {
        match host.trim_matches(['[', ']']).parse::<IpAddr>() {
            Ok(address) => address.to_canonical().is_loopback(),
            Err(_) => host.eq_ignore_ascii_case("localhost"),
        }
    }

    /// The parameters that nobody has asked for.
    pub fn unknown(&self) -> Vec<&str> {
        let known = self.known();
        self.params.keys().filter(|name| !known.contains(*name)).map(String::as_str).collect()
    }

    /// Fails if there is a parameter that nobody has asked for.
    pub fn refuse_unknown(&self) -> Result<()> {
        let Some(name) = self.unknown().into_iter().next() else { return Ok(()) };
        let question = crate::suggest::question(self.nearest(name));
        // The URI is not shown, since the value under a misspelt name may be a secret.
        Err(Error::invalid(format!(
            "invalid {}:// URI: its parameter {:.100} is unknown{question}",
            self.scheme,
            format!("{name:?}")
        )))
    }

    /// The parameter that an unknown one is probably a slip of.
    pub fn nearest(&self, unknown: &str) -> Option<String> {
        crate::suggest::nearest(unknown, self.known().iter().map(String::as_str)).map(str::to_owned)
    }

    /// `text` as it was written, but for its secrets. Text that is no URI comes back as it is.
    pub fn mask(text: &str) -> String {
        let Some(parts) = Parts::of(text) else { return text.to_owned() };
        let mut masked = format!("{}://", parts.scheme);
        if parts.is_ambiguous() {
            return masked + MASK;
        }
        if parts.login.is_some() {
            masked += &format!("{MASK}@");
        }
        masked += parts.place;
        if let Some(query) = parts.query {
            let pairs: Vec<_> = query.split('&').map(mask_parameter).collect();
            masked += &format!("?{}", pairs.join("&"));
        }
        masked
    }

    /// Whether a parameter or a setting of this name holds a secret.
    pub fn names_secret(name: &str) -> bool {
        let name = name.to_ascii_lowercase().replace('_', "-");
        if name == "allow-cleartext-secrets" {
            return false;
        }
        ["pass", "secret", "token", "access-key", "account-key", "encryption-key", "private-key"]
            .iter()
            .any(|word| name.contains(word))
    }

    pub fn error(&self, what: impl fmt::Display) -> Error {
        Error::invalid(format!("invalid URI {self}: {what}"))
    }

    fn known(&self) -> MutexGuard<'_, BTreeSet<String>> {
        self.known.lock().expect("no panic under this lock")
    }
}

impl FromStr for Uri {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if text.len() > LENGTH_MAX {
            return Err(Error::invalid(format!("invalid URI: longer than {LENGTH_MAX} bytes")));
        }
        let parts = Parts::of(text).ok_or_else(|| {
            Error::invalid("invalid URI: it must start with a scheme, as in tikv://")
        })?;
        if parts.is_ambiguous() {
            return Err(Error::invalid(format!(
                "invalid URI {}: it is unclear where the password ends; write a ? in a password as \
                 %3F, and an @ in a parameter as %40",
                Self::mask(text)
            )));
        }
        let (hosts, path) =
            parts.place.split_at(parts.place.find('/').unwrap_or(parts.place.len()));
        let hosts = hosts.split(',').map(str::trim).filter(|host| !host.is_empty());
        let mut uri = Self {
            scheme: parts.scheme.to_ascii_lowercase(),
            user_info: parts.login.unwrap_or_default().to_owned(),
            hosts: hosts.map(str::to_owned).collect(),
            path: path.to_owned(),
            params: BTreeMap::new(),
            known: Arc::default(),
        };
        let pairs = form_urlencoded::parse(parts.query.unwrap_or_default().as_bytes());
        for (name, value) in pairs.filter(|(_, value)| !value.is_empty()) {
            let name = name.trim().to_ascii_lowercase();
            let earlier = uri.params.insert(name.clone(), value.to_string());
            if earlier.is_some_and(|earlier| earlier != value) {
                return Err(uri.error(format_args!("{name} is given twice, with different values")));
            }
        }
        Ok(uri)
    }
}

impl fmt::Display for Uri {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}{}", self.scheme, self.hosts.join(","), self.path)?;
        for (index, (name, value)) in self.params.iter().enumerate() {
            let separator = if index == 0 { '?' } else { '&' };
            write!(f, "{separator}{name}={}", if is_secret(name, value) { MASK } else { value })?;
        }
        Ok(())
    }
}

impl fmt::Debug for Uri {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// `pair` is `name=value`, as it was written.
fn mask_parameter(pair: &str) -> String {
    let decoded = form_urlencoded::parse(pair.as_bytes()).next();
    match (decoded, pair.split_once('=')) {
        (Some((name, value)), Some((spelled, _)))
            if !value.is_empty() && is_secret(&name, &value) =>
        {
            format!("{spelled}={MASK}")
        }
        _ => pair.to_owned(),
    }
}

/// A nested URI can hold secrets of its own.
fn is_secret(name: &str, value: &str) -> bool {
    value.contains(['?', '@']) || Uri::names_secret(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_of_hosts_and_its_parameters_are_read() {
        let uri: Uri = " TiKV://a:1, [::1]:2/x/?Concurrency=8&on=T&empty=&typo=1 ".parse().unwrap();
        assert_eq!((uri.scheme(), uri.path()), ("tikv", "x"));
        assert_eq!(uri.addresses().unwrap(), ["a:1", "[::1]:2"]);
        assert_eq!(uri.number("concurrency", 1..=9), Ok(Some(8)));
        assert_eq!((uri.flag("on"), uri.get("empty")), (Ok(Some(true)), None));
        assert_eq!(uri.unknown(), ["typo"]);
    }

    #[test]
    fn secrets_reach_neither_the_text_nor_an_error() {
        let uri: Uri = "kafka://me:hun/ter2@b:1/t?sasl-password=hunter2&n=x&s=s3://b?key=hunter2"
            .parse()
            .unwrap();
        assert_eq!(
            uri.number("n", 1..=9).unwrap_err().to_string(),
            "invalid URI kafka://b:1/t?n=x&s=xxxxx&sasl-password=xxxxx: \
             n must be a whole number from 1 to 9"
        );
    }

    #[test]
    fn masking_keeps_the_spelling_of_all_else() {
        assert_eq!(
            Uri::mask(
                "Kafka://me:hunter2@b:1/t?SASL-Pass%77ord=hunter2&z=%41&a&s=s3://b%3Fk=hunter2"
            ),
            "Kafka://xxxxx@b:1/t?SASL-Pass%77ord=xxxxx&z=%41&a&s=xxxxx"
        );
        assert_eq!(Uri::mask("no scheme://a@b"), "no scheme://a@b");
    }

    #[test]
    fn an_at_sign_ends_a_login_only_where_there_can_be_one() {
        for (text, expected) in [
            ("s3://backups/team@prod/log", ": backups team@prod/log"),
            ("file:///var/a@b", ":  var/a@b"),
            ("s3://key:sec/ret@bucket/log", "key:sec/ret bucket log"),
            ("mysql://me:p@s/s?w#d@db:1/?timeout=1s", "me:p@s/s?w#d db:1 "),
            ("mysql://me:a%3Fb=c@db:1/?ssl-ca=/home/a@b/ca.pem", "me:a?b=c db:1 "),
            ("kafka://a:1,[::1]:2/t?sasl-user=me@example.com", ": a:1,[::1]:2 t"),
            ("redo://gcs://backups/team@prod", ": backups team@prod"),
        ] {
            let outer: Uri = text.parse().unwrap();
            let uri = outer.inner().unwrap_or(outer);
            let (user, password) = uri.login();
            let found = format!("{user}:{password} {} {}", uri.hosts().join(","), uri.path());
            assert_eq!(found, expected, "{text}");
        }
    }

    #[test]
    fn a_password_that_could_be_parameters_is_refused_and_masked_whole() {
        for text in [
            "mysql://me:hun?ter=2@db:1/",
            "mysql://me:123?hun=ter@db:1/",
            "tidb://me:x@hun/t?e=r&2=@db:1/?timeout=1s",
            "mysql://me:hun?ssl-ca=ter@db/",
            "kafka://me:hun?ter=2@b:1/t",
            "redo://s3://me:hun?ter=2@bucket/log",
        ] {
            let masked = format!("{}://xxxxx", text.split(':').next().unwrap());
            assert_eq!(Uri::mask(text), masked);
            let error = text.parse::<Uri>().unwrap_err().to_string();
            assert!(error.starts_with(&format!("invalid URI {masked}: it is unclear")), "{error}");
        }
    }

    #[test]
    fn a_parameter_may_repeat_only_with_the_same_value() {
        assert_eq!("tikv://a:1?n=1&N=1&n=".parse::<Uri>().unwrap().get("n"), Some("1"));
        assert_eq!(
            "tikv://a:1?token=x&Token=y".parse::<Uri>().unwrap_err().to_string(),
            "invalid URI tikv://a:1?token=xxxxx: token is given twice, with different values"
        );
    }

    #[test]
    fn only_this_machines_own_names_are_loopback() {
        assert!(["127.0.0.2", "[::1]", "LocalHost"].into_iter().all(Uri::is_loopback));
        assert!(!["10.0.0.1", "localhost.example.com", ""].into_iter().any(Uri::is_loopback));
    }

    #[test]
    fn an_address_needs_a_valid_port() {
        for bad in ["tikv://", "tikv://host", "tikv://a:1,b:0", "tikv://a:70000", "tikv://:1"] {
            assert!(bad.parse::<Uri>().unwrap().addresses().is_err(), "{bad}");
        }
        assert!("127.0.0.1:2379".parse::<Uri>().is_err());
    }
}
