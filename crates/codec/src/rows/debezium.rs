//! `debezium`, in TiCDC's envelope.

mod columns;

use serde_json::{Value as Json, json};
use spanfeed_core::Ts;
use spanfeed_schema::text::{write_integer, write_quoted};
use spanfeed_schema::{
    Action, Column, ColumnType, Ddl, Flags, RowOp, RowValues, TableSchema, Value,
};

use super::{Extent, Form, Format, Written, canal, now_ms, push_json, quoted, sanitised};
use crate::Messages;

const CLUSTER: &str = "default";
const CONNECTOR: &str = "io.debezium.connector.mysql";

/// What follows the payload in a key, and in a value.
pub(super) fn fixed(form: &Form) -> [Vec<u8>; 2] {
    let table = form.table.name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '.', "_");
    let prefix = format!("{CLUSTER}.{}.{table}", sanitised(&form.table.db));
    let fields = |columns: &[usize]| {
        Vec::from_iter(
            columns.iter().map(|&at| columns::schema(&form.format, &form.table.columns[at])),
        )
    };
    let image = |name| {
        with(
            structure(&format!("{prefix}.Value"), true, fields(&form.shown)),
            json!({"field": name}),
        )
    };
    let key = structure(&format!("{prefix}.Key"), false, fields(&form.handle));
    [key, envelope(&prefix, vec![image("before"), image("after")])]
        .map(|schema| ending(&form.format, &schema))
}

