//! The steps of one seed: a few tables, and then a few episodes of DDL and transactions.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use super::catalog::{Catalog, Table};
use super::columns::COLLATIONS;
use super::ddl::{KINDS, Kind, Maker};
use super::tables;
use crate::fault::Outcome;
use crate::run::Run;
use crate::script::{Statement, Step, TableName};
use crate::source::values::{Values, one_in, pick};
use crate::source::writer::Writer;

const EPISODES: u32 = 7;
/// To find a DDL that the source takes.
const TRIES_MAX: usize = 4;
/// The first two write, and the last runs the DDL.
const SESSIONS: [&str; 3] = ["a", "b", "c"];
pub const DDL_SESSION: &str = SESSIONS[2];
const SETTINGS: [&str; 14] = [
    "time_zone = '+08:00'",
    "time_zone = '-03:30'",
    "time_zone = 'America/New_York'",
    "sql_mode = ''",
    "sql_mode = 'ANSI'",
    "sql_mode = 'NO_BACKSLASH_ESCAPES'",
    "sql_mode = 'ALLOW_INVALID_DATES,NO_AUTO_VALUE_ON_ZERO'",
    "sql_mode = 'TRADITIONAL'",
    "foreign_key_checks = OFF",
    "tidb_row_format_version = 1",
    "tidb_enable_async_commit = OFF, tidb_enable_1pc = OFF",
    "allow_auto_random_explicit_insert = ON",
    "default_collation_for_utf8mb4 = utf8mb4_general_ci",
    "tidb_enable_row_level_checksum = ON",
];

pub struct Seed {
    /// The kinds of DDL that the source took.
    pub accepted: BTreeSet<&'static str>,
    pub random: Rng,
    pub databases: [String; 2],
    /// Its feeds run beside the source, as a copy needs that a command asks for.
    is_live: bool,
    /// By session.
    current_databases: BTreeMap<&'static str, String>,
    /// How many more chances to start the feed are passed over. `None` once it has started.
    start_delay: Option<u32>,
}

impl Seed {
    pub fn new(number: u64, is_live: bool) -> Self {
        Self {
            accepted: BTreeSet::new(),
            random: Rng::with_seed(number),
            databases: [format!("seed{number}"), format!("Seed{number}_B")],
            is_live,
            current_databases: BTreeMap::new(),
            start_delay: Some(0),
        }
    }

    pub fn databases(&self) -> BTreeSet<String> {
        self.databases.iter().map(|name| name.to_lowercase()).collect()
    }

    /// A copy starts later: between two episodes, or in the middle of a DDL.
    pub fn choose_copy(&mut self) -> bool {
        let delay = self.random.u32(1..14);
        let is_copy = one_in(&mut self.random, 3) && self.is_live;
        if is_copy {
            self.start_delay = Some(delay);
        }
        is_copy
    }

    pub async fn play(&mut self, run: &mut Run) -> Outcome {
        self.disturb(run).await?;
        for database in self.databases.clone() {
            self.create_database(run, &database).await;
        }
        for session in SESSIONS {
            self.change_database(run, session).await;
            self.change_setting(run, session).await;
        }
        for name in ["t1", "T2"] {
            self.create_table(run, name).await;
        }
        for _ in 0..EPISODES {
            self.disturb(run).await?;
            let session = pick(&mut self.random, &SESSIONS);
            match self.random.u32(..4) {
                0 => self.change_database(run, session).await,
                1 => self.change_setting(run, session).await,
                _ => {}
            }
            self.episode(run).await?;
            if self.start_delay.is_none() && one_in(&mut self.random, 5) {
                run.step(Step::Compare).await?;
            }
        }
        if self.start_delay.is_some() {
            run.step(Step::FeedStarts).await?;
        }
        run.finish().await
    }

    /// A line for each table whose rows and indexes disagree in the source itself.
    pub async fn damage_in_source(&self, run: &mut Run) -> String {
        let mut lines = String::new();
        for table in Catalog::read(run.inspector(), &self.databases).await.tables {
            let check = format!("ADMIN CHECK TABLE {}", table.quoted());
            if let Err(refusal) = run.inspector().try_query(&check).await {
                lines += &format!("\nthe source fails {check}: {refusal}");
            }
        }
        lines
    }

