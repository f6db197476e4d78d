//! Where a URI's login and its parameters begin and end.
//!
//! A general URL parser cannot say. It refuses a list of hosts, and it cuts a password at a `/`, `?`
//! or `#` that was not escaped, after which the password's start would show as a host.

/// The only parameters of a SQL target in which an `@` can be meant.
const SQL_FILE_PARAMETERS: [&str; 3] = ["ssl-ca", "ssl-cert", "ssl-key"];

/// `scheme://[login@]place[?query]`, each as it was written.
pub(super) struct Parts<'a> {
    pub scheme: &'a str,
    pub login: Option<&'a str>,
    /// The hosts and the path.
    pub place: &'a str,
    pub query: Option<&'a str>,
}

impl<'a> Parts<'a> {
    /// `None` if `text` does not start with a scheme.
    pub fn of(text: &'a str) -> Option<Self> {
        let (scheme, rest) = split_scheme(text.trim())?;
        let (before, query) = split_query(rest);
        if let Some((login, place)) = before.rsplit_once('@')
            && has_login(scheme, before)
        {
            return Some(Self { scheme, login: Some(login), place, query });
        }
        Some(match rest.split_once('?') {
            Some((place, query)) => Self { scheme, login: None, place, query: Some(query) },
            None => Self { scheme, login: None, place: rest, query: None },
        })
    }

    /// Whether the `?` could as well be part of a password, which then ends at an `@` in the query.
    pub fn is_ambiguous(&self) -> bool {
        let pairs = self.query.unwrap_or_default().split('&');
        let names: Vec<_> = pairs.filter(|pair| pair.contains('@')).map(name_of).collect();
        if names.is_empty() {
            return false;
        }
        let place = split_scheme(self.place).map_or(self.place, |(_, inner)| inner);
        let hosts = place.split('/').next().unwrap_or_default();
        if !hosts.split(',').all(has_numeric_port_or_none) {
            return true;
        }
        is_sql(self.scheme) && names.iter().any(|name| !SQL_FILE_PARAMETERS.contains(&&**name))
    }
}

fn split_scheme(text: &str) -> Option<(&str, &str)> {
    let plain = |c: char| c.is_ascii_alphanumeric() || "+-.".contains(c);
    text.split_once("://").filter(|(scheme, _)| !scheme.is_empty() && scheme.chars().all(plain))
}

/// A question mark that an `@` follows before any `=` is part of a password.
fn split_query(text: &str) -> (&str, Option<&str>) {
    let Some(mark) = text.find('?') else { return (text, None) };
    let name = text[mark..].split('=').next().unwrap_or_default();
    let from = mark + name.rfind('@').unwrap_or(0);
    match text[from..].find('?') {
        Some(at) => (&text[..from + at], Some(&text[from + at + 1..])),
        None => (text, None),
    }
}

/// Whether the last `@` of `text` ends a login. A password may hold a slash, and a folder an `@`.
fn has_login(scheme: &str, text: &str) -> bool {
    if let Some((inner_scheme, inner)) = split_scheme(text)
        && wraps_uri(scheme)
    {
        return is_storage_login(inner) || !is_storage(inner_scheme);
    }
    if is_storage(scheme) { is_storage_login(text) } else { !text.starts_with('/') }
}

/// Whether a whole URI may follow `scheme`.
pub(super) fn wraps_uri(scheme: &str) -> bool {
    scheme.eq_ignore_ascii_case("redo")
}

/// A bucket's name holds neither character.
fn is_storage_login(text: &str) -> bool {
    text.split('/').next().is_some_and(|bucket| bucket.contains([':', '@']))
}

fn is_storage(scheme: &str) -> bool {
    let schemes = ["s3", "gcs", "gs", "azure", "azblob", "file", "local", "nfs"];
    schemes.contains(&&*scheme.to_ascii_lowercase())
}

fn is_sql(scheme: &str) -> bool {
    matches!(scheme.to_ascii_lowercase().trim_end_matches("+ssl"), "mysql" | "tidb")
}

fn name_of(pair: &str) -> String {
    pair.split('=').next().unwrap_or_default().trim().to_ascii_lowercase()
}

fn has_numeric_port_or_none(address: &str) -> bool {
    match address.trim().rsplit_once(':') {
        Some((_, port)) => port.ends_with(']') || port.parse::<u16>().is_ok(),
        None => true,
    }
}