pub(super) fn write_row<'a>(
    form: &'a Form,
    row: &RowValues<'_>,
    now_ms: u64,
    messages: &mut Messages,
) -> Written<'a> {
    messages.keys.extend_from_slice(br#"{"payload":"#);
    write_image(form, &form.handle, row.image(), &mut messages.keys)?;
    messages.keys.extend_from_slice(&form.fixed[0]);

    let out = &mut messages.values;
    write_opening(out, &form.table.db, &form.table.name, row.ts, now_ms, row.is_copied);
    out.extend_from_slice(br#","transaction":null,"op":"#);
    out.extend_from_slice(match row.op() {
        RowOp::Insert if row.is_copied => br#""r""#,
        RowOp::Insert => br#""c""#,
        RowOp::Update => br#""u""#,
        RowOp::Delete => br#""d""#,
    });
    if !(row.is_update() && form.format.without_old_values) {
        out.extend_from_slice(br#","before":"#);
        write_image(form, form.columns_of(row, Extent::Whole), &row.old, out)?;
    }
    out.extend_from_slice(br#","after":"#);
    write_image(form, &form.shown, &row.new, out)?;
    out.push(b'}');
    out.extend_from_slice(&form.fixed[1]);
    messages.end(true, true);
    Ok(())
}

pub(super) fn write_ddl(format: &Format, ddl: &Ddl, ts: Ts, messages: &mut Messages) {
    let kind = match ddl.action {
        // Foreign keys and TTL.
        Action(9 | 10 | 65 | 67) | Action::RECOVER_TABLE => return,
        Action::CREATE_TABLE | Action::CREATE_VIEW => "CREATE",
        Action::DROP_TABLE | Action::DROP_VIEW | Action::DROP_INDEX => "DROP",
        _ => "ALTER",
    };
    let old = ddl
        .other
        .iter()
        .filter(|_| ddl.action == Action::RENAME_TABLE)
        .map(|(db, table)| (db, table));
    let id = Vec::from_iter(
        old.chain([(&ddl.db, &ddl.table)]).map(|(db, table)| format!("\"{db}\".\"{table}\"")),
    )
    .join(",");
    let change = json!({"type": kind, "id": id, "table": ddl.result.as_ref().map(describe)});
    let changes = Vec::from_iter(
        (!ddl.table.is_empty() && ddl.action != Action::TRUNCATE_TABLE).then_some(change),
    );

    let key =
        structure(&format!("{CONNECTOR}.SchemaChangeKey"), false, fields("databaseName:string"));
    messages.keys.extend(
        [&br#"{"payload":{"databaseName":"#[..], &quoted(&ddl.db), b"}", &ending(format, &key)]
            .concat(),
    );
    let out = &mut messages.values;
    write_opening(out, &ddl.db, &ddl.table, ts, now_ms(), false);
    out.extend(
        [
            &br#","databaseName":"#[..],
            &quoted(&ddl.db),
            br#","schemaName":null,"ddl":"#,
            &quoted(&ddl.query),
            br#","tableChanges":"#,
        ]
        .concat(),
    );
    push_json(out, &changes.into());
    out.push(b'}');
    out.extend(ending(format, &ddl_schema()));
    messages.end(true, true);
}

pub(super) fn write_watermark(format: &Format, ts: Ts, messages: &mut Messages) {
    let prefix = format!("{CLUSTER}.watermark");
    messages.keys.extend(
        [
            &br#"{"payload":{}"#[..],
            &ending(format, &structure(&format!("{prefix}.Key"), false, Vec::new())),
        ]
        .concat(),
    );
    write_opening(&mut messages.values, "", "", ts, now_ms(), false);
    messages.values.extend(
        [&br#","transaction":null,"op":"m"}"#[..], &ending(format, &envelope(&prefix, Vec::new()))]
            .concat(),
    );
    messages.end(true, true);
}

fn write_opening(out: &mut Vec<u8>, db: &str, table: &str, ts: Ts, now_ms: u64, is_copied: bool) {
    out.extend_from_slice(br#"{"payload":{"source":{"version":"2.4.0.Final","connector":"TiCDC","name":"default","ts_ms":"#);
    write_integer(out, ts.unix_ms());
    out.extend_from_slice(br#","snapshot":"#);
    write_quoted(out, if is_copied { b"true" } else { b"false" });
    out.extend_from_slice(br#","db":"#);
    write_quoted(out, db.as_bytes());
    out.extend_from_slice(br#","table":"#);
    write_quoted(out, table.as_bytes());
    out.extend_from_slice(br#","server_id":0,"gtid":null,"file":"","pos":0,"row":0,"thread":0,"query":null,"commit_ts":"#);
    write_integer(out, ts.0);
    out.extend_from_slice(br#","cluster_id":"default"},"ts_ms":"#);
    write_integer(out, now_ms);
}

/// An image that a row lacks is null.
fn write_image<'a>(
    form: &'a Form,
    shown: &[usize],
    values: &[Value<'_>],
    out: &mut Vec<u8>,
) -> Written<'a> {
    if values.is_empty() {
        out.extend_from_slice(b"null");
        return Ok(());
    }
    let mut written = Ok(());
    form.write_object(out, shown.iter().copied(), |out, at| {
        let column = &form.table.columns[at];
        if let Err(unfit) = columns::write_value(&form.format, column, values[at], out) {
            written = written.and(Err((column, unfit)));
        }
    });
    written
}

fn describe(table: &TableSchema) -> Json {
    let column = |(column, position): (&Column, usize)| {
        let name = [column.type_name(), column.type_attributes()].concat().to_uppercase();
        let is_labelled = matches!(column.kind, ColumnType::Enum | ColumnType::Set);
        json!({
            "name": column.name,
            "jdbcType": canal::jdbc_type(column),
            "nativeType": null,
            "comment": Some(&column.comment).filter(|it| !it.is_empty()),
            "defaultValueExpression": column.default.as_ref().map(|it| if is_labelled { Value::from_text(column, it.as_bytes()).label(column) } else { it.clone() }),
            "enumValues": is_labelled.then(|| Vec::from_iter(column.labels.iter().map(|label| format!("'{label}'")))),
            "typeName": name,
            "typeExpression": name,
            "charsetName": column.collation.split('_').next().filter(|it| !["", "binary"].contains(it)),
            "length": column.length.max(0),
            "scale": (column.scale > 0).then_some(column.scale),
            "position": position,
            "optional": column.has(Flags::NULLABLE),
            "autoIncremented": column.auto_increment,
            "generated": column.auto_increment,
        })
    };
    let primary = table.columns.iter().filter(|column| column.has(Flags::PRIMARY));
    json!({
        "defaultCharsetName": table.charset,
        "primaryKeyColumnNames": Vec::from_iter(primary.map(|column| &column.name)),
        "columns": Vec::from_iter(table.columns.iter().zip(1..).map(column)),
        "comment": null,
    })
}

fn ending(format: &Format, schema: &Json) -> Vec<u8> {
    if format.without_schema { "}".into() } else { format!(r#","schema":{schema}}}"#).into() }
}

fn envelope(prefix: &str, mut images: Vec<Json>) -> Json {
    let block = structure(
        "event.block",
        true,
        fields("id:string total_order:int64 data_collection_order:int64"),
    );
    images.push(source_schema());
    images.extend(fields("op:string ts_ms:int64?"));
    images.push(with(block, json!({"version": 1, "field": "transaction"})));
    with(structure(&format!("{prefix}.Envelope"), false, images), json!({"version": 1}))
}

fn source_schema() -> Json {
    let mut members = fields(
        "version:string connector:string name:string ts_ms:int64 snapshot:string? db:string sequence:string? \
         table:string? server_id:int64 gtid:string? file:string pos:int64 row:int32 thread:int64? query:string?",
    );
    let allowed = json!({"allowed": "true,last,false,incremental"});
    members[4] = with(
        members[4].take(),
        json!({"name": "io.debezium.data.Enum", "version": 1, "parameters": allowed, "default": "false"}),
    );
    with(structure(&format!("{CONNECTOR}.Source"), false, members), json!({"field": "source"}))
}

fn ddl_schema() -> Json {
    let named = |name: &str, members| {
        with(
            structure(&format!("io.debezium.connector.schema.{name}"), name == "Table", members),
            json!({"version": 1}),
        )
    };
    let array = |field: &str, optional: bool, items: Json| json!({"type": "array", "optional": optional, "field": field, "items": items});
    let strings = |field| array(field, true, json!({"type": "string", "optional": false}));
    let mut column = fields(
        "name:string jdbcType:int32 nativeType:int32? typeName:string typeExpression:string? charsetName:string? length:int32? \
         scale:int32? position:int32 optional:boolean? autoIncremented:boolean? generated:boolean? comment:string? \
         defaultValueExpression:string?",
    );
    column.push(strings("enumValues"));
    let mut table = fields("defaultCharsetName:string? comment:string?");
    table.extend([
        strings("primaryKeyColumnNames"),
        array("columns", false, named("Column", column)),
    ]);
    let change = [
        fields("type:string id:string"),
        vec![with(named("Table", table), json!({"field": "table"}))],
    ]
    .concat();
    let members = [
        vec![source_schema()],
        fields("ts_ms:int64 databaseName:string? schemaName:string? ddl:string?"),
        vec![array("tableChanges", false, named("Change", change))],
    ];
    with(
        structure(&format!("{CONNECTOR}.SchemaChangeValue"), false, members.concat()),
        json!({"version": 1}),
    )
}

fn structure(name: &str, optional: bool, fields: Vec<Json>) -> Json {
    json!({"type": "struct", "name": name, "optional": optional, "fields": fields})
}

/// From `name:type`, with a question mark if it is optional.
fn fields(list: &str) -> Vec<Json> {
    let field = |(name, kind): (&str, &str)| json!({"type": kind.trim_end_matches('?'), "optional": kind.ends_with('?'), "field": name});
    list.split(' ').filter_map(|entry| entry.split_once(':')).map(field).collect()
}

/// Adds the members of `more` that are not null.
fn with(mut object: Json, more: Json) -> Json {
    for (name, value) in
        more.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null())
    {
        object[name] = value.clone();
    }
    object
}
