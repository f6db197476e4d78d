//! DDL jobs, as rows of TiDB's job table and of its history.

use serde::Deserialize;
use serde_json::Value;
use spanfeed_core::key::Readable;
use spanfeed_core::{ChangeRef, Error, Result, Ts};

use crate::decode::Stored;
use crate::info::{DbInfo, Name, PUBLIC, TableInfo, list};
use crate::{Action, keys, sql};

const RUNNING: u8 = 1;
const DONE: u8 = 4;
const SYNCED: u8 = 6;

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Job {
    #[serde(rename = "type")]
    pub(crate) action: Action,
    pub(crate) schema_id: i64,
    pub(crate) table_id: i64,
    pub(crate) query: String,
    pub(crate) sql_mode: u64,
    pub(crate) binlog: Option<Outcome>,
    schema_state: u8,
    raw_args: Value,
    #[serde(skip)]
    pub(crate) start_ts: Ts,
    /// It may be the copy of one that the job table has shown.
    #[serde(skip)]
    pub(crate) is_history: bool,
}

/// The definitions after a job.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(crate) struct Outcome {
    pub schema_version: i64,
    #[serde(rename = "DBInfo")]
    pub db_info: Option<DbInfo>,
    pub table_info: Option<TableInfo>,
    #[serde(deserialize_with = "list")]
    pub multiple_table_infos: Vec<TableInfo>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Head {
    #[serde(rename = "type")]
    action: Action,
    state: u8,
}

/// One step of a rename.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Rename {
    pub table_id: i64,
    /// True only while the job runs.
    pub old_schema_id: i64,
    pub new_schema_id: i64,
    pub new_table_name: Name,
}

impl Job {
    /// The job that a change in [`keys::jobs`] finishes, if it finishes one.
    pub fn finished_by(change: ChangeRef<'_>) -> Result<Option<Self>> {
        let Some((head, text)) = read(change.key, change.value)? else { return Ok(None) };
        let is_history = keys::table_id(change.key) == Some(keys::HISTORY_TABLE);
        let finishes = if is_history {
            // From TiDB 8.0 to 8.2, fast table creation shows nowhere else.
            let creates = [Action::CREATE_TABLE, Action::CREATE_TABLES].contains(&head.action);
            head.state == SYNCED && creates && change.old_value.is_empty()
        } else {
            head.state == DONE
                && read(change.key, change.old_value)?.is_none_or(|(old, _)| old.state != DONE)
        };
        let job = finishes.then(|| parse(change.key, &text)).transpose()?;
        Ok(job.map(|job| Self { start_ts: change.start_ts, is_history, ..job }))
    }

    /// The job in a row of [`keys::running_jobs`], if it has begun to change the schema.
    pub fn running(key: &[u8], value: &[u8]) -> Result<Option<Self>> {
        let row = read(key, value)?.filter(|(head, _)| head.state == RUNNING);
        row.map(|(_, text)| parse(key, &text)).transpose()
    }

    /// The database that it brings back. Its tables are in no job, and must be read from the schema.
    pub fn revives(&self) -> Option<i64> {
        let db = self.binlog.as_ref()?.db_info.as_ref()?;
        (self.action == Action::FLASHBACK_DATABASE).then_some(db.id)
    }

    /// The steps of a rename that has changed the names and is not done yet, with the old names.
    pub(crate) fn early_renames(&self) -> Vec<(Rename, String)> {
        let steps = match self.action {
            _ if self.schema_state != PUBLIC => return Vec::new(),
            Action::RENAME_TABLES => self.renames().unwrap_or_default(),
            Action::RENAME_TABLE => {
                let old = self.raw_args.get(0).or(self.raw_args.get("old_schema_id"));
                let old_schema_id = old.and_then(Value::as_i64).unwrap_or(self.schema_id);
                vec![Rename { table_id: self.table_id, old_schema_id, ..Rename::default() }]
            }
            _ => return Vec::new(),
        };
        // By now the arguments have lost the old names.
        steps.into_iter().zip(sql::renamed_tables(&self.query, self.sql_mode)).collect()
    }

    /// The steps of a rename of several tables.
    pub(crate) fn renames(&self) -> Option<Vec<Rename>> {
        if let Some(steps) = self.raw_args.get("rename_table_infos") {
            return Vec::deserialize(steps).ok();
        }
        let lists = self.raw_args.as_array()?.first_chunk::<4>()?;
        let step = |at: usize| {
            Some(Rename {
                old_schema_id: lists[0].get(at)?.as_i64()?,
                new_schema_id: lists[1].get(at)?.as_i64()?,
                new_table_name: Name::deserialize(lists[2].get(at)?).ok()?,
                table_id: lists[3].get(at)?.as_i64()?,
            })
        };
        (0..lists[3].as_array()?.len()).map(step).collect()
    }
}

/// `None` for no row, and for a row of the table that lies between the two.
fn read(key: &[u8], row: &[u8]) -> Result<Option<(Head, Vec<u8>)>> {
    let column = match keys::table_id(key).filter(|_| !row.is_empty()) {
        Some(keys::JOB_TABLE) => 5,
        Some(keys::HISTORY_TABLE) => 2,
        _ => return Ok(None),
    };
    let text =
        Stored::read(row).and_then(|row| row.bytes(column)).map_err(|why| malformed(key, why))?;
    Ok(Some((parse(key, &text)?, text)))
}

fn parse<T: serde::de::DeserializeOwned>(key: &[u8], text: &[u8]) -> Result<T> {
    serde_json::from_slice(text).map_err(|why| malformed(key, why))
}

fn malformed(key: &[u8], why: impl std::fmt::Display) -> Error {
    let is_history = keys::table_id(key) == Some(keys::HISTORY_TABLE);
    Error::invalid(format!(
        "cannot read the DDL job in table mysql.{} at key \"{}\": {why}",
        if is_history { "tidb_ddl_history" } else { "tidb_ddl_job" },
        Readable(key)
    ))
}
