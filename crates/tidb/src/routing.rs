//! The topic, the partition and the columns of each table's messages, chosen as TiCDC chooses them.

use std::sync::Arc;

use crc_fast::{CrcAlgorithm, Digest};
use serde::Deserialize;
use spanfeed_core::{Error, Result};
use spanfeed_schema::{RowValues, TableSchema, Value, Zone};

use crate::rules::{RuleBudget, Rules};
use crate::topic_expression::{check_short_topic, checked_topic, is_plain};

const TOPIC_BYTES_MAX: usize = 249;
const FIXED_KEY_BYTES_MAX: usize = 255;

/// One `[[sink.dispatchers]]`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Dispatcher {
    pub(crate) matcher: Vec<String>,
    topic: String,
    partition: String,
    /// The older name of `partition`.
    dispatcher: String,
    index: String,
    columns: Vec<String>,
    pub(crate) target_schema: String,
    pub(crate) target_table: String,
}

/// One `[[sink.column-selectors]]`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ColumnSelector {
    matcher: Vec<String>,
    columns: Vec<String>,
}

/// In each list the first match decides.
#[derive(Clone, Debug, Default)]
pub struct Router {
    dispatchers: Vec<(Rules, String, PartitionBy)>,
    selectors: Vec<(Rules, Rules)>,
}

#[derive(Clone, Debug)]
enum PartitionBy {
    Table,
    Ts,
    /// Empty for the handle key.
    Index(String),
    Columns(Vec<String>),
    /// Any other word, which is the routing key of every row.
    FixedKey(Arc<str>),
}

pub struct Route {
    /// The columns that messages show.
    pub columns: Vec<usize>,
    pub partitioner: Partitioner,
}

pub struct Partitioner {
    /// `None` goes by the commit ts.
    table_hash: Option<u32>,
    columns: Vec<usize>,
    /// For the rules that give all of a table's rows one routing key.
    table_key: Option<Arc<str>>,
}

/// What a row's message is routed by, where a sink does not name partitions by their numbers.
pub enum RoutingKey {
    Text(Arc<str>),
    Number(u64),
}

impl Router {
    pub fn new(
        dispatchers: &[Dispatcher],
        selectors: &[ColumnSelector],
        case_sensitive: bool,
    ) -> Result<Self> {
        let mut budget = RuleBudget::default();
        let dispatcher = |rule: &Dispatcher| {
            let tables =
                Rules::for_tables("sink.dispatchers.matcher", &rule.matcher, case_sensitive)?;
            tables.count_against(&mut budget, "sink.dispatchers.matcher")?;
            Ok((tables, checked_topic(rule.topic.trim())?, rule.partition_by()?))
        };
        let dispatchers = dispatchers.iter().map(dispatcher).collect::<Result<_>>()?;
        let selector = |rule: &ColumnSelector| {
            let tables =
                Rules::for_tables("sink.column-selectors.matcher", &rule.matcher, case_sensitive)?;
            let columns = Rules::for_columns("sink.column-selectors.columns", &rule.columns)?;
            tables.count_against(&mut budget, "sink.column-selectors.matcher")?;
            columns.count_against(&mut budget, "sink.column-selectors.columns")?;
            Ok((tables, columns))
        };
        Ok(Self { dispatchers, selectors: selectors.iter().map(selector).collect::<Result<_>>()? })
    }

    pub fn selects_columns(&self) -> bool {
        !self.selectors.is_empty()
    }

    /// For a sink without routing keys, which also has no tenants and no namespaces.
    pub fn refuse_keyed_rules(&self) -> Result<()> {
        for (_, topic, partition_by) in &self.dispatchers {
            if let PartitionBy::FixedKey(word) = partition_by {
                return Err(unknown_partition_rule(word));
            }
            check_short_topic(topic)?;
        }
        Ok(())
    }

    /// The topic expressions that it has.
    pub fn topics(&self) -> impl Iterator<Item = &str> {
        self.dispatchers.iter().map(|(_, topic, _)| &**topic).filter(|topic| !topic.is_empty())
    }

    /// Takes the source's names. `None` for the sink's own topic, which a database's DDL goes to as well.
    pub fn topic(&self, db: &str, table: &str) -> Option<String> {
        let (_, expression, _) =
            self.dispatcher(db, table).filter(|it| !it.1.is_empty() && !table.is_empty())?;
        let plain = |name: &str| name.replace(|c| !is_plain(c), "_");
        let mut topic =
            expression.replace("{schema}", &plain(db)).replace("{table}", &plain(table));
        topic.truncate(TOPIC_BYTES_MAX);
        Some(if matches!(&*topic, "." | "..") { topic.replace('.', "_") } else { topic })
    }

