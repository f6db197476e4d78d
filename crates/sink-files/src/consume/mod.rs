//! Reading a folder back, for `spanfeed consume`.

mod consumer;
mod data_file;

use std::time::Duration;

use async_trait::async_trait;
use spanfeed_core::{Error, Mode, Result, Uri};
use spanfeed_schema::Zone;
use spanfeed_sink::{
    ConsumerOptions, KeyConsumer, Options, RowConsumer, TlsFiles, Topic, TopicReader,
};
use spanfeed_storage::Storage;
use tokio::time::{Instant, sleep};

use self::consumer::Consumer;
use crate::connector::folder_name;
use crate::format::Format;
use crate::owner::Owner;
use crate::records;
use crate::settings::{Layout, Settings};

const POLL_INTERVAL: Duration = Duration::from_millis(500);
const GROUP_BYTES_MAX: usize = 64;

pub(crate) struct FolderReader;

struct Folder {
    name: String,
    root: Storage,
    group: Option<String>,
    /// What the URI says, which counts for a folder that TiCDC wrote.
    layout: Option<Layout>,
}

impl TopicReader for FolderReader {
    fn topic(&self, uri: &Uri, tls: &TlsFiles, mode: Mode) -> Result<Box<dyn Topic>> {
        if mode != Mode::Table {
            return Err(only_tables());
        }
        if tls.ca.is_some() || tls.cert.is_some() || tls.key.is_some() {
            return Err(Error::invalid(
                "--ca, --cert and --key are for brokers, and not for files",
            ));
        }
        let group = uri.read("consumer-group-id", "up to 64 letters, digits, - or _", |name| {
            let is_plain = name.bytes().all(|it| it.is_ascii_alphanumeric() || b"-_".contains(&it));
            (is_plain && (1..=GROUP_BYTES_MAX).contains(&name.len())).then(|| name.to_owned())
        })?;
        let layout = match uri.get("protocol") {
            Some(_) => Some(Settings::read(&Options::new(uri.clone(), mode))?.layout),
            None => None,
        };
        Ok(Box::new(Folder { name: folder_name(uri), root: Storage::open(uri)?, group, layout }))
    }
}

#[async_trait(?Send)]
impl Topic for Folder {
    fn name(&self) -> &str {
        &self.name
    }

    async fn open_keys(self: Box<Self>, _: ConsumerOptions) -> Result<Box<dyn KeyConsumer>> {
        Err(only_tables())
    }

    async fn open_rows(
        self: Box<Self>,
        options: ConsumerOptions,
        zone: Zone,
    ) -> Result<Box<dyn RowConsumer>> {
        self.wait_for_metadata(options.wait_topic).await?;
        let Self { name, root, group, layout } = *self;
        let (layout, zone) = match (Owner::read(&root).await?, layout) {
            (Some(owner), _) => (owner.layout, Zone::named(&owner.time_zone)?),
            (None, Some(layout)) => (layout, zone),
            (None, None) => {
                return Err(Error::invalid(format!(
                    "{name} does not say how it was written; add the feed's protocol and its other \
                     settings to the URI"
                )));
            }
        };
        if matches!(&layout.format, Format::Csv(dialect) if !dialect.include_commit_ts) {
            return Err(Error::invalid(format!(
                "the lines in {name} have no commit ts, and so no order; the feed needs \
                 include-commit-ts = true"
            )));
        }
        let group = group.unwrap_or(options.default_group);
        Ok(Box::new(Consumer::open(root, layout, zone, group, options.target_has_data).await?))
    }
}

impl Folder {
    async fn wait_for_metadata(&self, wait: Duration) -> Result<()> {
        let began = Instant::now();
        let root = self.root.with_retry_timeout(wait);
        while records::read_checkpoint(&root).await?.is_none() {
            if began.elapsed() >= wait {
                let name = &self.name;
                return Err(Error::invalid(format!(
                    "no feed has written to {name}: it has no metadata"
                )));
            }
            sleep(POLL_INTERVAL).await;
        }
        Ok(())
    }
}

fn only_tables() -> Error {
    Error::invalid("files hold only tables; say --mode table")
}
