//! `cli changefeed tables`.

use spanfeed_api::table_model::{
    TablePage, TableState, TableStatus, TablesRequest, Verdict, Verification,
};
use spanfeed_compat::ticdc::Server;
use spanfeed_core::Ts;
use spanfeed_node::admin::Result;

use super::feed_id::Id;
use super::listing::Output;
use crate::cli::terminal;

const PAGE_TABLES: usize = 1000;
/// A node goes on reading a large schema after it has cut a request off.
const TIMEOUTS_MAX: usize = 12;
const COLUMN_NAMES: [&str; 7] =
    ["TABLE", "STATE", "CHECKPOINT", "ROWS SENT", "VERIFIED", "LAST EQUAL", "NOTE"];

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    feed: Id,
    /// Only the tables of this database
    #[arg(long, value_name = "NAME")]
    db: Option<String>,
    /// Only the tables of this name
    #[arg(long, value_name = "NAME")]
    table: Option<String>,
    /// How to print them; json is one object on each line
    #[arg(
        short,
        long,
        value_enum,
        ignore_case = true,
        default_value = "table",
        hide_possible_values = true
    )]
    output: Output,
}

pub async fn execute(server: &Server<'_>, args: Args) -> Result<()> {
    let mut request = TablesRequest {
        db: args.db.unwrap_or_default(),
        table: args.table.unwrap_or_default(),
        after: String::new(),
        limit: Some(PAGE_TABLES),
    };
    let mut lines = vec![COLUMN_NAMES.map(String::from)];
    loop {
        let page = fetch(server, &args.feed.qualified(), &request).await?;
        for table in page.items {
            match args.output {
                Output::Json => terminal::say(spanfeed_api::json::text(0, &table)),
                Output::Table => lines.push(cells(table)),
            }
        }
        let Some(next) = page.next else { break };
        request.after = next;
    }
    if args.output == Output::Table {
        print_aligned(&lines);
    }
    Ok(())
}

async fn fetch(server: &Server<'_>, id: &str, request: &TablesRequest) -> Result<TablePage> {
    let mut timeouts = 0;
    loop {
        match server.tables(id, request).await {
            Err(failure) if failure.is("ErrRequestTimeout") && timeouts < TIMEOUTS_MAX => {
                timeouts += 1
            }
            outcome => return outcome,
        }
    }
}

fn cells(table: TableStatus) -> [String; 7] {
    let mut state = match table.state {
        TableState::Copying => "copying",
        TableState::Replicating => "replicating",
        TableState::Held => "held",
        TableState::Stopped => "stopped",
        TableState::LeftOut => "left-out",
    }
    .to_owned();
    if let Some(percent) = table.copied {
        state += &format!(" {percent}%");
    }
    let checkpoint = table.checkpoint.and_then(|text| text.parse().ok()).map(Ts);
    let verification = table.verification.as_ref();
    let detail = verification.and_then(|it| it.detail.clone());
    let notes = Vec::from_iter(table.reason.into_iter().chain(detail));
    let or_dash = |cell: Option<String>| cell.unwrap_or_else(|| "-".into());
    let cells = [
        format!("{}.{}", table.db, table.table),
        state,
        or_dash(checkpoint.map(|ts| ts.time().to_string())),
        or_dash(table.rows_sent.map(|rows| rows.to_string())),
        or_dash(verification.map(verdict)),
        or_dash(verification.and_then(|it| it.equal_at.clone())),
        notes.join("; "),
    ];
    cells.map(terminal::one_line)
}

fn verdict(verification: &Verification) -> String {
    match verification.verdict {
        Verdict::Equal => "equal".into(),
        Verdict::Different => format!("different ({})", verification.differences),
        Verdict::NotChecked => "not-checked".into(),
    }
}

fn print_aligned(lines: &[[String; 7]]) {
    let width = |column: usize| lines.iter().map(|line| line[column].chars().count()).max();
    let widths = Vec::from_iter((0..COLUMN_NAMES.len()).filter_map(width));
    for line in lines {
        let cells = line.iter().zip(&widths).map(|(cell, &width)| format!("{cell:width$}"));
        terminal::say(Vec::from_iter(cells).join("  ").trim_end());
    }
}
