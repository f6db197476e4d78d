//! `debezium`, as TiCDC writes it, but that NULL stays null in a column with a default.

use serde_json::{Value, json};
use spanfeed_core::Ts;
use spanfeed_table::stream::{Cell, Row};
use spanfeed_table::text::{
    Moment, parse, parse_duration, write_float, write_integer, write_quoted,
};
use spanfeed_table::{Action, Column, Ddl, Flags, Kind, Table};

use super::{Form, Format, Written, canal, now_ms, push_json, quoted, sanitised};
use crate::{Messages, write_base64};

const CLUSTER: &str = "default";
const CONNECTOR: &str = "io.debezium.connector.mysql";

/// What follows the payload in a key, and in a value.
pub(super) fn fixed(form: &Form) -> [Vec<u8>; 2] {
    let table = form.table.name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '.', "_");
    let prefix = format!("{CLUSTER}.{}.{table}", sanitised(&form.table.db));
    let fields = |columns: &[usize]| {
        Vec::from_iter(
            columns.iter().map(|&at| column_schema(&form.format, &form.table.columns[at])),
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
    row: &Row<'_>,
    now_ms: u64,
    messages: &mut Messages,
) -> Written<'a> {
    let mut unfit = None;
    let mut image = |out: &mut Vec<u8>, name: &str, columns: &[usize], cells: &[Cell<'_>]| {
        out.extend_from_slice(name.as_bytes());
        if cells.is_empty() {
            return out.extend_from_slice(b"null");
        }
        form.write_object(out, columns.iter().copied(), |out, at| {
            let column = &form.table.columns[at];
            unfit = unfit.or(write_value(column, cells[at], out).is_none().then_some(column));
        });
    };
    image(&mut messages.keys, r#"{"payload":"#, &form.handle, row.image());
    messages.keys.extend_from_slice(&form.fixed[0]);

    let out = &mut messages.values;
    write_opening(out, &form.table.db, &form.table.name, row.ts, now_ms);
    out.extend_from_slice(br#","transaction":null,"op":"#);
    out.extend_from_slice(row.choose([br#""c""#, br#""u""#, br#""d""#]));
    if !(row.is_update() && form.format.without_old_values) {
        image(out, r#","before":"#, form.columns_of(row, super::Extent::Whole), &row.old);
    }
    image(out, r#","after":"#, &form.shown, &row.new);
    out.push(b'}');
    out.extend_from_slice(&form.fixed[1]);
    messages.end(true, true);
    unfit.map_or(Ok(()), Err)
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
    write_opening(out, &ddl.db, &ddl.table, ts, now_ms());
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
    write_opening(&mut messages.values, "", "", ts, now_ms());
    messages.values.extend(
        [&br#","transaction":null,"op":"m"}"#[..], &ending(format, &envelope(&prefix, Vec::new()))]
            .concat(),
    );
    messages.end(true, true);
}

fn write_opening(out: &mut Vec<u8>, db: &str, table: &str, ts: Ts, now_ms: u64) {
    out.extend_from_slice(br#"{"payload":{"source":{"version":"2.4.0.Final","connector":"TiCDC","name":"default","ts_ms":"#);
    write_integer(out, ts.unix_ms());
    out.extend_from_slice(br#","snapshot":"false","db":"#);
    write_quoted(out, db.as_bytes());
    out.extend_from_slice(br#","table":"#);
    write_quoted(out, table.as_bytes());
    out.extend_from_slice(br#","server_id":0,"gtid":null,"file":"","pos":0,"row":0,"thread":0,"query":null,"commit_ts":"#);
    write_integer(out, ts.0);
    out.extend_from_slice(br#","cluster_id":"default"},"ts_ms":"#);
    write_integer(out, now_ms);
}

/// `None` if the cell is not of the column's type.
fn write_value(column: &Column, cell: Cell<'_>, out: &mut Vec<u8>) -> Option<()> {
    let Some(cell) = cell else {
        out.extend_from_slice(b"null");
        return Some(());
    };
    let mut base64 = |bytes: &[u8]| {
        out.push(b'"');
        write_base64(out, bytes);
        out.push(b'"');
    };
    match column.kind {
        _ if column.holds_bytes() => base64(cell),
        Kind::Bit if column.length > 1 => base64(
            &parse::<u64>(cell)?.to_le_bytes()[..(column.length.min(64) as usize).div_ceil(8)],
        ),
        Kind::Bit => out.extend_from_slice(if cell == b"0" { b"false" } else { b"true" }),
        Kind::Enum | Kind::Set => write_quoted(out, column.label(cell).as_bytes()),
        kind if kind.is_counted() => write_integer(out, parse::<i128>(cell)? as i64),
        Kind::Float => write_float(out, parse::<f32>(cell)?),
        Kind::Double | Kind::Decimal => write_float(out, parse::<f64>(cell)?),
        Kind::Time => write_integer(out, parse_duration(cell)?),
        Kind::Timestamp => {
            let moment = Moment::parse(cell).filter(|moment| moment.civil().is_some());
            let text =
                moment.map_or("1970-01-01 00:00:00".into(), |_| String::from_utf8_lossy(cell));
            write_quoted(out, (text.replace(' ', "T") + "Z").as_bytes());
        }
        Kind::Date | Kind::Datetime => {
            let mut moment = Moment::parse(cell)?;
            moment.year += [2000, 1900, 0][[70, 100].partition_point(|&from| from <= moment.year)];
            let unit = if column.kind == Kind::Date {
                86_400_000_000
            } else if column.scale <= 3 {
                1000
            } else {
                1
            };
            match moment.unix_micros() {
                None if column.has(Flags::NULLABLE) => out.extend_from_slice(b"null"),
                micros => write_integer(out, micros.unwrap_or(0).div_euclid(unit)),
            }
        }
        _ => write_quoted(out, cell),
    }
    Some(())
}

fn column_schema(format: &Format, column: &Column) -> Value {
    let (kind, name) = match (column.kind, column.has(Flags::UNSIGNED)) {
        (Kind::Tiny, _) | (Kind::Small, false) => ("int16", ""),
        (Kind::Small | Kind::Medium, _) | (Kind::Int, false) => ("int32", ""),
        (Kind::Int | Kind::Big, _) => ("int64", ""),
        (Kind::Float, _) if column.scale < 0 => ("float", ""),
        (Kind::Float | Kind::Double | Kind::Decimal, _) => ("double", ""),
        (Kind::Date, _) => ("int32", "time.Date"),
        (Kind::Datetime, _) => {
            ("int64", if column.scale <= 3 { "time.Timestamp" } else { "time.MicroTimestamp" })
        }
        (Kind::Timestamp, _) => ("string", "time.ZonedTimestamp"),
        (Kind::Time, _) => ("int64", "time.MicroTime"),
        (Kind::Year, _) => ("int32", "time.Year"),
        (Kind::Enum, _) => ("string", "data.Enum"),
        (Kind::Set, _) => ("string", "data.EnumSet"),
        (Kind::Bit, _) if column.length > 1 => ("bytes", "data.Bits"),
        (Kind::Bit, _) => ("boolean", ""),
        (Kind::Json, _) => ("string", "data.Json"),
        (Kind::Vector, _) => ("string", "data.TiDBVectorFloat32"),
        _ => ("string", ""),
    };
    let default = column.default.as_deref().and_then(|text| {
        let is_now = !column.kind.is_string() && text.eq_ignore_ascii_case("CURRENT_TIMESTAMP");
        let mut out = Vec::new();
        write_value(
            column,
            Some(if is_now { "1970-01-01 00:00:00" } else { text }.as_bytes()),
            &mut out,
        )?;
        serde_json::from_slice::<Value>(&out).ok()
    });
    let parameters = match name {
        "data.Enum" | "data.EnumSet" => Some(json!({"allowed": column.labels.join(",")})),
        "data.Bits" => Some(json!({"length": column.length.to_string()})),
        _ => None,
    };
    let optional = json!({
        "name": (!name.is_empty()).then(|| format!("io.debezium.{name}")),
        "version": (!name.is_empty() && column.kind != Kind::Vector).then_some(1),
        "parameters": parameters,
        "default": default,
        "tidb_type": format.extension.then(|| [column.type_name(), column.type_attributes()].concat()),
    });
    with(
        json!({"type": kind, "optional": column.has(Flags::NULLABLE), "field": column.name}),
        optional,
    )
}

fn describe(table: &Table) -> Value {
    let column = |(column, position): (&Column, usize)| {
        let name = [column.type_name(), column.type_attributes()].concat().to_uppercase();
        let is_labelled = matches!(column.kind, Kind::Enum | Kind::Set);
        json!({
            "name": column.name,
            "jdbcType": canal::jdbc_type(column),
            "nativeType": null,
            "comment": Some(&column.comment).filter(|it| !it.is_empty()),
            "defaultValueExpression": column.default.as_ref().map(|it| if is_labelled { column.label(it.as_bytes()) } else { it.clone() }),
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

fn ending(format: &Format, schema: &Value) -> Vec<u8> {
    if format.without_schema { "}".into() } else { format!(r#","schema":{schema}}}"#).into() }
}

fn envelope(prefix: &str, mut images: Vec<Value>) -> Value {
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

fn source_schema() -> Value {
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

fn ddl_schema() -> Value {
    let named = |name: &str, members| {
        with(
            structure(&format!("io.debezium.connector.schema.{name}"), name == "Table", members),
            json!({"version": 1}),
        )
    };
    let array = |field: &str, optional: bool, items: Value| json!({"type": "array", "optional": optional, "field": field, "items": items});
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

fn structure(name: &str, optional: bool, fields: Vec<Value>) -> Value {
    json!({"type": "struct", "name": name, "optional": optional, "fields": fields})
}

/// From `name:type`, with a question mark if it is optional.
fn fields(list: &str) -> Vec<Value> {
    let field = |(name, kind): (&str, &str)| json!({"type": kind.trim_end_matches('?'), "optional": kind.ends_with('?'), "field": name});
    list.split(' ').filter_map(|entry| entry.split_once(':')).map(field).collect()
}

/// Adds the members of `more` that are not null.
fn with(mut object: Value, more: Value) -> Value {
    for (name, value) in
        more.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null())
    {
        object[name] = value.clone();
    }
    object
}
