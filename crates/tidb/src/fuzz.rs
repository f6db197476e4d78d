//! Fuzz targets: what TiDB stores, the text of DDL, and the rules that choose and route tables.

use std::collections::BTreeSet;

use serde::de::IgnoredAny;
use spanfeed_core::{ChangeRef, Ts};
use spanfeed_fuzzkit::parts;
use spanfeed_schema::sql::{self, Statement, tokens};
use spanfeed_schema::{
    Action, Column, ColumnType, DateTime, Ddl, Image, RowValues, TableSchema, Time, Value, Zone,
};

use crate::decode::Decoder;
use crate::info::TableInfo;
use crate::rules::Rules;
use crate::{Catalog, DdlJob, Router, SchemaChange, Selection, SelectionConfig, keys};

spanfeed_fuzzkit::targets!(row: 2000, job: 500, statement: 2000, rules: 100, time: 2000);

/// A table's definition, a record key, and its value.
fn row(input: &[u8]) -> Option<()> {
    let [info, key, value] = parts(input);
    let info: TableInfo = serde_json::from_slice(info).ok()?;
    let decoder = Decoder::new(&info, "d", 1, &Zone::named("+08:00").unwrap()).ok()?;
    let table = decoder.schema();
    let mut image = Image::default();
    decoder.decode(key, value, Ts(1), &mut image).ok().filter(|()| !value.is_empty())?;
    let values = Vec::from_iter(image.view().values());
    assert_eq!(values.len(), table.columns.len());
    for (((_, info), column), value) in info.stored_columns().zip(&table.columns).zip(values) {
        // A default is text that TiDB has checked, and passes as it is.
        if let (ColumnType::Json | ColumnType::Vector, Some(json), None) =
            (column.kind, value.as_bytes(), info.origin_text())
        {
            serde_json::from_slice::<IgnoredAny>(json).expect("the value is JSON");
        }
    }
    Some(())
}

/// Databases and tables, one a line, and a job that acts on them.
fn job(input: &[u8]) -> Option<()> {
    let [dbs, tables, job] = parts(input);
    let mut schema_change = SchemaChange::default();
    let mut catalog = Catalog::new(Selection::new(&SelectionConfig::default()).unwrap().into());
    let ids = dbs.split(|&byte| byte == b'\n').map(|db| catalog.add_database(b"", db).ok()?);
    let db = ids.collect::<Option<Vec<_>>>()?[0];
    for table in tables.split(|&byte| byte == b'\n').filter(|line| !line.is_empty()) {
        catalog.add_table(db, b"", table, &mut schema_change).ok()?;
    }
    // A large row of the second format, with the job in column 5.
    let row = [&[0x80, 1, 1, 0, 0, 0, 5, 0, 0, 0], &(job.len() as u32).to_le_bytes()[..], job];
    let key = keys::record(keys::JOB_TABLE, 1);
    let row = row.concat();
    let job = DdlJob::advanced_by(ChangeRef::put(&key, &row, Ts(1))).ok()??;
    let stored = catalog.key_to_read(&job).and(tables.split(|&byte| byte == b'\n').next());
    catalog.apply(job, stored, &mut schema_change).ok()?;
    for ddl in
        schema_change.ddls.into_iter().map(|(_, ddl)| ddl).chain(catalog.creations().flatten())
    {
        assert_eq!(Ddl::decode(&ddl.encode()).as_ref(), Ok(&ddl));
        let Some(table) = ddl.result else { continue };
        assert_eq!(TableSchema::decode(&table.encode()), Ok(table));
    }
    Some(())
}

fn statement(input: &[u8]) -> Option<()> {
    let query = str::from_utf8(input).ok()?;
    let words = |sql: &str| -> BTreeSet<_> {
        let texts = tokens::read(sql, 0).into_iter().map(|token| token.text);
        // Of all words, only this one is ever added.
        texts
            .filter(|text| text.starts_with(char::is_alphanumeric) && text != "TTL_ENABLE")
            .collect()
    };
    // TiDB runs no statement that leaves a quote open.
    let is_closed = tokens::read(&format!("{query}\n;"), 0).last().is_some_and(|it| it.is(";"));
    let portable = Statement::new(query, 0).portable();
    assert!(!is_closed || words(&portable).is_subset(&words(query)), "{portable}");
    for sql_mode in [0, u64::MAX] {
        let statement = Statement::new(query, sql_mode);
        let _ = (statement.for_table(("utf8", "utf8_bin")), statement.skips_validation());
        for part in statement.split() {
            part.for_database(Some(("utf8", "utf8_bin")));
        }
    }
    sql::respell_tables(query, |db, table| Some((table.into(), db.into())));
    for action in [Action::RENAME_TABLE, Action::EXCHANGE_PARTITION] {
        sql::other_table(&Ddl { action, query: query.into(), ..Ddl::default() });
    }
    let quoted = tokens::read(&[sql::name(query), sql::string(query)].join(" "), 0);
    assert_eq!((quoted.len(), &*quoted[0].name()), (2, query));
    Some(())
}

/// Dispatchers, column selectors and event filters as JSON, and a table.
fn rules(input: &[u8]) -> Option<()> {
    let [settings, table] = parts(input);
    let (dispatchers, selectors, event_filters): (Vec<_>, Vec<_>, _) =
        serde_json::from_slice(settings).ok()?;
    let table = TableSchema::decode(table).ok()?;
    let own = Rules::for_tables("", &[table.to_string()], true).ok()?;
    assert!(own.matches(&[&table.db, &table.name]));

    let selection =
        Selection::new(&SelectionConfig { event_filters, ..Default::default() }).ok()?;
    let ddl = Ddl { action: Action::DROP_DATABASE, db: table.db.clone(), ..Ddl::default() };
    let _ = (selection.ignores_ddl(&ddl, Ts(1)), selection.ignores_rows(&table.db, &table.name));
    let router = Router::new(&dispatchers, &selectors, false).ok()?;
    if let Some(topic) = router.topic(&table.db, &table.name) {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
        assert!(topic.len() <= 249 && topic.bytes().all(is_plain), "{topic}");
    }
    let row =
        RowValues { new: vec![Value::Bytes(input); table.columns.len()], ..RowValues::default() };
    let partitioner = router.route(&table).ok()?.partitioner;
    assert!(partitioner.partition(&table, &row, &Zone::default(), 3) < 3);
    Some(())
}

/// The text of a date, a time or both.
fn time(input: &[u8]) -> Option<()> {
    let column = Column { kind: ColumnType::Timestamp, ..Column::default() };
    let value = Value::from_text(&column, input);
    let zone = Zone::named("-08:00").unwrap();
    let _ = (zone.show(&column, value), zone.read(&column, value));
    let mut text = Vec::new();
    if let Some(time) = Time::parse(input) {
        time.write(&mut text);
        assert_eq!(Time::parse(&text), Some(time));
    } else {
        let date_time = DateTime::parse(input)?;
        date_time.unix_micros()?;
        date_time.write(&mut text);
        assert_eq!(DateTime::parse(&text), Some(date_time));
    }
    Some(())
}
