//! Filters by value hold for exactly the rows that TiDB's own `WHERE` chooses.

use crate::feeds::{Path, ZONE};
use crate::judge::Target;
use crate::script::Script;
use crate::scripts::{run_script, testdata};

/// A table with a set of values for each condition. Each condition concerns only its own set.
pub struct Conditions {
    pub setup: Vec<String>,
    /// Fills the table.
    pub insert: String,
    pub conditions: Vec<String>,
}

impl Conditions {
    pub fn read(db: &str) -> Self {
        let text = |name| std::fs::read_to_string(testdata("conditions").join(name)).unwrap();
        let mut conditions = Vec::new();
        for condition in text("conditions.txt").lines() {
            // The second tells a condition that is false from one that is NULL.
            for tested in [format!("({condition})"), format!("({condition}) IS NULL")] {
                conditions.push(format!("c = {} AND {tested}", conditions.len()));
            }
        }
        let mut setup =
            vec![format!("CREATE DATABASE {db}"), format!("USE {db}"), "SET sql_mode = ''".into()];
        setup.extend(text("values.sql").split_terminator(";\n").map(str::to_owned));
        setup.push("CREATE TABLE t LIKE outside".into());
        setup.push("ALTER TABLE t ADD c INT FIRST".into());
        setup.push("ALTER TABLE t ADD PRIMARY KEY (c, id)".into());
        let sets = Vec::from_iter((0..conditions.len()).map(|c| format!("SELECT {c} AS c")));
        let insert =
            format!("INSERT INTO t SELECT * FROM ({}) sets, outside", sets.join(" UNION ALL "));
        Self { setup, insert, conditions }
    }

    /// Lines of TOML.
    pub fn filters(&self, db: &str) -> Vec<String> {
        let filter = |condition| {
            [
                "[[filter.event-filters]]".to_owned(),
                format!("matcher = ['{db}.t']"),
                format!("ignore-insert-value-expr = {}", serde_json::json!(condition)),
            ]
        };
        self.conditions.iter().flat_map(filter).collect()
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_condition_keeps_out_the_rows_that_the_source_would_delete_by_it() {
    let db = "conditions";
    let conditions = Conditions::read(db);
    let mut settings = conditions.filters(db);
    settings.push("ignore-event = ['delete']".into());
    let mut text = String::from_iter(settings.iter().map(|line| format!("-- setting: {line}\n")));
    text += "-- feed starts\n";
    let deletes = conditions.conditions.iter().map(|it| format!("DELETE FROM t WHERE {it}"));
    let zone = format!("SET time_zone = '{}'", ZONE.trim_start_matches("--tz="));
    let setup = [zone].into_iter().chain(conditions.setup.clone());
    for statement in setup.chain([conditions.insert.clone()]).chain(deletes) {
        text += &format!("{statement};\n");
    }
    let recording = testdata("conditions").join("recording.jsonl.gz");
    let routes = vec![(Path::Direct, Target::Mysql)];
    if let Err(fault) = run_script(&Script::parse(&text), &recording, routes).await {
        panic!("{fault}");
    }
}
