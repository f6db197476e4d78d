//! A feed's settings, validated.

use std::sync::Arc;

use spanfeed_capture::check_delivery;
use spanfeed_core::identity::Target;
use spanfeed_core::{Error, Fence, Mode, Result, Uri};
use spanfeed_schema::Zone;
use spanfeed_sink::{
    Connector, Connectors, Delivery, Destination, Guarantees, Options, Properties, TargetKind,
};

use crate::selection::Selection;

/// What a feed reads, where it writes, and how. Making one reaches no server.
#[derive(Clone)]
pub struct FeedSpec {
    /// Its span is that of the whole feed.
    pub selection: Selection,
    pub delivery: Delivery,
    pub redo_log: Option<spanfeed_redo::Settings>,
    pub connector: Arc<dyn Connector>,
    pub options: Options,
    pub properties: Properties,
    /// It has no id yet.
    pub target: Target,
    pub guarantees: Guarantees,
}

/// Why a feed is refused. The HTTP API has a code for each kind.
#[derive(Debug)]
pub enum SpecError {
    /// No sink has the URI's scheme.
    Scheme(Error),
    /// The sink takes no feed of this mode.
    Mode(Error),
    /// The sink refuses its options.
    Sink { code: &'static str, error: Error },
    /// The other settings are wrong.
    Settings(Error),
}

impl FeedSpec {
    /// With no `delivery`, a feed of raw keys has its sink's default.
    pub fn new(
        connectors: &Connectors,
        mut selection: Selection,
        sink_uri: Uri,
        delivery: Option<Delivery>,
    ) -> Result<Self, SpecError> {
        let connector = connectors.find(&sink_uri).map_err(SpecError::Scheme)?;
        let redo_log = selection.file.consistent.settings(&sink_uri)?;
        let options = selection.sink_options(sink_uri);
        let properties = connector.properties(&options);
        let default = properties.default_delivery(selection.mode, redo_log.is_some());
        let delivery = delivery.unwrap_or(default);
        check_delivery(selection.mode, delivery)?;
        if redo_log.is_some() && delivery == Delivery::Eager {
            let why =
                "--delivery eager cannot go with a redo log, which stores changes in order first";
            return Err(Error::invalid(why).into());
        }
        let guarantees = match spanfeed_sink::validate(&*connector, &options, delivery) {
            Ok(guarantees) => guarantees,
            Err(error) if !properties.supports_mode => return Err(SpecError::Mode(error)),
            Err(error) => return Err(SpecError::Sink { code: properties.error_code, error }),
        };
        selection.file.verify.check(&properties.kind)?;
        if let Some(tables) = &mut selection.file.tables {
            tables.selection.keeps_updates = properties.keeps_updates;
            if matches!(properties.kind, TargetKind::Messages { .. }) {
                tables.selection.keeps_events = true;
                // No loop leads back through messages. As in TiCDC, consumers get every change.
                tables.selection.is_bidirectional = false;
            } else {
                // A sink of messages has judged them itself.
                tables.router.refuse_keyed_rules()?;
            }
            if selection.file.verify.repair {
                tables.refuse_repair()?;
            }
        }
        let target = properties.target.clone()?;
        Ok(Self {
            selection,
            delivery,
            redo_log,
            connector,
            options,
            properties,
            target,
            guarantees,
        })
    }

    /// Reaches the sink, and writes nothing yet. `fence` is a node's right to write.
    pub async fn connect(&self, fence: Option<Fence>) -> Result<Arc<dyn Destination>> {
        self.connector.connect(&self.options, fence).await
    }

    /// Whether its messages would show times in the zone of whichever machine runs it.
    pub fn lacks_zone(&self) -> bool {
        let tables = self.selection.file.tables.as_ref();
        self.takes_messages() && tables.is_some_and(|tables| !tables.names_zone)
    }

    pub fn takes_messages(&self) -> bool {
        matches!(self.properties.kind, TargetKind::Messages { .. })
    }

