//! Kerberos logins. `kinit` gets each principal's ticket, and SASL's GSSAPI module uses it.
//!
//! That module takes the ticket and the realm's settings from the process, where feeds may have
//! different ones. So each of librdkafka's threads is pointed at its own client's ticket, and
//! [`realms`] adds each feed's `krb5.conf` to the process's.

mod gssapi;
mod kinit;
mod realms;
mod unnamed_file;

use std::ffi::CString;
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::Duration;

use spanfeed_core::{Error, Result};

use self::kinit::Credentials;
pub use self::realms::prepare_process;
use self::unnamed_file::UnnamedFile;
use crate::config::KafkaConfig;

/// Active Directory gives no ticket for less than twice this.
const RENEWAL_INTERVAL: Duration = Duration::from_secs(300);
const RENEWAL_RETRY: Duration = Duration::from_secs(30);

static LOGINS: Mutex<Vec<Weak<Login>>> = Mutex::new(Vec::new());

/// One principal's ticket, which is renewed for as long as any client has it.
pub struct Login {
    credentials: Credentials,
    /// It has no name, so that no ticket outlasts the process.
    cache: tokio::sync::OnceCell<UnnamedFile>,
    cache_name: OnceLock<CString>,
}

impl Login {
    /// Reaches nothing. Clients with equal settings share one.
    pub fn shared(settings: &KafkaConfig) -> Result<Arc<Self>> {
        let credentials = Credentials::read(settings)?;
        let mut logins = LOGINS.lock().expect("no panic under this lock");
        logins.retain(|login| login.strong_count() > 0);
        let mut live = logins.iter().filter_map(Weak::upgrade);
        if let Some(equal) = live.find(|login| login.credentials == credentials) {
            return Ok(equal);
        }
        let login =
            Arc::new(Self { credentials, cache: Default::default(), cache_name: OnceLock::new() });
        logins.push(Arc::downgrade(&login));
        Ok(login)
    }

    pub fn principal(&self) -> &str {
        &self.credentials.principal
    }

    /// The files that it reads, each with its parameter's name.
    pub fn files(&self) -> impl Iterator<Item = (&'static str, &str)> {
        self.credentials.files()
    }

    /// Gets the first ticket, unless that has been done.
    pub async fn start(self: &Arc<Self>) -> Result<()> {
        let first = async || {
            gssapi::load()?;
            let cache = UnnamedFile::new(self.credentials.get_ticket().await?);
            self.add_realms().await?;
            let name = CString::new(format!("FILE:{}", cache.path())).expect("it has no zero byte");
            self.cache_name.get_or_init(|| name);
            tokio::spawn(keep_renewing(Arc::downgrade(self)));
            Ok::<_, Error>(cache)
        };
        self.cache.get_or_try_init(first).await.map(drop)
    }

    /// Has the logins of the calling thread use this ticket. False if they cannot.
    pub fn use_on_this_thread(&self) -> bool {
        self.cache_name.get().is_some_and(|name| gssapi::use_cache(name))
    }

    async fn renew(&self) -> Result<()> {
        let ticket = self.credentials.get_ticket().await?;
        self.add_realms().await?;
        let cache = self.cache.get().expect("renewal begins after the first ticket");
        cache
            .replace(ticket)
            .map_err(|error| Error::unavailable(format!("cannot keep a ticket: {error}")))
    }

    /// Only after `kinit` has taken the file, since one that is malformed would stop every login.
    async fn add_realms(&self) -> Result<()> {
        match &self.credentials.config_path {
            Some(path) => realms::add(path).await,
            None => Ok(()),
        }
    }
}

async fn keep_renewing(login: Weak<Login>) {
    let mut pause = RENEWAL_INTERVAL;
    loop {
        tokio::time::sleep(pause).await;
        let Some(login) = login.upgrade() else { return };
        pause = match login.renew().await {
            Ok(()) => RENEWAL_INTERVAL,
            Err(error) => {
                tracing::warn!(%error, "the last ticket stays in use");
                // A password that has been changed is not tried so often as to lock its account.
                if error.kind() == spanfeed_core::ErrorKind::Unavailable {
                    RENEWAL_RETRY
                } else {
                    RENEWAL_INTERVAL
                }
            }
        };
    }
}
