//! Folding a log of tables. A model of the source writes it, and a strict model of a target restores it.

use std::collections::BTreeMap;

use fastrand::Rng;
use spanfeed_schema::definition::{
    Change, ColumnDefinition, Definition, Exchange, Method, Partition, Partitioning,
    TableDefinition,
};
use spanfeed_schema::{
    Action, Column, ColumnType, Ddl, DdlEvent, Image, ImageRef, PhysicalTable, RowRef, TableEvent,
    TableEventBuilder, TableSchema, Value,
};
use spanfeed_tidb::keys;

use super::*;
use crate::InputBuilder;

/// The place of a row's partition, and its value. Tables have no key, so rows can repeat.
type Content = (usize, i64);
/// By name. Each table's rows are sorted.
type Tables = BTreeMap<String, Vec<Content>>;

#[derive(Default)]
struct Source {
    tables: BTreeMap<String, SourceTable>,
    events: TableEventBuilder,
    ts: u64,
    last_id: i64,
    /// By physical id, the schema of its last row.
    schemas: BTreeMap<i64, Arc<PhysicalTable>>,
    /// What a target's owner would load at each change of a type.
    dumps: BTreeMap<Ts, Vec<Content>>,
}

#[derive(Clone)]
struct SourceTable {
    /// One for a plain table, and two for a partitioned one.
    parts: Vec<Part>,
    /// Rises with each DDL. Schemas have it as their charset, and definitions as their comment.
    version: u32,
    kind: ColumnType,
}

#[derive(Clone)]
struct Part {
    id: i64,
    /// By row id.
    rows: BTreeMap<i64, i64>,
}

#[derive(Default)]
struct Target {
    tables: Tables,
    versions: BTreeMap<String, String>,
}

impl Source {
    fn create(&mut self, name: &str, parts: usize) {
        let parts = Vec::from_iter((0..parts).map(|_| self.new_part()));
        let table = SourceTable { parts, version: 0, kind: ColumnType::Int };
        let change = Change { after: definition(table.define(name)), ..Change::default() };
        self.tables.insert(name.into(), table);
        self.push_ddl(Action::CREATE_TABLE, change);
    }

    fn drop_table(&mut self, name: &str) {
        let before = definition(self.tables.remove(name).unwrap().define(name));
        self.push_ddl(Action::DROP_TABLE, Change { before, ..Change::default() });
    }

    fn rename(&mut self, from: &str, to: &str) {
        let table = self.tables.remove(from).unwrap();
        let change = altered(table.define(from), table.define(to));
        self.tables.insert(to.into(), table);
        self.push_ddl(Action::RENAME_TABLE, change);
    }

    fn truncate(&mut self, name: &str) {
        let parts = Vec::from_iter((0..self.tables[name].parts.len()).map(|_| self.new_part()));
        let change = self.alter(name, |table| table.parts = parts);
        self.push_ddl(Action::TRUNCATE_TABLE, change);
    }

    fn truncate_first_partition(&mut self, name: &str) {
        let part = self.new_part();
        let change = self.alter(name, |table| table.parts[0] = part);
        self.push_ddl(Action::TRUNCATE_PARTITION, change);
    }

    /// The rows of the first partition get other record keys, and no change says so.
    fn reorganize(&mut self, name: &str) {
        let mut part = self.new_part();
        part.rows = (0..).zip(self.tables[name].parts[0].rows.values().copied()).collect();
        let change = self.alter(name, |table| table.parts[0] = part);
        self.push_ddl(Action::REORGANIZE_PARTITION, change);
    }

    fn exchange(&mut self, name: &str, plain_name: &str) {
        let mut plain = self.tables.remove(plain_name).unwrap();
        let mut change =
            self.alter(name, |table| std::mem::swap(&mut table.parts[0], &mut plain.parts[0]));
        change.exchange = Some(Exchange { plain: plain.define(plain_name), ..Exchange::default() });
        self.tables.insert(plain_name.into(), plain);
        self.push_ddl(Action::EXCHANGE_PARTITION, change);
    }

