//! What a feed asks of its folder before it writes.

use std::sync::Arc;

use async_trait::async_trait;
use spanfeed_core::{Progress, Result, identity};
use spanfeed_sink::check::{CONNECTION, Report};
use spanfeed_sink::{Context, Destination, Options, Schemas, Sink, SourceCluster, Store};
use spanfeed_storage::Storage;

use crate::owner::Owner;
use crate::settings::Settings;
use crate::sink::FilesSink;

const FOLDER: &str = "sink folder";

pub(crate) struct FilesDestination {
    settings: Arc<Settings>,
    root: Storage,
}

impl FilesDestination {
    pub fn new(options: &Options) -> Result<Self> {
        // The storage refuses every parameter that has not been read by then.
        let settings = Arc::new(Settings::read(options)?);
        Ok(Self { settings, root: Storage::open(&options.uri)? })
    }

    /// The lines of `spanfeed check`. `None` if the folder cannot be used.
    pub async fn report(&self, report: &Report) -> Option<()> {
        let root = &self.root;
        let next = "check the storage's address, its credentials and their permissions";
        let probe = root.probe_and_clean_up(root.probe_create());
        if report.attempt(CONNECTION, next, probe).await? {
            report.pass(CONNECTION, format_args!("{} takes writes", root.root()));
        } else {
            let found = format_args!("{} allows no delete, so no write was tried", root.root());
            report.warn(CONNECTION, found, "allow deletes, if files are to expire");
        }

        let read_owner = async {
            let Some(owner) = Owner::read(root).await? else { return Ok(None) };
            owner.refuse_other_layout(&self.settings.layout, root)?;
            Ok(Some(owner.feed_name))
        };
        match report.attempt(FOLDER, "give each feed a folder of its own", read_owner).await? {
            None => report.pass(FOLDER, "no feed has claimed it"),
            Some(name) => report.warn(
                FOLDER,
                format_args!("it belongs to feed {name:?}"),
                "give any other feed a folder of its own",
            ),
        }
        Some(())
    }
}

#[async_trait]
impl Destination for FilesDestination {
    fn check_local_files(&self) -> Result<()> {
        Ok(())
    }

    async fn refuse_source(&self, _: &dyn SourceCluster) -> Result<()> {
        Ok(())
    }

    /// The folder names its feed instead.
    async fn id(&self) -> Result<Option<String>> {
        Ok(None)
    }

    fn check_tables(&self, tables: &mut Schemas<'_>) -> Result<()> {
        for table in tables {
            let table = table?;
            self.settings.encoder.check_table(&table, &self.settings.shown_columns(&table)?)?;
        }
        Ok(())
    }

    fn store(&self) -> Store<'_> {
        Store::None
    }

    async fn probe(&self, context: &Context) -> Result<Option<Progress>> {
        self.root.probe_and_clean_up(self.root.probe_create()).await?;
        Owner::new(&self.settings, context)?.check(&self.root, &*context.pins).await?;
        Ok(None)
    }

    async fn bind(&self, _: &mut identity::Target) -> Result<()> {
        Ok(())
    }

    async fn open(&self, context: &Context) -> Result<Box<dyn Sink>> {
        self.root.probe_create().await?;
        let owner = Owner::new(&self.settings, context)?;
        owner.check(&self.root, &*context.pins).await?;
        let settings = self.settings.clone();
        Ok(Box::new(FilesSink {
            settings,
            root: self.root.clone(),
            owner,
            context: context.clone(),
        }))
    }
}
