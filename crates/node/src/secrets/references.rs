//! Finds each `{secret:NAME}` in a feed's settings, and the hosts that it would be sent to.

use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use reqwest::Url;
use serde_json::{Map, Value};
use spanfeed_cluster::Definition;
use spanfeed_core::{Error, Result, Uri};
use spanfeed_sink::{Connectors, Credential};

use super::folder::is_name;

const OPENING: &str = "{secret:";
/// Stands for the password before a URI's hosts.
const PASSWORD: &str = "password";
/// Those of any URI, and of storages. Each sink lists its own.
const COMMON_CREDENTIALS: [Credential; 8] = [
    Credential::Text(PASSWORD),
    Credential::Text("access-key"),
    Credential::Text("secret-access-key"),
    Credential::Text("session-token"),
    Credential::Text("account-key"),
    Credential::Text("sas-token"),
    Credential::Text("encryption-key"),
    Credential::File("credentials-file"),
];
/// The tables of a feed's file that say how to reach anything.
const TABLES: [&str; 2] = ["sink", "consistent"];

pub(super) struct Reference<'a> {
    pub name: &'a str,
    pub form: Form,
    /// Each as `scheme://host`. There is at least one.
    pub hosts: &'a [String],
}

/// What a setting wants of a secret.
pub(super) enum Form {
    Text,
    Path,
}

pub(super) trait Resolver {
    fn resolve(&self, reference: Reference) -> Result<String>;

    /// Sees each value that names no secret, and so may be a path.
    fn check_plain(&self, setting: &str, value: &str) -> Result<()>;
}

/// Where the secrets of some settings go.
#[derive(Clone, Copy)]
struct Scope<'a> {
    resolver: &'a dyn Resolver,
    /// The settings that may name a secret.
    credentials: &'a [Credential],
    hosts: &'a [String],
    /// The settings are a storage's, which holds no further URI.
    is_nested: bool,
}

/// A URI's parts. That of a `redo://` sink is its storage's.
struct Parts {
    /// `redo://`, or empty.
    prefix: String,
    uri: Uri,
    parameters: Vec<(String, String)>,
}

pub(super) fn replace(
    definition: &mut Definition,
    connectors: &Connectors,
    resolver: &dyn Resolver,
) -> Result<()> {
    let of_sinks = connectors.iter().flat_map(|connector| connector.credentials());
    let credentials = Vec::from_iter(COMMON_CREDENTIALS.iter().chain(of_sinks).copied());
    let sink = Parts::of(&definition.sink_uri)?;
    let mut hosts = sink.hosts(&credentials);
    // Each sink has a table of its own in `[sink]`.
    if let Some(table) = definition.config.get("sink") {
        add_token_hosts(table, &credentials, &mut hosts);
    }
    let scope = Scope { resolver, credentials: &credentials, hosts: &hosts, is_nested: false };
    if let Some(text) = scope.replace_in_uri(&sink)? {
        definition.sink_uri = text;
    }
    for name in TABLES {
        if let Some(table) = definition.config.get_mut(name) {
            scope.replace_in_file(name, table)?;
        }
    }
    Ok(())
}