    /// It leaves the rows as they are.
    fn change_comment(&mut self, name: &str) {
        let change = self.alter(name, |_| {});
        self.push_ddl(Action::SEVERAL_CHANGES, change);
    }

    /// Every row gets another value, and no change says so.
    fn change_type(&mut self, name: &str) {
        let change = self.alter(name, |table| {
            let is_int = table.kind == ColumnType::Int;
            table.kind = if is_int { ColumnType::Varchar } else { ColumnType::Int };
            for value in table.parts.iter_mut().flat_map(|part| part.rows.values_mut()) {
                *value += 100;
            }
        });
        self.push_ddl(Action::SEVERAL_CHANGES, change);
        self.dumps.insert(Ts(self.ts), self.tables[name].contents());
    }

    /// Inserts, updates or, with `None`, deletes.
    fn write(&mut self, name: &str, place: usize, row_id: i64, value: Option<i64>) {
        let table = self.tables.get_mut(name).unwrap();
        let part = &mut table.parts[place];
        let old = match value {
            Some(value) => part.rows.insert(row_id, value),
            None => part.rows.remove(&row_id),
        };
        if old.is_none() && value.is_none() {
            return;
        }
        let [old, new] = [old, value].map(|value| {
            let cells = value.into_iter().flat_map(|value| [place as i64, value]);
            Image::from_iter(cells.map(Value::Int))
        });
        let schema = TableSchema {
            name: name.into(),
            charset: table.version.to_string(),
            columns: vec![Column { kind: ColumnType::Int, ..Column::default() }; 2],
            ..TableSchema::default()
        };
        self.ts += 1;
        let key = keys::record(part.id, row_id);
        let ts = Ts(self.ts);
        let row = RowRef { key: &key, old: old.view(), new: new.view(), ts, start_ts: Ts(1) };
        if self.schemas.get(&part.id).is_none_or(|last| last.schema != schema) {
            self.schemas.insert(part.id, Arc::new(PhysicalTable { id: part.id, schema }));
        }
        self.events.push_row(&self.schemas[&part.id], row);
    }

    fn take_random_step(&mut self, rng: &mut Rng) {
        let name = rng.choice(["a", "b", "c", "d"]).unwrap();
        let other = rng.choice(["a", "b", "c", "d", "e"]).unwrap();
        let parts_of = |name: &str| self.tables.get(name).map(|table| table.parts.len());
        let Some(parts) = parts_of(name) else { return self.create(name, rng.usize(1..=2)) };
        match (rng.u32(..2000), parts, parts_of(other)) {
            (0, ..) => self.drop_table(name),
            (1, ..) => self.truncate(name),
            (2, ..) => self.change_type(name),
            (3, 2, _) => self.truncate_first_partition(name),
            (4, 2, _) => self.reorganize(name),
            (5..10, ..) => self.change_comment(name),
            (10..20, 2, Some(1)) => self.exchange(name, other),
            (20..30, _, None) => self.rename(name, other),
            (30, _, Some(_)) => self.drop_table(other),
            _ => {
                let value = (rng.u8(..4) > 0).then(|| rng.i64(0..5));
                self.write(name, rng.usize(..parts), rng.i64(0..60), value);
            }
        }
    }

    fn contents(&self) -> Tables {
        self.tables.iter().map(|(name, table)| (name.clone(), table.contents())).collect()
    }

    /// Logs all that has happened, and lets the log be folded up to `floor`.
    async fn log(&mut self, writer: &Writer, floor: u64) {
        for event in self.events.finish(&Budget::default()) {
            writer.outbox.send(Input::Table(event));
        }
        assert!(writer.send("", self.ts, &[]).confirmed().await);
        writer.checkpoint.store(floor, SeqCst);
        self.ts = Ts(self.ts).plus(Duration::from_secs(1)).0;
        assert!(writer.send("", self.ts, &[]).confirmed().await);
    }

