//! Episodes after which a feed must copy a table. They do not wait for that copy, so later ones cross it.

use super::catalog::Table;
use super::seed::{DDL_SESSION, Seed};
use crate::fault::Outcome;
use crate::run::Run;
use crate::script::{OUTSIDE, Statement, Step, TableName};
use crate::source::values::pick;

pub const KINDS: [&str; 5] = [FLASHBACK, RENAME_IN, EXCHANGE_IN, ADD_RULE, RESYNC];
const FLASHBACK: &str = "flashback table";
const RENAME_IN: &str = "rename into the rules";
const EXCHANGE_IN: &str = "exchange into the rules";
const ADD_RULE: &str = "add a rule";
const RESYNC: &str = "resync";

impl Seed {
    pub async fn cause_copy(&mut self, run: &mut Run, tables: &[TableName]) -> Outcome {
        let kinds = if self.can_ask_for_copy() { &KINDS[..] } else { &KINDS[..3] };
        let kind = pick(&mut self.random, kinds);
        let inside = self.any_table(tables);
        let number = self.random.u32(1000..);
        let outside = format!("{OUTSIDE}{number}");
        let copied = match kind {
            FLASHBACK => flash_back(run, inside).await,
            RENAME_IN => {
                let table = self.create_table(run, &outside).await;
                let renamed = TableName::new(&inside.database, &format!("t{number}"));
                let rename = format!("RENAME TABLE {} TO {}", table.quoted(), renamed.quoted());
                run_all(run, [rename]).await.then_some(renamed)
            }
            EXCHANGE_IN => self.exchange_in(run, inside, &outside).await,
            ADD_RULE => {
                let table = self.create_table(run, &outside).await;
                run.step(Step::AddRule(table.clone())).await?;
                Some(table)
            }
            _ => resync(run, inside).await?,
        };
        let Some(copied) = copied else { return Ok(()) };
        self.accepted.insert(kind);
        let copied = [copied];
        self.write(run, "a", &copied, 3).await;
        self.disturb(run).await?;
        self.write(run, "a", &copied, 3).await;
        Ok(())
    }

    /// Swaps a partition of `inside` for a new table that holds some of its rows.
    async fn exchange_in(
        &mut self,
        run: &mut Run,
        inside: TableName,
        name: &str,
    ) -> Option<TableName> {
        let definition = Table::read(run.inspector(), &inside).await;
        definition.partitioning()?;
        let partition = self.random.choice(definition.names("PARTITION", ""));
        let partition = partition.unwrap_or("p0".into());
        let plain = TableName::new(&inside.database, name).quoted();
        let table = inside.quoted();
        let list = definition.stored_columns();
        let statements = [
            format!("CREATE TABLE {plain} LIKE {table}"),
            format!("ALTER TABLE {plain} REMOVE PARTITIONING"),
            format!(
                "INSERT IGNORE INTO {plain} ({list}) SELECT {list} FROM {table} PARTITION ({partition}) LIMIT 2"
            ),
            format!("ALTER TABLE {table} EXCHANGE PARTITION {partition} WITH TABLE {plain}"),
        ];
        run_all(run, statements).await.then_some(inside)
    }
}

async fn flash_back(run: &mut Run, table: TableName) -> Option<TableName> {
    let statements = ["DROP", "FLASHBACK"].map(|verb| format!("{verb} TABLE {}", table.quoted()));
    run_all(run, statements).await.then_some(table)
}

async fn resync(run: &mut Run, table: TableName) -> Outcome<Option<TableName>> {
    if Table::read(run.inspector(), &table).await.create.contains("TEMPORARY") {
        return Ok(None);
    }
    // A feed takes no such request during its first copy.
    run.step(Step::CatchUp).await?;
    run.step(Step::Resync(table.clone())).await?;
    Ok(Some(table))
}

/// Stops at the first that the source refuses, and says whether it took them all.
async fn run_all(run: &mut Run, statements: impl IntoIterator<Item = String>) -> bool {
    for sql in statements {
        if run.execute(Statement::new(DDL_SESSION, sql)).await.is_err() {
            return false;
        }
    }
    true
}
