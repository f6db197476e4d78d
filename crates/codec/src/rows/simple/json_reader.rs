//! Reads messages of JSON.

use std::collections::BTreeMap;

use serde::Deserialize;
use spanfeed_core::Ts;

use super::message::{Cell, Cells, Checksums, DdlMessage, Parsed, ParsedRow, check_version};
use super::schema::Schema;
use crate::text::read_json;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Object {
    version: i64,
    database: String,
    table: String,
    r#type: String,
    sql: String,
    commit_ts: u64,
    schema_version: u64,
    claim_check_location: String,
    handle_key_only: bool,
    checksum: Option<Checksums>,
    data: Members,
    old: Members,
    table_schema: Option<Schema>,
    pre_table_schema: Option<Schema>,
}

type Members = BTreeMap<String, Option<Member>>;

#[derive(Deserialize)]
#[serde(untagged)]
enum Member {
    Text(String),
    Timestamp { location: String, value: String },
}

pub fn read(value: &[u8]) -> Result<Parsed, String> {
    let object: Object = read_json("the value", value)?;
    check_version(object.version)?;
    let ts = Ts(object.commit_ts);
    Ok(match &*object.r#type {
        "WATERMARK" => Parsed::Watermark(ts),
        "BOOTSTRAP" => Parsed::Bootstrap(object.table_schema.ok_or("it has no tableSchema")?),
        "INSERT" | "UPDATE" | "DELETE" => Parsed::Row(ParsedRow {
            db: object.database,
            table: object.table,
            schema_version: object.schema_version,
            ts,
            claim: object.claim_check_location,
            is_key_only: object.handle_key_only,
            checksums: object.checksum,
            new: cells(object.data),
            old: cells(object.old),
        }),
        _ => Parsed::Ddl(Box::new(DdlMessage {
            kind: object.r#type,
            sql: object.sql,
            ts,
            schema: object.table_schema,
            schema_before: object.pre_table_schema,
        })),
    })
}

fn cells(members: Members) -> Cells {
    let cell = |member| match member {
        None => Cell::Null,
        Some(Member::Text(text)) => Cell::Text(text),
        Some(Member::Timestamp { location, value }) => Cell::Timestamp { location, text: value },
    };
    members.into_iter().map(|(name, member)| (name, cell(member))).collect()
}
