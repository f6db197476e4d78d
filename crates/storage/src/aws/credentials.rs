//! Amazon's credentials: the given keys or its own chain, and then the given role.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use aws_config::profile::ProfileSet;
use aws_config::sts::AssumeRoleProvider;
use aws_config::{BehaviorVersion, Region};
use aws_credential_types::Credentials;
use aws_credential_types::provider::ProvideCredentials;
use aws_runtime::env_config::file::{EnvConfigFileKind, EnvConfigFiles};
use futures::future::BoxFuture;
use object_store::CredentialProvider;
use object_store::aws::AwsCredential;
use spanfeed_core::{Result, Uri, causes, text_file};
use tokio::sync::Mutex;

use super::http;
use super::region::DEFAULT_REGION;
use super::signer::AwsIdentity;
use crate::failure::{BoxError, CREDENTIALS};
use crate::options::text;
use crate::secret_file::read_text;

/// Keys that name no expiry can have one all the same, and are then replaced in their file.
const REREAD_INTERVAL: Duration = Duration::from_secs(60);
/// After a renewal has failed, while the old credentials still hold.
const RENEWAL_RETRY: Duration = Duration::from_secs(10);

pub(super) struct Provider {
    keys: Option<Credentials>,
    role: Option<String>,
    role_session_name: Option<String>,
    external_id: Option<String>,
    /// Chooses the endpoint of STS.
    region: Option<String>,
    cached: Mutex<Option<Cached>>,
}

struct Cached {
    credential: Arc<AwsCredential>,
    renew_at: SystemTime,
    expiry: Option<SystemTime>,
}

impl Provider {
    pub fn new(uri: &Uri, region: Option<String>) -> Result<Self> {
        Ok(Self {
            keys: keys_in(uri)?,
            role: text(uri, "role-arn")?,
            role_session_name: None,
            external_id: text(uri, "external-id")?,
            region,
            cached: Mutex::default(),
        })
    }

    pub fn of(identity: AwsIdentity) -> Self {
        let token = identity.session_token;
        Self {
            keys: identity
                .keys
                .map(|(id, secret)| Credentials::new(id, secret, token, None, "file")),
            role: identity.role_arn,
            role_session_name: identity.role_session_name,
            external_id: identity.external_id,
            region: Some(identity.region),
            cached: Mutex::default(),
        }
    }

    pub async fn current(&self) -> Result<Arc<AwsCredential>, BoxError> {
        let mut cached = self.cached.lock().await;
        if let Some(cached) = &*cached
            && SystemTime::now() < cached.renew_at
        {
            return Ok(cached.credential.clone());
        }
        let error = match self.fetch().await.and_then(Cached::new) {
            Ok(fresh) => return Ok(cached.insert(fresh).credential.clone()),
            Err(error) => error,
        };
        let now = SystemTime::now();
        match &mut *cached {
            Some(old) if old.expiry.is_none_or(|expiry| now + RENEWAL_RETRY < expiry) => {
                tracing::warn!("cannot renew Amazon's credentials yet: {}", causes(&*error));
                old.renew_at = now + RENEWAL_RETRY;
                Ok(old.credential.clone())
            }
            _ => Err(error),
        }
    }

    /// The chain keeps the files that it has read, so each call makes a new one.
    async fn fetch(&self) -> Result<Credentials, BoxError> {
        if self.role.is_none()
            && let Some(keys) = &self.keys
        {
            return Ok(keys.clone());
        }
        let files = profile_files()?;
        let profiles =
            aws_config::profile::load(&Default::default(), &Default::default(), &files, None).await;
        if self.keys.is_none() && variable("AWS_ACCESS_KEY_ID").is_none() {
            refuse_missing_profile(profiles.as_ref().map_err(|error| causes(error))?)?;
        }
        // Left to itself, the library would ask the instance for a region.
        let profile_region = profiles.as_ref().ok().and_then(|profiles| profiles.get("region"));
        let region = self.region.as_deref().or(profile_region).unwrap_or(DEFAULT_REGION);
        let mut loader = aws_config::defaults(BehaviorVersion::latest())
            .http_client(http::client())
            .profile_files(files)
            .region(Region::new(region.to_owned()));
        if let Some(keys) = &self.keys {
            loader = loader.credentials_provider(keys.clone());
        }
        let config = loader.load().await;
        let Some(role) = &self.role else {
            let chain = config.credentials_provider().expect("the loader sets one");
            return Ok(chain.provide_credentials().await?);
        };
        let session_name = self.role_session_name.as_deref().unwrap_or("spanfeed");
        let mut role =
            AssumeRoleProvider::builder(role).session_name(session_name).configure(&config);
        if let Some(id) = &self.external_id {
            role = role.external_id(id);
        }
        Ok(role.build().await.provide_credentials().await?)
    }
}

