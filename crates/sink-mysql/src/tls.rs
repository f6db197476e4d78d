//! TLS to the target.

use std::path::PathBuf;

use mysql_async::{ClientIdentity, SslOpts};
use spanfeed_core::{Error, Result, Uri};
use spanfeed_storage::{read_pem, system_roots};

/// The client library passes over a wrong name only if the error's text holds this word. rustls no
/// longer words it so, but it does repeat the name that was expected.
const ANY_NAME: &str = "NotValidForName.invalid";

/// The files may be on another machine, so nothing reads them before a connection is made.
#[derive(Clone)]
pub(crate) struct Tls {
    pub mode: Mode,
    ca: Option<PathBuf>,
    identity: Option<(PathBuf, PathBuf)>,
}

/// MySQL's `ssl-mode`, from the weakest to the strongest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Mode {
    Disabled,
    /// It checks no certificate, since a MySQL server makes and signs its own unless given one.
    Preferred,
    Required,
    VerifyCa,
    VerifyIdentity,
}

impl Tls {
    pub fn of(uri: &Uri) -> Result<Self> {
        let [ca, cert, key] =
            ["ssl-ca", "ssl-cert", "ssl-key"].map(|name| uri.get(name).map(PathBuf::from));
        if cert.is_some() != key.is_some() {
            return Err(uri.error("ssl-cert and ssl-key must be given together"));
        }
        let implies_tls = ca.is_some() || cert.is_some() || uri.scheme().ends_with("+ssl");
        let mode = match Mode::asked(uri)? {
            Some(Mode::Disabled) if implies_tls => {
                return Err(uri.error("TLS cannot be off with +ssl, ssl-ca or ssl-cert"));
            }
            Some(mode) if ca.is_some() => mode.max(Mode::VerifyCa),
            Some(mode) if implies_tls => mode.max(Mode::Required),
            Some(mode) => mode,
            None if implies_tls => Mode::VerifyIdentity,
            None => Mode::Preferred,
        };
        Ok(Self { mode, ca, identity: cert.zip(key) })
    }

    pub fn options(&self) -> Result<Option<SslOpts>> {
        spanfeed_storage::choose_tls_provider();
        let mut options = match self.mode {
            Mode::Disabled => return Ok(None),
            Mode::Preferred | Mode::Required => {
                SslOpts::default().with_danger_accept_invalid_certs(true)
            }
            Mode::VerifyCa => self
                .verifying()?
                .with_danger_skip_domain_validation(true)
                .with_danger_tls_hostname_override(Some(ANY_NAME)),
            Mode::VerifyIdentity => self.verifying()?,
        };
        if let Some((cert, key)) = &self.identity {
            let identity = ClientIdentity::new(read_pem(cert)?.into(), read_pem(key)?.into());
            options = options.with_client_identity(Some(identity));
        }
        Ok(Some(options))
    }

    fn verifying(&self) -> Result<SslOpts> {
        let roots: Vec<_> = match &self.ca {
            Some(ca) => vec![read_pem(ca)?.into()],
            None => system_roots().iter().map(|root| root.as_ref().into()).collect(),
        };
        if roots.is_empty() {
            return Err(Error::invalid(
                "this machine has no root certificates to check MySQL's against; install \
                 ca-certificates, or give ssl-ca",
            ));
        }
        Ok(SslOpts::default().with_disable_built_in_roots(true).with_root_certs(roots))
    }
}

impl Mode {
    fn asked(uri: &Uri) -> Result<Option<Self>> {
        let expected = "true, false, skip-verify or preferred";
        let mut modes = Vec::from_iter(uri.read("tls", expected, Self::from_go_driver)?);
        for name in ["ssl-mode", "ssl_mode", "sslmode"] {
            let expected = "disabled, preferred, required, verify-ca or verify-identity";
            modes.extend(uri.read(name, expected, Self::from_ssl_mode)?);
        }
        modes.dedup();
        if modes.len() > 1 {
            return Err(uri.error("tls and ssl-mode disagree; give only one"));
        }
        Ok(modes.pop())
    }

    fn from_go_driver(text: &str) -> Option<Self> {
        match &*text.to_ascii_lowercase() {
            "false" | "0" => Some(Self::Disabled),
            "preferred" => Some(Self::Preferred),
            "skip-verify" => Some(Self::Required),
            "true" | "1" => Some(Self::VerifyIdentity),
            _ => None,
        }
    }

    /// In MySQL's words, or those of MariaDB's connectors.
    fn from_ssl_mode(text: &str) -> Option<Self> {
        match &*text.to_ascii_lowercase().replace('_', "-") {
            "disabled" | "disable" => Some(Self::Disabled),
            "preferred" | "prefer" => Some(Self::Preferred),
            "required" | "require" | "trust" => Some(Self::Required),
            "verify-ca" => Some(Self::VerifyCa),
            "verify-identity" | "verify-full" => Some(Self::VerifyIdentity),
            _ => None,
        }
    }
}