/// `None` from any of these means that there is nothing to replace.
impl Scope<'_> {
    fn replace_in_file(self, setting: &str, value: &mut Value) -> Result<()> {
        match value {
            Value::Object(table) => {
                table.iter_mut().try_for_each(|(name, value)| self.replace_in_file(name, value))
            }
            Value::Array(items) => {
                items.iter_mut().try_for_each(|item| self.replace_in_file(setting, item))
            }
            Value::String(text) => {
                if let Some(replaced) = self.replace_in_setting(setting, text)? {
                    *text = replaced;
                }
                Ok(())
            }
            _ => Ok(()),
        }
    }

    fn replace_in_setting(self, setting: &str, value: &str) -> Result<Option<String>> {
        // Storage URIs take `_` for `-`.
        let setting = &*setting.replace('_', "-");
        let form = match credential_named(self.credentials, setting) {
            Some(Credential::StorageUri(_)) if !self.is_nested => {
                return self.replace_in_storage(value);
            }
            Some(Credential::Url(_) | Credential::TokenUrl(_)) => {
                return self.replace_in_web_url(setting, value);
            }
            _ if !value.contains(OPENING) => {
                self.resolver.check_plain(setting, value)?;
                self.resolver.check_plain(setting, value.trim())?;
                return Ok(None);
            }
            Some(Credential::Text(_)) => Form::Text,
            Some(Credential::File(_)) => Form::Path,
            Some(Credential::StorageUri(_)) | None => return Err(misplaced(setting)),
        };
        let name = name_in(value)?;
        self.resolver.resolve(Reference { name, form, hosts: self.hosts }).map(Some)
    }

    fn replace_in_storage(self, text: &str) -> Result<Option<String>> {
        // Whoever opens the storage refuses what is no URI.
        let Ok(uri) = Parts::of(text) else { return Ok(None) };
        Scope { hosts: &uri.hosts(self.credentials), is_nested: true, ..self }.replace_in_uri(&uri)
    }

    fn replace_in_web_url(self, setting: &str, text: &str) -> Result<Option<String>> {
        let Ok(mut url) = Url::parse(text.trim()) else { return Ok(None) };
        let password = decode(url.password().unwrap_or_default());
        if url.set_password(None).is_err() || decode(url.as_str()).contains(OPENING) {
            return if text.contains(OPENING) { Err(misplaced(setting)) } else { Ok(None) };
        }
        let scope = Scope { hosts: &[url.origin().ascii_serialization()], ..self };
        let Some(password) = scope.replace_in_password(&password)? else { return Ok(None) };
        url.set_password(Some(&encode(&password))).map_err(|()| misplaced(setting))?;
        Ok(Some(url.into()))
    }

    fn replace_in_password(self, password: &str) -> Result<Option<String>> {
        if !password.contains(OPENING) {
            return Ok(None);
        }
        self.replace_in_setting(PASSWORD, password)
    }

    /// The URI is put together again from what the parser has read, and the hosts were read by the
    /// same parser. So no spelling can show one host here and another to the sink.
    fn replace_in_uri(self, Parts { prefix, uri, parameters }: &Parts) -> Result<Option<String>> {
        let place = format!("{}/{}", uri.hosts().join(","), uri.path());
        let (user, password) = uri.login();
        if place.contains(OPENING) || user.contains(OPENING) {
            return Err(misplaced("a URI's user, host or path"));
        }
        if uri.hosts().is_empty() {
            self.resolver.check_plain("the URI's path", &place)?;
        }

        let revealed = self.replace_in_password(&password)?;
        let mut is_changed = revealed.is_some();
        let password = revealed.unwrap_or(password);
        let mut query = form_urlencoded::Serializer::new(String::new());
        for (name, value) in parameters {
            let revealed = self.replace_in_setting(name, value)?;
            is_changed |= revealed.is_some();
            query.append_pair(name, revealed.as_ref().unwrap_or(value));
        }
        let login = if user.is_empty() && password.is_empty() {
            String::new()
        } else {
            format!("{}:{}@", encode(&user), encode(&password))
        };
        let scheme = uri.scheme();
        Ok(is_changed.then(|| format!("{prefix}{scheme}://{login}{place}?{}", query.finish())))
    }
}

impl Parts {
    fn of(text: &str) -> Result<Self> {
        let outer: Uri = text.parse()?;
        // Nobody has asked for any parameter yet, so all are unknown.
        let names = outer.unknown().into_iter();
        let parameters = names.filter_map(|name| Some((name.into(), outer.get(name)?.into())));
        let parameters = parameters.collect();
        Ok(match outer.inner() {
            Some(uri) => Self { prefix: format!("{}://", outer.scheme()), uri, parameters },
            None => Self { prefix: String::new(), uri: outer, parameters },
        })
    }

    /// All that gets the URI's secrets, or a token that was given for one of them.
    fn hosts(&self, credentials: &[Credential]) -> Vec<String> {
        let scheme = self.uri.scheme();
        let mut hosts =
            Vec::from_iter(self.uri.hosts().iter().map(|host| format!("{scheme}://{host}")));
        if hosts.is_empty() {
            hosts.push(format!("{scheme}://"));
        }
        for (name, value) in &self.parameters {
            let name = name.replace('_', "-");
            if name == "account-name" {
                hosts.push(format!("https://{value}.blob.core.windows.net"));
            } else if token_url_names(credentials).any(|it| it == name)
                || name.ends_with("endpoint")
            {
                hosts.extend(origin(value));
            }
        }
        hosts
    }
}

