//! Any format, with the options that all formats share.

use std::sync::Arc;

use spanfeed_core::{Result, Ts};
use spanfeed_schema::{Ddl, PhysicalTable, Zone};

use super::format::{Capabilities, Format, Protocol, TableEncoder};
use super::projection::{Projection, ProjectionOptions};
use crate::message::Messages;
use crate::options::Options;

/// Turns one feed's rows, DDL and watermarks into messages.
pub struct Encoder {
    pub capabilities: Capabilities,
    protocol: &'static Protocol,
    format: Arc<dyn Format>,
    projection_options: ProjectionOptions,
}

impl Encoder {
    pub(super) fn new(
        protocol: &'static Protocol,
        options: &Options<'_>,
        zone: &Zone,
    ) -> Result<Self> {
        let format = (protocol.configure)(options)?;
        let projection_options = ProjectionOptions::read(options, zone)?;
        Ok(Self { capabilities: format.capabilities(), protocol, format, projection_options })
    }

    /// That of its protocol.
    pub fn name(&self) -> &'static str {
        self.protocol.name()
    }

    /// Whether the message for a delete shows only the row's handle.
    pub fn deletes_only_keys(&self) -> bool {
        self.projection_options.deletes_only_keys
    }

    /// `shown` are the columns that messages show.
    pub fn for_table(&self, table: Arc<PhysicalTable>, shown: Vec<usize>) -> Box<dyn TableEncoder> {
        self.format.for_table(Projection::new(table, shown, &self.projection_options))
    }

    /// Appends the message for a DDL, if the format has one.
    pub fn write_ddl(&self, ddl: &Ddl, ts: Ts, out: &mut Messages) {
        self.format.write_ddl(ddl, ts, out);
    }

    /// Only for a format that has watermarks.
    pub fn write_watermark(&self, ts: Ts, out: &mut Messages) {
        self.format.write_watermark(ts, out);
    }
}