    pub fn route(&self, table: &TableSchema) -> Result<Route> {
        let refuse = |why: String| Error::invalid(format!("table {table}: {why}"));
        let (db, name) = table.source_names();
        let selector = self.selectors.iter().find(|(tables, _)| tables.matches(&[db, name]));
        let is_shown = |at: &usize| {
            selector.is_none_or(|(_, columns)| columns.matches(&[&table.columns[*at].name]))
        };
        let shown: Vec<_> = (0..table.columns.len()).filter(is_shown).collect();
        if shown.len() < table.columns.len()
            && !table.unique_keys.iter().any(|key| key.columns.iter().all(is_shown))
        {
            return Err(refuse(
                "sink.column-selectors must keep the whole of a primary or unique key".into(),
            ));
        }
        let partition_by = self
            .dispatcher(db, name)
            .map_or(&PartitionBy::Table, |(.., partition_by)| partition_by);
        let columns = match partition_by {
            PartitionBy::Table | PartitionBy::Ts | PartitionBy::FixedKey(_) => Vec::new(),
            PartitionBy::Index(name) if name.is_empty() => {
                table.handle().filter(is_shown).collect()
            }
            PartitionBy::Index(name) => {
                let key = table
                    .unique_keys
                    .iter()
                    .find(|key| key.name.to_lowercase() == name.to_lowercase());
                let key = key.ok_or_else(|| {
                    refuse(format!("it has no unique index {name:?} for sink.dispatchers"))
                })?;
                key.columns.iter().copied().filter(is_shown).collect()
            }
            PartitionBy::Columns(names) => {
                let find = |name: &String| {
                    let at = table.column_named(name).filter(is_shown);
                    at.ok_or_else(|| {
                        refuse(format!("its messages have no column {name:?} for sink.dispatchers"))
                    })
                };
                names.iter().map(find).collect::<Result<_>>()?
            }
        };
        let table_hash = (!matches!(partition_by, PartitionBy::Ts))
            .then(|| hash(&table.db, table.name.as_bytes()));
        let table_key = match partition_by {
            PartitionBy::Table => Some(format!("{}.{}", table.db, table.name).into()),
            PartitionBy::FixedKey(key) => Some(key.clone()),
            PartitionBy::Ts | PartitionBy::Index(_) | PartitionBy::Columns(_) => None,
        };
        Ok(Route { columns: shown, partitioner: Partitioner { table_hash, columns, table_key } })
    }

    fn dispatcher(&self, db: &str, table: &str) -> Option<&(Rules, String, PartitionBy)> {
        self.dispatchers.iter().find(|(tables, ..)| tables.matches(&[db, table]))
    }
}

impl Dispatcher {
    fn partition_by(&self) -> Result<PartitionBy> {
        let refuse = |why: &str| Err(Error::invalid(format!("sink.dispatchers: {why}")));
        if !self.partition.is_empty() && !self.dispatcher.is_empty() {
            return refuse("give partition or dispatcher, not both");
        }
        let rule = [&*self.partition, &self.dispatcher].concat();
        Ok(match &*rule.trim().to_ascii_lowercase() {
            "" | "default" | "table" => PartitionBy::Table,
            "ts" => PartitionBy::Ts,
            "index-value" | "rowid" => PartitionBy::Index(self.index.clone()),
            "columns" if self.columns.is_empty() => {
                return refuse("partition = \"columns\" needs columns");
            }
            "columns" => PartitionBy::Columns(self.columns.clone()),
            _ if rule.len() > FIXED_KEY_BYTES_MAX => return Err(unknown_partition_rule(&rule)),
            _ => PartitionBy::FixedKey(rule.into()),
        })
    }
}

impl Partitioner {
    /// Whether [`Partitioner::partition`] looks at a row's values.
    pub fn reads_values(&self) -> bool {
        !self.columns.is_empty()
    }

    #[inline]
    pub fn partition(
        &self,
        table: &TableSchema,
        row: &RowValues<'_>,
        zone: &Zone,
        count: u32,
    ) -> u32 {
        match self.row_hash(table, row, zone) {
            Some(hash) => hash % count,
            None => (row.ts.0 % u64::from(count)) as u32,
        }
    }

    pub fn routing_key(&self, table: &TableSchema, row: &RowValues<'_>, zone: &Zone) -> RoutingKey {
        match &self.table_key {
            Some(key) => RoutingKey::Text(key.clone()),
            None => RoutingKey::Number(self.row_hash(table, row, zone).map_or(row.ts.0, u64::from)),
        }
    }

    /// `None` for a rule that goes by the commit ts.
    #[inline]
    fn row_hash(&self, table: &TableSchema, row: &RowValues<'_>, zone: &Zone) -> Option<u32> {
        let table_hash = self.table_hash?;
        let column_hash = |&at: &usize| {
            let column = &table.columns[at];
            match zone.show(column, row.image()[at]) {
                Value::Null => hash(&column.name, b"null"),
                value => value.with_text(|text| hash(&column.name, text)),
            }
        };
        Some(self.columns.iter().map(column_hash).fold(table_hash, |all, one| all ^ one))
    }
}

impl RoutingKey {
    pub fn with_text<T>(&self, read: impl FnOnce(&[u8]) -> T) -> T {
        match self {
            Self::Text(text) => read(text.as_bytes()),
            Self::Number(number) => read(itoa::Buffer::new().format(*number).as_bytes()),
        }
    }
}

fn unknown_partition_rule(word: &str) -> Error {
    Error::invalid(format!(
        "sink.dispatchers: partition {word:?} is none of table, ts, index-value and columns"
    ))
}

fn hash(name: &str, rest: &[u8]) -> u32 {
    let mut digest = Digest::new(CrcAlgorithm::Crc32IsoHdlc);
    digest.update(name.as_bytes());
    digest.update(rest);
    digest.finalize() as u32
}