    pub fn can_ask_for_copy(&self) -> bool {
        self.is_live && self.start_delay.is_none()
    }

    async fn episode(&mut self, run: &mut Run) -> Outcome {
        let mut catalog = Catalog::read(run.inspector(), &self.databases).await;
        while catalog.tables.is_empty() {
            self.create_table(run, "t3").await;
            catalog = Catalog::read(run.inspector(), &self.databases).await;
        }
        match self.random.u32(..35) {
            0 => self.large_transaction(run, &catalog.tables).await,
            1..=5 => self.transactions(run, &catalog.tables).await,
            6..=10 => self.cause_copy(run, &catalog.tables).await?,
            _ => {
                for _ in 0..TRIES_MAX {
                    if self.try_ddl(run, &catalog).await? {
                        break;
                    }
                }
            }
        }
        Ok(())
    }

    /// Starts the feed when its time has come, and kills it now and then.
    pub async fn disturb(&mut self, run: &mut Run) -> Outcome {
        let is_kill = one_in(&mut self.random, 14);
        let is_caught_up = self.random.bool();
        match self.start_delay {
            Some(0) => run.step(Step::FeedStarts).await?,
            None if is_kill => {
                if is_caught_up {
                    run.step(Step::CatchUp).await?;
                }
                run.step(Step::Kill).await?;
            }
            _ => {}
        }
        self.start_delay = self.start_delay.and_then(|delay| delay.checked_sub(1));
        Ok(())
    }

    /// Whether the source began a job or took the statement.
    async fn try_ddl(&mut self, run: &mut Run, catalog: &Catalog) -> Outcome<bool> {
        let name = self.any_table(&catalog.tables);
        let table = Table::read(run.inspector(), &name).await;
        let name = self.any_table(&catalog.tables);
        let other = Table::read(run.inspector(), &name).await;
        let kinds = Vec::from_iter(KINDS.iter().flat_map(|kind| vec![kind; kind.weight]));
        let (kind, sql, preparations, named) = loop {
            let kind: &Kind = pick(&mut self.random, &kinds);
            let mut maker = Maker {
                random: &mut self.random,
                databases: &self.databases,
                current_database: &self.current_databases[DDL_SESSION],
                catalog,
                table: &table,
                other: &other,
                preparations: Vec::new(),
                named: Vec::new(),
            };
            if let Some(sql) = (kind.make)(&mut maker) {
                break (kind, sql, maker.preparations, maker.named);
            }
        };
        for sql in preparations {
            if run.execute(Statement::new(DDL_SESSION, sql)).await.is_err() {
                return Ok(false);
            }
        }
        let ddl = Statement::new(DDL_SESSION, sql);
        let step_count = run.transcript.steps.len();
        let (was_held, is_accepted) = if named.is_empty() || ddl.verb() == "CREATE" {
            (false, run.execute(ddl).await.is_ok())
        } else {
            self.step_through(run, &named, ddl).await?
        };
        if !was_held && !is_accepted {
            run.transcript.forget_ddl_since(step_count);
            return Ok(false);
        }
        if is_accepted {
            self.accepted.insert(kind.name);
        }
        if kind.name == "drop database" {
            self.create_database(run, &self.databases[1].clone()).await;
            self.change_database(run, DDL_SESSION).await;
        }
        self.write(run, "a", &named, 3).await;
        Ok(true)
    }

    /// Writes in each state. Says whether there was any, and whether the source took the statement.
    async fn step_through(
        &mut self,
        run: &mut Run,
        tables: &[TableName],
        ddl: Statement,
    ) -> Outcome<(bool, bool)> {
        // This transaction commits under a newer schema than it wrote by.
        let is_straddling = one_in(&mut self.random, 5);
        if is_straddling {
            let mode = pick(&mut self.random, &["BEGIN OPTIMISTIC", "BEGIN PESSIMISTIC"]);
            send(run, "b", mode).await;
            self.write(run, "b", tables, 2).await;
        }
        run.step(Step::Hold(tables.to_vec(), ddl)).await?;
        let was_held = run.is_holding();
        if is_straddling {
            send(run, "b", "COMMIT").await;
        }
        while run.is_holding() {
            self.write(run, "a", tables, 2).await;
            self.disturb(run).await?;
            run.step(Step::NextState).await?;
        }
        run.transcript.steps.push(Step::Release);
        Ok((was_held, run.release().await))
    }

