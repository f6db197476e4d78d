//! DDL jobs, as rows of TiDB's job table and of its history.

use serde::Deserialize;
use serde_json::Value;
use spanfeed_core::key::Readable;
use spanfeed_core::{ChangeRef, Error, Result, Ts};
use spanfeed_schema::{Action, Zone};

use crate::decode::StoredRow;
use crate::info::{DbInfo, Name, PUBLIC, TableInfo, list};
use crate::{Selection, keys};

/// A job's states.
const RUNNING: u8 = 1;
const ROLLING_BACK: u8 = 2;
const ROLLED_BACK: u8 = 3;
const DONE: u8 = 4;
const CANCELLED: u8 = 5;
const SYNCED: u8 = 6;

/// A job after one of its steps. TiDB commits a step together with the job's row.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct DdlJob {
    pub(crate) id: i64,
    #[serde(rename = "type")]
    pub(crate) action: Action,
    pub(crate) schema_id: i64,
    pub(crate) table_id: i64,
    /// This and `table_name` are in lower case.
    schema_name: String,
    table_name: String,
    pub(crate) query: String,
    pub(crate) sql_mode: u64,
    pub(crate) binlog: Option<Outcome>,
    raw_args: Value,
    bdr_role: String,
    /// Not zero if a feed ran the statement.
    cdc_write_source: u64,
    reorg_meta: Option<Reorganization>,
    #[serde(skip)]
    now: Stage,
    /// Before the step.
    #[serde(skip)]
    earlier: Stage,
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

/// How far a job is.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Stage {
    #[serde(rename = "type")]
    action: Action,
    state: u8,
    schema_state: u8,
    multi_schema_info: Option<SeveralChanges>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct SeveralChanges {
    revertible: bool,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Reorganization {
    location: Option<Location>,
}

/// The time zone of the session that gave the statement.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Location {
    name: String,
    /// In seconds. Unless it is 0, the name means nothing.
    offset: i32,
}

/// One step of a rename.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Rename {
    pub table_id: i64,
    pub new_schema_id: i64,
    pub new_table_name: Name,
}

impl DdlJob {
    /// The job that a change in [`keys::jobs`] takes a step further, if it does.
    pub fn advanced_by(change: ChangeRef<'_>) -> Result<Option<Self>> {
        let Some((now, text)) = read(change.key, change.value)? else { return Ok(None) };
        let earlier = read(change.key, change.old_value)?.map(|(stage, _)| stage);
        let is_history = keys::table_id(change.key) == Some(keys::HISTORY_TABLE);
        let advances = if is_history {
            // From TiDB 8.0 to 8.2, fast table creation shows nowhere else.
            let creates = [Action::CREATE_TABLE, Action::CREATE_TABLES].contains(&now.action);
            now.state == SYNCED && creates && earlier.is_none()
        } else {
            (RUNNING..=CANCELLED).contains(&now.state)
                && earlier.as_ref().is_none_or(|stage| stage.state != DONE)
        };
        let job = advances.then(|| parse(change.key, &text)).transpose()?;
        let earlier = earlier.unwrap_or_default();
        let start_ts = change.start_ts;
        Ok(job.map(|job| Self { now, earlier, start_ts, is_history, ..job }))
    }

    /// Takes a pair of [`keys::jobs_under_way`]. A job that cannot concern `selection` gives none.
    pub fn statement_if_running(
        key: &[u8],
        value: &[u8],
        selection: &Selection,
    ) -> Result<Option<String>> {
        match read(key, value)? {
            Some((stage, text)) if [RUNNING, ROLLING_BACK].contains(&stage.state) => {
                let job: Self = parse(key, &text)?;
                Ok(job.may_concern(selection).then_some(job.query))
            }
            _ => Ok(None),
        }
    }

    fn may_concern(&self, selection: &Selection) -> bool {
        let has_other_names = matches!(
            self.action,
            Action::RENAME_TABLE
                | Action::RENAME_TABLES
                | Action::EXCHANGE_PARTITION
                | Action::CREATE_TABLES
        );
        if has_other_names || self.schema_name.is_empty() || selection.is_case_sensitive {
            true
        } else if self.table_name.is_empty() {
            selection.chooses_database(&self.schema_name)
        } else {
            selection.chooses_name(&self.schema_name, &self.table_name)
        }
    }

