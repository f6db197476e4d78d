//! What a command asks for, before any of it is compared with its data directory.

use spanfeed_core::identity::Identity;
use spanfeed_core::{Mode, Result, Uri};
use spanfeed_sink::Delivery;

use super::Args;
use crate::args::Selection;
use crate::identity::{self, SourceId};
use crate::launch::Source;
use crate::redo;
use crate::sinks::{Destination, Scheme};

/// A feed whose source and sink have been reached.
pub struct Asked {
    pub selection: Selection,
    pub log: Option<spanfeed_redo::Settings>,
    pub delivery: Delivery,
    pub source: Source,
    pub destination: Destination,
    pub identity: Identity,
}

impl Asked {
    pub async fn reach(args: &Args, mut selection: Selection) -> Result<Self> {
        args.skip_ddl.check(selection.mode)?;
        selection.skip_ddl(&args.skip_ddl.ts);
        let uri: Uri = args.sink_uri.parse()?;
        let log = selection.file.consistent.settings(&uri, selection.mode)?;
        let usual = match log {
            Some(_) => Delivery::Ordered,
            None => Scheme::of(&uri).default_delivery(selection.mode),
        };
        let destination = Destination::connect(uri, selection.mode, selection.file.kafka()).await?;
        let delivery = selection.delivery(args.changes.delivery(), usual)?;
        destination.check_here(selection.mode, delivery)?;
        redo::refuse_eager(log.as_ref(), delivery)?;
        let source = Source::of(args.pd.connect().await?, &selection).await?;
        destination.refuse_overlap(&source.client).await?;
        let source_id = SourceId::of(&source.client);
        let mut identity =
            identity::describe(source_id, &selection, selection.span.clone(), destination.uri())?;
        identity.target.id = destination.id().await?;
        Ok(Self { selection, log, delivery, source, destination, identity })
    }

    /// Whether messages would show times in the zone of whichever machine this is.
    pub fn lacks_zone(&self) -> bool {
        self.selection.mode == Mode::Table
            && self.identity.messages.is_some()
            && !self.selection.file.names_zone
    }
}
