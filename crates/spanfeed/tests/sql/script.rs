//! Scripts: SQL for the source, with directives in comments.

use std::collections::BTreeSet;
use std::fmt;

use regex::Regex;
use serde::{Deserialize, Serialize};
use spanfeed_testkit::sql::quoted;

/// The feeds' rules leave out the tables whose names begin with this.
pub const OUTSIDE: &str = "outside";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Script {
    /// The feed starts with `--copy`. Otherwise the statements before its start run on the target too.
    pub is_copy: bool,
    /// The source may refuse any statement.
    pub is_lenient: bool,
    /// Lines of TOML that follow the rules in each feed's file.
    pub settings: String,
    /// Databases that no feed carries, and that show what a target must hold.
    pub models: BTreeSet<String>,
    pub steps: Vec<Step>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    Sql(Statement),
    /// Starts a DDL on these tables, and holds it in its first state.
    Hold(Vec<TableName>, Statement),
    /// Lets the held DDL take one step.
    NextState,
    /// Lets the held DDL finish.
    Release,
    /// Inserts, updates and deletes through the columns that clients see now.
    Write(Vec<TableName>),
    /// Holds a DDL in each of its states in turn, and writes in each and after the last.
    WriteInEachState(Vec<TableName>, Statement),
    FeedStarts,
    Kill,
    CatchUp,
    Compare,
    /// Starts the feeds again with a rule for this table, whose name begins with [`OUTSIDE`].
    AddRule(TableName),
    /// Starts the feeds again with `--resync-table`.
    Resync(TableName),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Statement {
    /// Empty for the default session.
    pub session: String,
    pub sql: String,
    pub must_be_refused: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TableName {
    pub database: String,
    pub table: String,
}

impl Script {
    pub fn parse(text: &str) -> Self {
        let mut parser = Parser::default();
        for line in text.lines() {
            match line.strip_prefix("-- ") {
                Some(comment) => parser.read_comment(comment.trim()),
                None => parser.read_sql(line),
            }
        }
        assert_eq!(parser.unfinished.trim(), "", "the last statement has no semicolon");
        assert!(parser.script.steps.contains(&Step::FeedStarts), "`-- feed starts` is missing");
        parser.script
    }

    /// Those that it creates, in lower case. The feed carries these, and no other run may use them.
    pub fn databases(&self) -> BTreeSet<String> {
        let creation = Regex::new(r"(?i)^CREATE DATABASE (?:IF NOT EXISTS )?`?(\w+)").unwrap();
        let name = |sql| Some(creation.captures(sql)?[1].to_lowercase());
        plain_sql(&self.steps).filter_map(name).collect()
    }

    pub fn sets_globals(&self) -> bool {
        plain_sql(&self.steps).any(|sql| sql.starts_with("SET GLOBAL"))
    }

    /// Whether it asks the feeds for a copy, which is always of the present.
    pub fn asks_for_copies(&self) -> bool {
        self.steps.iter().any(|step| matches!(step, Step::AddRule(_) | Step::Resync(_)))
    }

    /// Takes out a DDL that came after so many steps, and that the source refused before it began a job.
    pub fn forget_ddl_since(&mut self, step_count: usize) {
        let mut later = self.steps.split_off(step_count);
        later.retain(|step| match step {
            Step::Sql(statement) => !statement.is_ddl(),
            _ => !matches!(step, Step::Hold(..) | Step::Release),
        });
        self.steps.extend(later);
    }

    /// What the target must have run before the feed starts.
    pub fn target_setup(&self) -> Vec<String> {
        if self.is_copy {
            return Vec::new();
        }
        let start = self.steps.iter().position(|step| *step == Step::FeedStarts).unwrap_or(0);
        plain_sql(&self.steps[..start]).map(str::to_owned).collect()
    }
}

fn plain_sql(steps: &[Step]) -> impl Iterator<Item = &str> {
    steps.iter().filter_map(|step| match step {
        Step::Sql(statement) => Some(statement.sql.as_str()),
        _ => None,
    })
}

impl Statement {
    pub fn new(session: &str, sql: impl Into<String>) -> Self {
        Self { session: session.into(), sql: sql.into(), must_be_refused: false }
    }

    /// Its first word, in upper case.
    pub fn verb(&self) -> String {
        self.sql.split_whitespace().next().unwrap_or_default().to_uppercase()
    }

    pub fn is_ddl(&self) -> bool {
        ["CREATE", "ALTER", "DROP", "RENAME", "TRUNCATE", "FLASHBACK"]
            .contains(&self.verb().as_str())
    }
}

impl TableName {
    pub fn new(database: &str, table: &str) -> Self {
        Self { database: database.into(), table: table.into() }
    }

    pub fn quoted(&self) -> String {
        format!("{}.{}", quoted(&self.database), quoted(&self.table))
    }
}

#[derive(Default)]
struct Parser {
    script: Script,
    /// The text since the last semicolon.
    unfinished: String,
    /// The quote that is open at the end of `unfinished`.
    quote: Option<char>,
    /// What the comments since the last statement say of the next.
    next: Option<(DdlStep, Vec<TableName>)>,
    is_next_refused: bool,
}

type DdlStep = fn(Vec<TableName>, Statement) -> Step;

impl Parser {
    fn read_comment(&mut self, comment: &str) {
        let steps = &mut self.script.steps;
        match comment.split_once(": ") {
            Some(("hold", tables)) => self.next = Some((Step::Hold, table_names(tables))),
            Some(("write in each state", tables)) => {
                self.next = Some((Step::WriteInEachState, table_names(tables)));
            }
            Some(("write", tables)) => steps.push(Step::Write(table_names(tables))),
            Some(("setting", line)) => self.script.settings += &format!("{line}\n"),
            Some(("models", names)) => self.script.models.extend(names.split(' ').map(Into::into)),
            Some(("add rule", table)) => steps.push(Step::AddRule(table_name(table))),
            Some(("resync", table)) => steps.push(Step::Resync(table_name(table))),
            _ => match comment {
                "copy" => self.script.is_copy = true,
                "lenient" => self.script.is_lenient = true,
                "refused" => self.is_next_refused = true,
                "next state" => steps.push(Step::NextState),
                "release" => steps.push(Step::Release),
                "feed starts" => steps.push(Step::FeedStarts),
                "kill" => steps.push(Step::Kill),
                "catch up" => steps.push(Step::CatchUp),
                "compare" => steps.push(Step::Compare),
                _ => assert!(
                    comment.ends_with(['.', ',']),
                    "no directive, and no sentence: {comment}"
                ),
            },
        }
    }

    fn read_sql(&mut self, line: &str) {
        let mut characters = line.chars();
        while let Some(character) = characters.next() {
            if character == ';' && self.quote.is_none() {
                self.finish_statement();
                continue;
            }
            self.unfinished.push(character);
            match (self.quote, character) {
                (None, '\'' | '"' | '`') => self.quote = Some(character),
                (Some('\'' | '"'), '\\') => self.unfinished.extend(characters.next()),
                (Some(open), _) if open == character => self.quote = None,
                _ => {}
            }
        }
        self.unfinished.push(' ');
    }

    fn finish_statement(&mut self) {
        let text = std::mem::take(&mut self.unfinished);
        let named = text.trim().strip_prefix('@').and_then(|rest| rest.split_once(' '));
        let (session, sql) = named.unwrap_or(("", text.trim()));
        let must_be_refused = std::mem::take(&mut self.is_next_refused);
        let statement = Statement { must_be_refused, ..Statement::new(session, sql) };
        self.script.steps.push(match self.next.take() {
            Some((step, tables)) => step(tables, statement),
            None => Step::Sql(statement),
        });
    }
}

fn table_names(list: &str) -> Vec<TableName> {
    list.split_whitespace().map(table_name).collect()
}

fn table_name(word: &str) -> TableName {
    let (database, table) = word.split_once('.').expect("a table is named as database.table");
    TableName::new(database, table)
}

impl fmt::Display for Script {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_copy {
            writeln!(f, "-- copy")?;
        }
        if self.is_lenient {
            writeln!(f, "-- lenient")?;
        }
        self.steps.iter().try_for_each(|step| writeln!(f, "{step}"))
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let list =
            |tables: &[TableName]| Vec::from_iter(tables.iter().map(ToString::to_string)).join(" ");
        match self {
            Self::Sql(statement) => write!(f, "{statement}"),
            Self::Hold(tables, ddl) => write!(f, "-- hold: {}\n{ddl}", list(tables)),
            Self::NextState => write!(f, "-- next state"),
            Self::Release => write!(f, "-- release"),
            Self::Write(tables) => write!(f, "-- write: {}", list(tables)),
            Self::WriteInEachState(tables, ddl) => {
                write!(f, "-- write in each state: {}\n{ddl}", list(tables))
            }
            Self::FeedStarts => write!(f, "-- feed starts"),
            Self::Kill => write!(f, "-- kill"),
            Self::CatchUp => write!(f, "-- catch up"),
            Self::Compare => write!(f, "-- compare"),
            Self::AddRule(table) => write!(f, "-- add rule: {table}"),
            Self::Resync(table) => write!(f, "-- resync: {table}"),
        }
    }
}

impl fmt::Display for Statement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.must_be_refused {
            writeln!(f, "-- refused")?;
        }
        if !self.session.is_empty() {
            write!(f, "@{} ", self.session)?;
        }
        write!(f, "{};", self.sql)
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.database, self.table)
    }
}

#[test]
fn a_printed_script_reads_back_the_same() {
    let text = r"-- copy
CREATE DATABASE Shop;
-- feed starts
@a INSERT INTO `t;` VALUES ('a;''b', '\\', '\';');
-- hold: shop.t shop.u
-- refused
@b ALTER TABLE t ADD UNIQUE (v);
-- next state
-- kill
-- release
";
    let script = Script::parse(text);
    assert_eq!(script.steps.len(), 7);
    assert_eq!(Vec::from_iter(script.databases()), ["shop"]);
    assert_eq!(script.to_string(), text);
}