impl Cached {
    fn new(credentials: Credentials) -> Result<Self, BoxError> {
        let credential = AwsCredential {
            key_id: credentials.access_key_id().to_owned(),
            secret_key: credentials.secret_access_key().to_owned(),
            token: credentials.session_token().map(str::to_owned),
        };
        // These go into headers, where the client would panic on other text.
        let is_printable = |text: &String| text.bytes().all(|byte| byte.is_ascii_graphic());
        if !is_printable(&credential.key_id) || !credential.token.iter().all(is_printable) {
            return Err("the access key and the session token must be printable ASCII".into());
        }
        let now = SystemTime::now();
        let expiry = credentials.expiry();
        let kept_for = match expiry {
            Some(expiry) => expiry.duration_since(now).map_err(|_| "they have expired")? / 2,
            None => REREAD_INTERVAL,
        };
        Ok(Self { credential: Arc::new(credential), renew_at: now + kept_for, expiry })
    }
}

/// The URI may hold the key's id, and leave its secret to the environment.
fn keys_in(uri: &Uri) -> Result<Option<Credentials>> {
    let id = text(uri, "access-key")?;
    let secret = text(uri, "secret-access-key")?;
    let mut token = text(uri, "session-token")?;
    if id.is_none() && secret.is_none() && token.is_none() {
        return Ok(None);
    }
    if secret.is_none() {
        token = token.or_else(|| variable("AWS_SESSION_TOKEN"));
    }
    let id = id.or_else(|| variable("AWS_ACCESS_KEY_ID"));
    let secret = secret.or_else(|| variable("AWS_SECRET_ACCESS_KEY"));
    let (Some(id), Some(secret)) = (id, secret) else {
        return Err(uri.error("access-key and secret-access-key must be given together"));
    };
    Ok(Some(Credentials::new(id, secret, token, None, "URI")))
}

/// The library takes the credentials file only as plain UTF-8. TiCDC's also takes keys in quotes.
fn profile_files() -> Result<EnvConfigFiles> {
    let named = std::env::var_os("AWS_SHARED_CREDENTIALS_FILE").map(PathBuf::from);
    let path = named.or_else(|| Some(std::env::home_dir()?.join(".aws/credentials")));
    let Some(path) = path.filter(|path| path.exists()) else {
        return Ok(EnvConfigFiles::default());
    };
    let text = text_file::credentials(read_text(&path)?.as_bytes());
    let unquoted = |line: &str| match line.to_ascii_lowercase().starts_with("aws_") {
        true => line.replace(['"', '\''], ""),
        false => line.to_owned(),
    };
    let lines: Vec<_> = String::from_utf8_lossy(&text).lines().map(unquoted).collect();
    Ok(EnvConfigFiles::builder()
        .include_default_config_file(true)
        .with_contents(EnvConfigFileKind::Credentials, lines.join("\n"))
        .build())
}

/// The chain passes over a profile that is not there, and goes on to the machine's own identity.
fn refuse_missing_profile(profiles: &ProfileSet) -> Result<(), BoxError> {
    let mut name = profiles.selected_profile();
    let is_chosen = std::env::var("AWS_PROFILE").is_ok_and(|name| !name.is_empty());
    if !is_chosen && profiles.get_profile(name).is_none() {
        return Ok(());
    }
    // The chain itself reports profiles that name each other in a circle.
    for _ in 0..=profiles.profiles().count() {
        let Some(profile) = profiles.get_profile(name) else {
            return Err(format!(
                "the profile {name} is in neither AWS's credentials file nor its config file; \
                 add it, or correct AWS_PROFILE or source_profile"
            )
            .into());
        };
        let Some(source) = profile.get("source_profile") else { break };
        name = source;
    }
    Ok(())
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

impl CredentialProvider for Provider {
    type Credential = AwsCredential;

    fn get_credential<'provider: 'call, 'call>(
        &'provider self,
    ) -> BoxFuture<'call, object_store::Result<Arc<AwsCredential>>> {
        let failed = |source| object_store::Error::Generic { store: CREDENTIALS, source };
        Box::pin(async move { self.current().await.map_err(failed) })
    }
}

impl std::fmt::Debug for Provider {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Provider")
    }
}
