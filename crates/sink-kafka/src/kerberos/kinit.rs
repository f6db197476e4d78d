//! Gets a ticket from the KDC, by a keytab or by a password.

use std::fs::File;
use std::io;
use std::process::Stdio;
use std::time::Duration;

use spanfeed_core::{Error, Result};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use super::realms;
use crate::config::{KafkaConfig, given, word};

const TIMEOUT: Duration = Duration::from_secs(30);
/// `kinit`'s words for a KDC that is away.
const AWAY: [&str; 2] = ["Cannot contact any KDC", "Cannot resolve network address"];

#[derive(PartialEq, Eq)]
pub struct Credentials {
    pub principal: String,
    proof: Proof,
    /// In place of the machine's `krb5.conf`.
    pub config_path: Option<String>,
}

#[derive(PartialEq, Eq)]
enum Proof {
    Keytab(String),
    Password(String),
}

impl Credentials {
    pub fn read(settings: &KafkaConfig) -> Result<Self> {
        let user = given(&settings.gssapi_user);
        let user = user.ok_or_else(|| Error::invalid("gssapi needs sasl-gssapi-user"))?;
        let principal = match given(&settings.gssapi_realm) {
            Some(realm) if !user.contains('@') => format!("{user}@{realm}"),
            _ => user.to_owned(),
        };
        let config_path = given(&settings.gssapi_config_path).map(str::to_owned);
        if config_path.as_ref().is_some_and(|path| path.contains(':')) {
            return Err(Error::invalid("sasl-gssapi-kerberos-config-path must have no colon"));
        }
        Ok(Self { principal, proof: Proof::read(settings)?, config_path })
    }

    /// Each with its parameter's name.
    pub fn files(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let keytab = match &self.proof {
            Proof::Keytab(path) => Some(("sasl-gssapi-keytab-path", &**path)),
            Proof::Password(_) => None,
        };
        let config =
            self.config_path.as_deref().map(|path| ("sasl-gssapi-kerberos-config-path", path));
        keytab.into_iter().chain(config)
    }

    /// A cache that holds the ticket. It has no name any more.
    pub async fn get_ticket(&self) -> Result<File> {
        let failed = |why: &str| format!("Kerberos gave {} no ticket: {why:.300}", self.principal);
        let local = |error: io::Error| Error::invalid(failed(&error.to_string()));
        // The cache is readable by its owner alone.
        let folder = tempfile::tempdir().map_err(local)?;
        let cache = folder.path().join("tickets");
        let outcome = tokio::time::timeout(TIMEOUT, self.run_kinit(&cache)).await;
        let outcome = outcome.map_err(|_| Error::unavailable(failed("the KDC did not answer")))?;
        let output = outcome.map_err(|error| {
            Error::invalid(failed(&format!("cannot run kinit (Debian: krb5-user): {error}")))
        })?;
        if output.status.success() {
            return File::open(cache).map_err(local);
        }
        let complaint = String::from_utf8_lossy(&output.stderr);
        let why = failed(complaint.lines().next_back().unwrap_or("kinit failed"));
        let is_away = AWAY.iter().any(|words| complaint.contains(words));
        Err(if is_away { Error::unavailable(why) } else { Error::invalid(why) })
    }

    async fn run_kinit(&self, cache: &std::path::Path) -> io::Result<std::process::Output> {
        let mut command = Command::new("kinit");
        command.env("LC_ALL", "C").arg("-c").arg(format!("FILE:{}", cache.display()));
        if let Some(files) = self.config_path.as_deref().map(AsRef::as_ref).or(realms::original()) {
            command.env(realms::VARIABLE, files);
        }
        if let Proof::Keytab(path) = &self.proof {
            command.args(["-k", "-t", &format!("FILE:{path}")]);
        }
        command.args(["--", &self.principal]);
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped());
        let mut kinit = command.kill_on_drop(true).spawn()?;
        // Other users could read it from a command line.
        if let Proof::Password(password) = &self.proof
            && let Some(mut input) = kinit.stdin.take()
        {
            // If kinit has ended without asking, it tells why.
            let _ = input.write_all(format!("{password}\n").as_bytes()).await;
        }
        kinit.wait_with_output().await
    }
}

impl Proof {
    fn read(settings: &KafkaConfig) -> Result<Self> {
        let keytab = given(&settings.gssapi_keytab_path);
        let password = settings.gssapi_password.as_ref().map(|secret| &*secret.0);
        let password = password.filter(|password| !password.is_empty());
        match (word(&settings.gssapi_auth_type).as_deref(), keytab, password) {
            (Some("keytab"), Some(path), _) | (None, Some(path), None) => {
                Ok(Self::Keytab(path.into()))
            }
            (Some("user"), _, Some(password)) | (None, None, Some(password)) => {
                // The next line would be taken for a new password.
                if password.contains(['\n', '\0']) {
                    return Err(Error::invalid("sasl-gssapi-password must be one line"));
                }
                Ok(Self::Password(password.into()))
            }
            _ => Err(Error::invalid(
                "gssapi needs sasl-gssapi-auth-type=keytab with sasl-gssapi-keytab-path, or \
                 sasl-gssapi-auth-type=user with sasl-gssapi-password",
            )),
        }
    }
}