    /// Two transactions that overlap. The pessimistic one ends first, or the other would wait for its locks.
    async fn transactions(&mut self, run: &mut Run, tables: &[TableName]) {
        send(run, "a", "BEGIN PESSIMISTIC").await;
        send(run, "b", "BEGIN OPTIMISTIC").await;
        self.write(run, "a", tables, 2).await;
        self.write(run, "b", tables, 3).await;
        match self.random.u32(..3) {
            0 => {
                send(run, "a", "SAVEPOINT s").await;
                self.write(run, "a", tables, 1).await;
                send(run, "a", "ROLLBACK TO s").await;
            }
            1 => {
                let table = self.any_table(tables).quoted();
                send(run, "a", &format!("SELECT 1 FROM {table} FOR UPDATE")).await;
            }
            _ => {}
        }
        self.write(run, "a", tables, 2).await;
        for session in ["a", "b"] {
            send(run, session, pick(&mut self.random, &["COMMIT", "COMMIT", "ROLLBACK"])).await;
        }
    }

    async fn large_transaction(&mut self, run: &mut Run, tables: &[TableName]) {
        let table = self.any_table(tables);
        let writer = Writer::new(run.inspector(), &table, Values::Tame, &mut self.random).await;
        let Some(mut writer) = writer else { return };
        let statements = [writer.insert_many(), writer.update_all()];
        let (begin, end) = match self.random.u32(..4) {
            0 => ("BEGIN PESSIMISTIC", "ROLLBACK"),
            1 => ("SET tidb_dml_type = bulk", "SET tidb_dml_type = standard"),
            _ => ("BEGIN OPTIMISTIC", "COMMIT"),
        };
        for sql in [begin, &statements[0], &statements[1], end] {
            send(run, "a", sql).await;
        }
    }

    pub async fn write(
        &mut self,
        run: &mut Run,
        session: &str,
        tables: &[TableName],
        count: usize,
    ) {
        if tables.is_empty() {
            return;
        }
        for _ in 0..count {
            let table = self.any_table(tables);
            let writer = Writer::new(run.inspector(), &table, Values::Wild, &mut self.random).await;
            if let Some(sql) = writer.map(|mut writer| writer.any()) {
                send(run, session, &sql).await;
            }
        }
    }

    async fn create_database(&mut self, run: &mut Run, name: &str) {
        let mut sql = format!("CREATE DATABASE {name}");
        if one_in(&mut self.random, 4) {
            sql += &format!(" COLLATE {}", pick(&mut self.random, &COLLATIONS));
        }
        send(run, DDL_SESSION, &sql).await;
    }

    pub async fn create_table(&mut self, run: &mut Run, name: &str) -> TableName {
        let table = TableName::new(&self.databases[self.random.usize(..2)], name);
        for _ in 0..TRIES_MAX {
            let step_count = run.transcript.steps.len();
            let sql =
                format!("CREATE TABLE {} {}", table.quoted(), tables::definition(&mut self.random));
            if run.execute(Statement::new(DDL_SESSION, sql)).await.is_ok() {
                break;
            }
            run.transcript.forget_ddl_since(step_count);
        }
        let writer = Writer::new(run.inspector(), &table, Values::Wild, &mut self.random).await;
        if let Some(sql) = writer.map(|mut writer| writer.insert(8)) {
            send(run, "a", &sql).await;
        }
        table
    }

    async fn change_database(&mut self, run: &mut Run, session: &'static str) {
        let database = self.databases[self.random.usize(..2)].clone();
        send(run, session, &format!("USE {}", database.to_uppercase())).await;
        self.current_databases.insert(session, database);
    }

    async fn change_setting(&mut self, run: &mut Run, session: &str) {
        send(run, session, &format!("SET {}", pick(&mut self.random, &SETTINGS))).await;
    }

    pub fn any_table(&mut self, tables: &[TableName]) -> TableName {
        tables[self.random.usize(..tables.len())].clone()
    }
}

/// A statement that the source refuses is just dropped.
async fn send(run: &mut Run, session: &str, sql: &str) {
    let _ = run.execute(Statement::new(session, sql)).await;
}