    fn new_part(&mut self) -> Part {
        self.last_id += 1;
        Part { id: self.last_id, rows: BTreeMap::new() }
    }

    fn alter(&mut self, name: &str, alter: impl FnOnce(&mut SourceTable)) -> Change {
        let table = self.tables.get_mut(name).unwrap();
        let before = table.define(name);
        table.version += 1;
        alter(table);
        altered(before, table.define(name))
    }

    fn push_ddl(&mut self, action: Action, change: Change) {
        self.ts += 1;
        let ddl = Ddl { action, change: Some(change.into()), ..Ddl::default() };
        self.events.push_ddl(DdlEvent::new(ddl, Ts(self.ts), Ts(1), 0));
    }
}

impl SourceTable {
    fn define(&self, name: &str) -> TableDefinition {
        let partition = |part: &Part| Partition { id: part.id, ..Partition::default() };
        let partitioning = Partitioning {
            method: Method::Range,
            expression: String::new(),
            columns: Vec::new(),
            partitions: self.parts.iter().map(partition).collect(),
        };
        let column = Column { kind: self.kind, ..Column::default() };
        TableDefinition {
            name: name.into(),
            comment: self.version.to_string(),
            columns: vec![ColumnDefinition { column, ..ColumnDefinition::default() }],
            partitioning: (self.parts.len() > 1).then_some(partitioning),
            ..TableDefinition::default()
        }
    }

    fn contents(&self) -> Vec<Content> {
        let mut rows = Vec::new();
        for (place, part) in self.parts.iter().enumerate() {
            rows.extend(part.rows.values().map(|value| (place, *value)));
        }
        rows.sort();
        rows
    }
}

fn definition(table: TableDefinition) -> Option<Definition> {
    Some(Definition::Table(table.into()))
}

fn altered(before: TableDefinition, after: TableDefinition) -> Change {
    Change { before: definition(before), after: definition(after), ..Change::default() }
}

impl Target {
    async fn restore(log: &Log, through: Ts, source: &Source) -> Tables {
        let mut target = Self::default();
        for event in history(log, through).await {
            match event {
                TableEvent::Rows(rows) => {
                    for row in rows {
                        target.write(&row.table().schema, row.view());
                    }
                }
                TableEvent::Ddl(event) => target.run(&event, source),
                TableEvent::Added(_) | TableEvent::Dropped(_) => {}
            }
        }
        for rows in target.tables.values_mut() {
            rows.sort();
        }
        target.tables
    }

    fn write(&mut self, schema: &TableSchema, row: RowRef<'_>) {
        assert_eq!(self.versions[&schema.name], schema.charset, "the schema at {}", row.ts);
        let rows = self.tables.get_mut(&schema.name).unwrap();
        if let Some(old) = content(row.old) {
            let found = rows.iter().position(|present| *present == old);
            rows.swap_remove(found.expect("each delete finds its row"));
        }
        rows.extend(content(row.new));
    }

    fn run(&mut self, event: &DdlEvent, source: &Source) {
        let change = event.ddl.change.as_ref().unwrap();
        let mut rows = match &change.before {
            Some(before) => self.tables.remove(before.names().1).unwrap(),
            None => Vec::new(),
        };
        let Some(Definition::Table(after)) = &change.after else { return };
        match event.ddl.action {
            Action::TRUNCATE_TABLE => rows.clear(),
            Action::TRUNCATE_PARTITION => rows.retain(|(place, _)| *place > 0),
            _ => {}
        }
        if let Some(exchange) = &change.exchange {
            let leaving = rows.extract_if(.., |(place, _)| *place == 0).collect();
            rows.extend(self.tables.insert(exchange.plain.name.clone(), leaving).unwrap());
        }
        if let Some(dump) = source.dumps.get(&event.ts) {
            rows.clone_from(dump);
        }
        self.tables.insert(after.name.clone(), rows);
        self.versions.insert(after.name.clone(), after.comment.clone());
    }
}