    /// The database that it brings back. Its tables are in no job, and must be read from the schema.
    pub fn revives(&self) -> Option<i64> {
        let db = self.binlog.as_ref()?.db_info.as_ref()?;
        (self.action == Action::FLASHBACK_DATABASE && self.is_done()).then_some(db.id)
    }

    /// Whether a client gave it to a cluster that `ADMIN SET BDR ROLE PRIMARY` has marked.
    pub(crate) fn is_of_primary_cluster(&self) -> bool {
        self.bdr_role == "primary" && self.cdc_write_source == 0
    }

    pub(crate) fn is_at_initial_change(&self) -> bool {
        ![RUNNING, ROLLING_BACK].contains(&self.earlier.state)
    }

    pub(crate) fn is_done(&self) -> bool {
        [DONE, SYNCED].contains(&self.now.state)
    }

    pub(crate) fn is_rolling_back(&self) -> bool {
        [ROLLING_BACK, ROLLED_BACK, CANCELLED].contains(&self.now.state)
    }

    pub(crate) fn has_ended(&self) -> bool {
        (ROLLED_BACK..=SYNCED).contains(&self.now.state)
    }

    /// Whether a drop has taken its object from clients.
    pub(crate) fn has_hidden(&self) -> bool {
        self.now.state == RUNNING && (1..PUBLIC).contains(&self.now.schema_state)
    }

    /// Whether this is the step of a rename that changes the names. Newer releases take one more.
    pub(crate) fn renames_now(&self) -> bool {
        let has_renamed = |stage: &Stage| {
            stage.state == DONE || (stage.state == RUNNING && stage.schema_state == PUBLIC)
        };
        has_renamed(&self.now) && !has_renamed(&self.earlier)
    }

    /// Whether this is the step at which the changes of one statement all show at once.
    pub(crate) fn passes_point_of_no_return(&self) -> bool {
        let is_revertible =
            |stage: &Stage| stage.multi_schema_info.as_ref().is_some_and(|it| it.revertible);
        is_revertible(&self.earlier) && !is_revertible(&self.now)
    }

    /// That of the session which gave the statement, if the job says and this machine knows it.
    pub(crate) fn zone(&self) -> Option<Zone> {
        let name = match self.reorg_meta.as_ref()?.location.as_ref()? {
            Location { name, offset: 0 } if !name.is_empty() => name.clone(),
            Location { offset, .. } => {
                let sign = if *offset < 0 { '-' } else { '+' };
                let minutes = offset.unsigned_abs() / 60;
                format!("{sign}{:02}:{:02}", minutes / 60, minutes % 60)
            }
        };
        Zone::named(&name).ok()
    }

    /// The steps of a rename of several tables.
    pub(crate) fn renames(&self) -> Option<Vec<Rename>> {
        if let Some(steps) = self.raw_args.get("rename_table_infos") {
            return Vec::deserialize(steps).ok();
        }
        let lists = self.raw_args.as_array()?.first_chunk::<4>()?;
        let step = |at: usize| {
            Some(Rename {
                new_schema_id: lists[1].get(at)?.as_i64()?,
                new_table_name: Name::deserialize(lists[2].get(at)?).ok()?,
                table_id: lists[3].get(at)?.as_i64()?,
            })
        };
        (0..lists[3].as_array()?.len()).map(step).collect()
    }
}

/// `None` for no row, and for a row of the table that lies between the two.
fn read(key: &[u8], row: &[u8]) -> Result<Option<(Stage, Vec<u8>)>> {
    if row.is_empty() {
        return Ok(None);
    }
    let column = match keys::table_id(key) {
        Some(keys::JOB_TABLE) => 5,
        Some(keys::HISTORY_TABLE) => 2,
        _ => return Ok(None),
    };
    let text = StoredRow::read(row)
        .and_then(|row| row.bytes(column))
        .map_err(|why| malformed(key, why))?;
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