    /// Gives a feed of tables the zone that it has had so far.
    pub fn set_zone(&mut self, name: &str) -> Result<()> {
        self.options.zone = Zone::named(name)?;
        if let Some(tables) = &mut self.selection.file.tables {
            tables.selection.zone = self.options.zone.clone();
        }
        Ok(())
    }

    /// Whether its target holds keys, which a copy can replace.
    pub fn writes_keys(&self) -> bool {
        self.properties.kind == TargetKind::Database && self.selection.mode != Mode::Table
    }
}

impl From<Error> for SpecError {
    fn from(error: Error) -> Self {
        Self::Settings(error)
    }
}

impl From<SpecError> for Error {
    fn from(refusal: SpecError) -> Self {
        match refusal {
            SpecError::Scheme(error)
            | SpecError::Mode(error)
            | SpecError::Sink { error, .. }
            | SpecError::Settings(error) => error,
        }
    }
}

/// For an error: the sinks that take `mode` and are of a kind that `is_wanted`, as `a:// or b://`.
pub fn schemes_where(
    connectors: &Connectors,
    mode: Mode,
    is_wanted: fn(&TargetKind) -> bool,
) -> String {
    let wanted = connectors.iter().filter_map(|connector| {
        let uri = format!("{}://", connector.schemes().first()?);
        let properties = connector.properties(&Options::new(uri.parse().ok()?, mode));
        (properties.supports_mode && is_wanted(&properties.kind)).then_some(uri)
    });
    Vec::from_iter(wanted).join(" or ")
}

/// The same for the databases that take `mode`.
pub fn database_schemes(connectors: &Connectors, mode: Mode) -> String {
    schemes_where(connectors, mode, |kind| *kind == TargetKind::Database)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use spanfeed_core::Span;

    use super::*;
    use crate::{connectors, file};

    /// The delivery, or the kind of refusal.
    fn validate(mode: Mode, uri: &str, settings: Value, delivery: Option<Delivery>) -> String {
        let file = file::from_json(mode, settings.as_object().unwrap().clone(), None).unwrap();
        let selection = Selection::new(mode, None, &Span::all(), file).unwrap();
        match FeedSpec::new(&connectors(), selection, uri.parse().unwrap(), delivery) {
            Ok(spec) => format!("{:?}", spec.delivery),
            Err(SpecError::Scheme(_)) => "scheme".into(),
            Err(SpecError::Mode(_)) => "mode".into(),
            Err(SpecError::Sink { code, .. }) => code.into(),
            Err(SpecError::Settings(_)) => "settings".into(),
        }
    }

    #[test]
    fn only_raw_keys_without_a_log_go_eagerly() {
        let log = json!({"consistent": {"level": "eventual", "storage": "file:///nowhere"}});
        for (mode, settings, asked, expected) in [
            (Mode::Raw, json!({}), None, "Eager"),
            (Mode::Raw, json!({}), Some(Delivery::Ordered), "Ordered"),
            (Mode::Raw, log.clone(), None, "Ordered"),
            (Mode::Raw, log, Some(Delivery::Eager), "settings"),
            (Mode::Txn, json!({}), None, "Ordered"),
            (Mode::Table, json!({}), Some(Delivery::Eager), "settings"),
        ] {
            assert_eq!(
                validate(mode, "blackhole://", settings, asked),
                expected,
                "{mode} {asked:?}"
            );
        }
    }

    #[test]
    fn a_refusal_says_what_is_at_fault() {
        for (mode, uri, expected) in [
            (Mode::Raw, "redis://a:1", "scheme"),
            (Mode::Raw, "mysql://a:1", "mode"),
            (Mode::Table, "tikv://a:1", "mode"),
            (Mode::Raw, "tikv://a:1?keyspase=k", "ErrTiKVInvalidConfig"),
        ] {
            assert_eq!(validate(mode, uri, json!({}), None), expected, "{uri}");
        }
    }

    #[test]
    fn an_error_can_name_the_sinks_that_would_do() {
        assert_eq!(database_schemes(&connectors(), Mode::Raw), "tikv://");
        assert_eq!(database_schemes(&connectors(), Mode::Table), "mysql://");
    }
}