fn content(image: ImageRef<'_>) -> Option<Content> {
    match Vec::from_iter(image.values())[..] {
        [Value::Int(place), Value::Int(value)] => Some((place as usize, value)),
        [] => None,
        _ => panic!("{image:?}"),
    }
}

/// The base, and the changes after it.
async fn history(log: &Log, through: Ts) -> Vec<TableEvent> {
    let manifest = log.manifest().await.unwrap();
    let mut files = log.base(&manifest).await.unwrap();
    files.extend(log.catalog(&manifest, manifest.floor, through).await.unwrap().files);
    // Each file must do without the schemas of the others.
    for file in &files {
        read(Merge::new(log, vec![file.clone()], Ts::ZERO, Ts::MAX, 0)).await;
    }
    read(Merge::new(log, files, manifest.floor, through, 0)).await
}

async fn read(merge: Merge) -> Vec<TableEvent> {
    let mut merge = merge.in_mode(Mode::Table);
    let mut builder = InputBuilder::new(Mode::Table);
    while merge.advance().await.unwrap() {
        builder.push_merged(&merge).unwrap();
    }
    let event = |input| match input {
        Input::Table(event) => event,
        other => panic!("{other:?}"),
    };
    builder.finish(&Budget::default()).into_iter().map(event).collect()
}

fn archive() -> Feed {
    let mut feed = Feed { mode: Mode::Table, ..Feed::new(false) };
    feed.settings.retention = Some(Duration::from_millis(1));
    feed
}

fn count_base_files(feed: &Feed) -> usize {
    let files = std::fs::read_dir(feed.dir.path().join("feed/files")).into_iter().flatten();
    let names = files.map(|file| file.unwrap().file_name().into_string().unwrap());
    names.filter(|name| name.ends_with(".base")).count()
}

/// Folds all of `script`, which has the table `t` with two partitions and the plain table `u`. An
/// insert is shown as `t+1`, a delete as `t-1`, and a DDL as `|`.
async fn check(script: impl FnOnce(&mut Source), expected: &str) {
    let feed = archive();
    let writer = feed.writer(1, Span::all(), 0);
    let mut source = Source { ts: Ts::from_parts(1000, 0).0, ..Source::default() };
    source.create("t", 2);
    source.create("u", 1);
    script(&mut source);
    let floor = source.ts;
    source.log(&writer, floor).await;
    feed.wait(|it| it.floor == Ts(floor)).await;
    assert_eq!(count_base_files(&feed), 1, "no run of a sort is left");

    let mut words = Vec::new();
    for event in history(&feed.log, Ts::MAX).await.into_iter().skip(2) {
        let TableEvent::Rows(rows) = event else {
            words.push("|".to_owned());
            continue;
        };
        for row in rows {
            let name = &row.table().schema.name;
            words.extend(content(row.view().old).map(|(_, value)| format!("{name}-{value}")));
            words.extend(content(row.view().new).map(|(_, value)| format!("{name}+{value}")));
        }
    }
    assert_eq!(words.join(" "), expected);
    let base = feed.log.base(&feed.log.manifest().await.unwrap()).await.unwrap();
    let rest = read(Merge::new(&feed.log, base, Ts(floor - 1), Ts::MAX, 0).resuming()).await;
    assert!(rest.iter().map(TableEvent::count).sum::<usize>() <= 1, "{rest:?}");
    assert_eq!(Target::restore(&feed.log, Ts::MAX, &source).await, source.contents());
}

#[tokio::test]
async fn each_row_keeps_its_last_image_under_the_name_that_it_was_written_to() {
    let script = |source: &mut Source| {
        for row_id in 1..=4 {
            source.write("u", 0, row_id, Some(7));
        }
        source.write("u", 0, 1, Some(1));
        source.change_comment("u");
        source.rename("u", "v");
        source.write("v", 0, 1, Some(2));
        source.write("v", 0, 2, None);
    };
    check(script, "u+7 u+7 | | v+2").await;
}

