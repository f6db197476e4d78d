//! How the sink tells a broker who it is.

use std::fs::File;
use std::path::{Path, PathBuf};

use spanfeed_core::{Error, Result, text_file};

use crate::config::{OAuth2Config, PulsarConfig};
use crate::oauth::OAuth2;

pub enum Login {
    None,
    Token(String),
    TokenFile(PathBuf),
    Basic { user: String, password: String },
    OAuth2(Box<OAuth2>),
    Certificate { cert: PathBuf, key: PathBuf },
}

impl Login {
    /// Of several, the first counts, in TiCDC's order.
    pub fn read(config: &PulsarConfig) -> Result<Self> {
        let token = config.authentication_token.trim();
        if !token.is_empty() {
            return Ok(Self::Token(token.into()));
        }
        if let Some(path) = path(&config.token_from_file) {
            return Ok(Self::TokenFile(path));
        }
        let user = config.basic_user_name.clone();
        let password = config.basic_password.clone();
        match (user.is_empty(), password.is_empty()) {
            (false, false) => return Ok(Self::Basic { user, password }),
            (true, true) => {}
            _ => return Err(Error::invalid("give basic-user-name and basic-password together")),
        }
        if config.oauth2 != OAuth2Config::default() {
            let oauth = OAuth2::read(&config.oauth2, config.allow_cleartext_secrets)?;
            return Ok(Self::OAuth2(oauth.into()));
        }
        match (path(&config.auth_tls_certificate_path), path(&config.auth_tls_private_key_path)) {
            (Some(cert), Some(key)) => Ok(Self::Certificate { cert, key }),
            (None, None) => Ok(Self::None),
            _ => Err(Error::invalid(
                "give auth-tls-certificate-path and auth-tls-private-key-path together",
            )),
        }
    }

    /// What brokers call it.
    pub fn method(&self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Token(_) | Self::TokenFile(_) | Self::OAuth2(_) => "token",
            Self::Basic { .. } => "basic",
            Self::Certificate { .. } => "tls",
        }
    }

    pub fn has_secret(&self) -> bool {
        !matches!(self, Self::None | Self::Certificate { .. })
    }

    pub fn check_files(&self) -> Result<()> {
        match self {
            Self::TokenFile(path) => read_token(path).map(drop),
            Self::OAuth2(oauth) => oauth.check_key_file(),
            _ => Ok(()),
        }
    }

    /// What to send a broker. It is read or fetched anew each time, since tokens expire.
    pub async fn credentials(&self) -> Result<Vec<u8>> {
        Ok(match self {
            Self::None | Self::Certificate { .. } => Vec::new(),
            Self::Token(token) => token.clone().into(),
            Self::TokenFile(path) => read_token(path)?,
            Self::Basic { user, password } => format!("{user}:{password}").into(),
            Self::OAuth2(oauth) => {
                let token = oauth.token().await;
                token.map_err(|error| error.context("cannot get an OAuth2 token"))?.into()
            }
        })
    }
}

/// `None` for a setting that is not given.
pub fn path(setting: &str) -> Option<PathBuf> {
    Some(setting.trim()).filter(|path| !path.is_empty()).map(PathBuf::from)
}

pub fn read_credentials(path: &Path) -> Result<Vec<u8>> {
    Ok(text_file::credentials(&text_file::read(path.display(), File::open(path))?))
}

fn read_token(path: &Path) -> Result<Vec<u8>> {
    let token = read_credentials(path)?.trim_ascii().to_vec();
    if token.is_empty() {
        return Err(Error::invalid(format!("{} holds no token", path.display())));
    }
    Ok(token)
}
