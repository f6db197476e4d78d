//! Any format, with the options that all formats share.

use std::sync::Arc;

use spanfeed_core::{Result, Ts};
use spanfeed_schema::{Ddl, PhysicalTable, TableSchema, Zone};

use super::compression::{Compressed, CompressingEncoder, Compression, Compressor};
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
    compressor: Option<Compressor>,
}

impl Encoder {
    pub(super) fn new(
        protocol: &'static Protocol,
        options: &Options<'_>,
        zone: &Zone,
    ) -> Result<Self> {
        let format = (protocol.configure)(options)?;
        let projection_options = ProjectionOptions::read(options, zone)?;
        let capabilities = format.capabilities();
        Ok(Self { capabilities, protocol, format, projection_options, compressor: None })
    }

    /// From now on it compresses what TiCDC does of this format's messages.
    pub fn compress_with(&mut self, compression: Compression) {
        let parts = self.capabilities.compressed;
        if parts != Compressed::Nothing {
            self.compressor = Some(Compressor { compression, parts });
        }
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
        let inner = self.format.for_table(Projection::new(table, shown, &self.projection_options));
        match self.compressor {
            Some(compressor) => Box::new(CompressingEncoder { inner, compressor }),
            None => inner,
        }
    }

    /// Appends the message for a DDL, if the format has one.
    pub fn write_ddl(&self, ddl: &Ddl, ts: Ts, out: &mut Messages) {
        self.write(out, |out| self.format.write_ddl(ddl, ts, out));
    }

    /// Only for a format that has watermarks.
    pub fn write_watermark(&self, ts: Ts, out: &mut Messages) {
        self.write(out, |out| self.format.write_watermark(ts, out));
    }

    /// Only for a format that has bootstraps.
    pub fn write_bootstrap(&self, table: &TableSchema, out: &mut Messages) {
        self.write(out, |out| self.format.write_bootstrap(table, out));
    }

    /// `write` appends one message or none.
    fn write(&self, out: &mut Messages, write: impl FnOnce(&mut Messages)) {
        let count = out.len();
        write(out);
        if let Some(compressor) = self.compressor
            && out.len() > count
        {
            compressor.compress_last(out);
        }
    }
}
