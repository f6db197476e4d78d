//! The schemas of Debezium's envelopes, in Kafka Connect's notation.

use serde_json::{Value as Json, json};

pub const CONNECTOR: &str = "io.debezium.connector.mysql";

pub fn envelope(prefix: &str, mut images: Vec<Json>) -> Json {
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

pub fn ddl_schema() -> Json {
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

pub fn structure(name: &str, optional: bool, fields: Vec<Json>) -> Json {
    json!({"type": "struct", "name": name, "optional": optional, "fields": fields})
}

/// From `name:type`, with a question mark if it is optional.
pub fn fields(list: &str) -> Vec<Json> {
    let field = |(name, kind): (&str, &str)| {
        let optional = kind.ends_with('?');
        json!({"type": kind.trim_end_matches('?'), "optional": optional, "field": name})
    };
    list.split(' ').filter_map(|entry| entry.split_once(':')).map(field).collect()
}

/// Adds the members of `more` that are not null.
pub fn with(mut object: Json, more: Json) -> Json {
    for (name, value) in
        more.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null())
    {
        object[name] = value.clone();
    }
    object
}