#[tokio::test]
async fn the_rows_of_what_is_dropped_or_truncated_go_wherever_they_were_written() {
    let script = |source: &mut Source| {
        source.write("t", 0, 1, Some(1));
        source.write("t", 1, 1, Some(2));
        source.write("u", 0, 1, Some(3));
        source.exchange("t", "u");
        source.rename("u", "v");
        source.drop_table("v");
    };
    check(script, "t+2 u+3 | | |").await;

    let script = |source: &mut Source| {
        source.write("t", 0, 1, Some(1));
        source.write("t", 1, 1, Some(2));
        source.write("u", 0, 1, Some(3));
        source.truncate_first_partition("t");
        source.truncate("u");
        source.write("u", 0, 1, Some(4));
    };
    check(script, "t+2 | | u+4").await;
}

#[tokio::test]
async fn a_row_that_a_ddl_has_rewritten_keeps_its_image_from_before_and_the_delete_of_that() {
    let script = |source: &mut Source| {
        source.write("t", 0, 9, Some(1));
        source.write("u", 0, 1, Some(2));
        source.reorganize("t");
        source.change_type("u");
        for value in [3, 4] {
            source.write("t", 0, 0, Some(value));
            source.write("u", 0, 1, Some(value));
        }
    };
    check(script, "t+1 u+2 | | t-1 u-102 t+4 u+4").await;
}

/// A target deletes the rows that such a DDL carries, and must find them.
#[tokio::test]
async fn rows_from_before_a_change_of_type_outlast_a_truncation() {
    let script = |source: &mut Source| {
        source.write("u", 0, 1, Some(1));
        source.change_type("u");
        source.write("u", 0, 2, Some(2));
        source.truncate("u");
    };
    check(script, "u+1 | |").await;
}

#[tokio::test]
async fn rows_stay_if_a_filter_has_kept_their_removal_from_the_log() {
    let feed = archive();
    let writer = feed.writer(1, Span::all(), 0);
    let mut source = Source { ts: Ts::from_parts(1000, 0).0, ..Source::default() };
    source.create("u", 1);
    source.write("u", 0, 1, Some(1));
    let truncated = source.new_part();
    source.tables.get_mut("u").unwrap().parts[0] = truncated;
    source.write("u", 0, 1, Some(2));
    source.tables.get_mut("u").unwrap().parts[0].rows.clear();
    source.write("u", 0, 1, Some(3));
    let floor = source.ts;
    source.log(&writer, floor).await;
    feed.wait(|it| it.floor == Ts(floor)).await;
    assert_eq!(Target::restore(&feed.log, Ts::MAX, &source).await["u"], [(0, 1), (0, 2), (0, 3)]);
}

/// The first round is many times the memory for a fold. Each floor lies inside a file, and each
/// writer is killed during its fold, or just after it.
#[tokio::test]
async fn a_restore_is_the_source_at_the_floor_and_after_it_whatever_the_ddl_and_across_kills() {
    let feed = archive();
    let mut rng = Rng::with_seed(1);
    let mut source = Source { ts: Ts::from_parts(1000, 0).0, ..Source::default() };
    let mut writer = feed.writer(1, Span::all(), 0);
    for (writer_id, steps) in (2..).zip([16_000, 2000, 2000, 2000, 2000]) {
        let mut moments = Vec::new();
        for steps in [steps, 200, 200] {
            for _ in 0..steps {
                source.take_random_step(&mut rng);
            }
            moments.push((source.ts, source.contents()));
        }
        let floor = moments[0].0;
        let base_files = count_base_files(&feed);
        source.log(&writer, floor).await;
        feed.wait(|it| it.floor == Ts(floor) || count_base_files(&feed) > base_files).await;
        writer.task.abort();
        writer = feed.writer(writer_id, Span::all(), source.ts);

        let manifest = feed.wait(|it| it.writers[0].id == writer_id && it.floor == Ts(floor)).await;
        assert!(manifest.is_whole());
        for (ts, expected) in moments {
            assert!(Target::restore(&feed.log, Ts(ts), &source).await == expected, "at {ts}");
        }
    }
}
