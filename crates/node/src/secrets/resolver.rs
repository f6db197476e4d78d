//! Puts secrets, or stand-ins for them, in the place of their names.

use std::path::{Path, PathBuf};

use spanfeed_cluster::{Definition, Feed};
use spanfeed_core::{Error, Result};
use spanfeed_sink::Connectors;

use super::folder::Folder;
use super::redaction;
use super::references::{self, Form, Reference, Resolver};

/// Passes for a password, and for a key of 256 bits in base64.
const STAND_IN: &str = "AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA=";

/// What this process knows and feeds must not give away.
#[derive(Clone, Default)]
pub struct Secrets {
    folder: Option<Folder>,
    token_file: Option<PathBuf>,
}

struct StandIns;

impl Secrets {
    pub fn new(folder: Option<PathBuf>, token_file: Option<PathBuf>) -> Result<Self> {
        Ok(Self { folder: folder.map(Folder::open).transpose()?, token_file })
    }

    /// The feed with each secret in place of its name. It must never be stored or shown.
    pub fn reveal(&self, feed: &Feed, connectors: &Connectors) -> Result<Feed> {
        let mut feed = feed.clone();
        references::replace(&mut feed.definition, connectors, self)?;
        Ok(feed)
    }

    fn is_token_file(&self, path: &Path) -> bool {
        let token_file = self.token_file.as_ref().and_then(|file| file.canonicalize().ok());
        token_file.is_some_and(|file| file == path)
    }
}

/// For checking a feed's syntax where its secrets are not at hand. It refuses a misplaced name.
pub fn with_stand_ins(definition: &Definition, connectors: &Connectors) -> Result<Definition> {
    let mut definition = definition.clone();
    references::replace(&mut definition, connectors, &StandIns)?;
    Ok(definition)
}

impl Resolver for Secrets {
    fn resolve(&self, Reference { name, form, hosts }: Reference) -> Result<String> {
        let Some(folder) = &self.folder else {
            return Err(Error::invalid(format!(
                "the feed names the secret {name}, and there is no --secrets-dir; give one to each \
                 node, or to cli while no node runs"
            )));
        };
        folder.check_hosts(name, hosts)?;
        match form {
            Form::Path => folder.path(name),
            Form::Text => folder.text(name).inspect(|secret| redaction::remember(secret)),
        }
    }

    /// Settings such as `key` and `credentials-file` would get around the list of hosts.
    fn check_plain(&self, setting: &str, value: &str) -> Result<()> {
        // A folder for a redo log need not exist yet.
        let existing = Path::new(value).ancestors().find_map(|path| path.canonicalize().ok());
        let Some(path) = existing else { return Ok(()) };
        if self.folder.as_ref().is_some_and(|folder| folder.holds(&path)) {
            return Err(Error::invalid(format!(
                "{setting} leads into --secrets-dir; name a file there as {{secret:NAME}}"
            )));
        }
        if self.is_token_file(&path) {
            return Err(Error::invalid(format!("{setting} leads to --token-file")));
        }
        Ok(())
    }
}

impl Resolver for StandIns {
    fn resolve(&self, _: Reference) -> Result<String> {
        Ok(STAND_IN.into())
    }

    fn check_plain(&self, _: &str, _: &str) -> Result<()> {
        Ok(())
    }
}