fn credential_named(credentials: &[Credential], setting: &str) -> Option<Credential> {
    credentials.iter().copied().find(|credential| match credential {
        Credential::Text(name)
        | Credential::File(name)
        | Credential::StorageUri(name)
        | Credential::Url(name)
        | Credential::TokenUrl(name) => *name == setting,
    })
}

fn token_url_names(credentials: &[Credential]) -> impl Iterator<Item = &'static str> {
    credentials.iter().filter_map(|credential| match credential {
        Credential::TokenUrl(name) => Some(*name),
        _ => None,
    })
}

/// Adds the token servers that `table` names, at any depth.
fn add_token_hosts(table: &Value, credentials: &[Credential], hosts: &mut Vec<String>) {
    let urls = token_url_names(credentials).filter_map(|name| table[name].as_str());
    hosts.extend(urls.filter_map(origin));
    for inner in table.as_object().into_iter().flat_map(Map::values) {
        add_token_hosts(inner, credentials, hosts);
    }
}

fn origin(url: &str) -> Option<String> {
    Some(Url::parse(url.trim()).ok()?.origin().ascii_serialization())
}

/// The error does not repeat `value`, which may be a password after all.
fn name_in(value: &str) -> Result<&str> {
    let name = value.strip_prefix(OPENING).and_then(|rest| rest.strip_suffix('}'));
    name.filter(|name| is_name(name)).ok_or_else(|| {
        Error::invalid(
            "{secret:NAME} must be a setting's whole value, and NAME must be 1 to 128 letters, \
             digits and ._- that neither begin with a dot nor end in .hosts",
        )
    })
}

fn misplaced(setting: &str) -> Error {
    Error::invalid(format!(
        "{setting:.100} cannot name a secret: only a password, a key, a token or a file of \
         credentials can"
    ))
}

fn encode(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}

fn decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use spanfeed_core::Ts;

    use super::*;

    /// Refuses every secret, and says where it would have gone.
    struct Tracer;

    impl Resolver for Tracer {
        fn resolve(&self, Reference { name, hosts, .. }: Reference) -> Result<String> {
            Err(Error::invalid(format!("{name} to {}", hosts.join(" "))))
        }

        fn check_plain(&self, _: &str, _: &str) -> Result<()> {
            Ok(())
        }
    }

    fn trace(sink_uri: &str, config: Value) -> String {
        let mut definition = Definition {
            sink_uri: sink_uri.into(),
            created: String::new(),
            creator_version: String::new(),
            mode: Default::default(),
            keyspace: None,
            format: String::new(),
            start_key: String::new(),
            end_key: String::new(),
            start_ts: Ts::ZERO,
            target_ts: None,
            delivery: spanfeed_sink::Delivery::Ordered,
            rate: None,
            spreads: true,
            sort_engine: String::new(),
            opts: Default::default(),
            config: config.as_object().unwrap().clone(),
        };
        replace(&mut definition, &spanfeed_feed::connectors(), &Tracer).unwrap_err().to_string()
    }

    #[test]
    fn a_secret_is_resolved_for_every_host_that_would_get_it() {
        assert_eq!(trace("mysql://me:{secret:s}@a:1", json!({})), "s to mysql://a:1");
        let oauth = json!({"sink": {"kafka-config": {"sasl-oauth-token-url": "https://b/token"}}});
        let uri = "kafka://a:1/t?sasl-oauth-client-secret={secret:s}";
        assert_eq!(trace(uri, oauth), "s to kafka://a:1 https://b");
        let oauth2 = json!({"oauth2-issuer-url": "https://b", "oauth2-private-key": "{secret:s}"});
        let file = json!({"sink": {"pulsar-config": {"oauth2": oauth2}}});
        assert_eq!(trace("pulsar+ssl://a:1/t", file), "s to pulsar+ssl://a:1 https://b");
        let log = json!({"consistent": {"storage": "s3://b?secret_access_key={secret:s}"}});
        assert_eq!(trace("tikv://a:1", log), "s to s3://b");
    }

    #[test]
    fn a_setting_that_no_sink_lists_cannot_name_a_secret() {
        let refusal = trace("tikv://a:1?keyspace={secret:s}", json!({}));
        assert!(refusal.starts_with("keyspace cannot name a secret"), "{refusal}");
    }
}
