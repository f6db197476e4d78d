//! `cli --server`: TiCDC's commands with its output, carried out by a node.

use spanfeed_api::model::ResumeRequest;
use spanfeed_api::{Credentials, Failure};
use spanfeed_compat::ticdc::Server;
use spanfeed_core::Ts;
use spanfeed_node::admin::Result;

use super::changefeed::Command as Changefeed;
use super::command::{CaptureCommand, Command, ProcessorCommand, TsoCommand};
use super::dialog::{print, refusal, say_explanation};
use super::listing::{self, Output, Row};
use super::tables;
use crate::cli::terminal::say;

pub async fn execute(url: &str, credentials: &Credentials, command: Command) -> Result<()> {
    let server = Server::new(url, credentials)?;
    match command {
        Command::Changefeed(command) => changefeed(&server, *command).await?,
        Command::Capture(CaptureCommand::List) => print(&server.captures().await?),
        Command::Processor(ProcessorCommand::List) => print(&server.processors().await?),
        Command::Processor(ProcessorCommand::Query { feed, capture_id }) => {
            print(&server.processor(&feed.changefeed_id, &capture_id).await?);
        }
        Command::Tso(TsoCommand::Query) => say(server.now().await?),
        Command::Import(_) | Command::Unsafe(_) => return Err(needs_pd()),
    }
    Ok(())
}

async fn changefeed(server: &Server<'_>, command: Changefeed) -> Result<()> {
    match command {
        Changefeed::Create(args) => {
            let request = args.request_for_tables(server.now().await?)?;
            server.create(&request).await?;
            announce(server, "Create changefeed successfully!", &request.changefeed_id).await?;
        }
        Changefeed::Update(args) => match args.confirmed_request(server.now().await?)? {
            None => say("No update to changefeed."),
            Some(request) => {
                server.update(&request).await?;
                let headline = "Update changefeed config successfully! ";
                announce(server, headline, &request.changefeed_id).await?;
            }
        },
        Changefeed::List { output: Output::Table, .. } => {
            let feeds = server.feeds(true).await?;
            let rows = feeds.iter().map(|feed| Row {
                id: feed["id"].as_str().unwrap_or_default(),
                state: feed["summary"]["state"].as_str().unwrap_or_default(),
                checkpoint: Ts(feed["summary"]["tso"].as_u64().unwrap_or_default()),
                error: feed["summary"]["error"]["message"].as_str().unwrap_or_default(),
            });
            listing::print(rows, server.now().await?);
        }
        Changefeed::List { all, output: Output::Json } => print(&server.feeds(all).await?),
        Changefeed::Query { feed, simple } => {
            print(&server.query(&feed.changefeed_id, simple).await?)
        }
        Changefeed::Explain(feed) => {
            let [answer, next_step] = server.explain(&feed.changefeed_id).await?;
            say_explanation(&answer, &next_step);
        }
        Changefeed::Tables(args) => tables::execute(server, args).await?,
        Changefeed::Pause(feed) => server.pause(&feed.changefeed_id).await?,
        Changefeed::Resume { feed, skip_ddl, target_has_data, .. } => {
            let request = ResumeRequest { skip_ddl: skip_ddl.ts, target_has_data };
            server.resume(&feed.changefeed_id, &request).await?;
        }
        Changefeed::Remove { feed, .. } => remove(server, &feed.changefeed_id).await?,
        Changefeed::Statistics(_) | Changefeed::Wait(_) | Changefeed::Resync(_) => {
            return Err(needs_pd());
        }
    }
    Ok(())
}

async fn announce(server: &Server<'_>, headline: &str, id: &str) -> Result<()> {
    say(format_args!("{headline}\nID: {id}\nInfo: {}", server.feed(id).await?));
    Ok(())
}

async fn remove(server: &Server<'_>, id: &str) -> Result<()> {
    let Some(feed) = server.remove(id).await? else {
        say(format_args!("Changefeed not found.\nID: {id}"));
        return Ok(());
    };
    let checkpoint = &feed["checkpoint_ts"];
    let uri = feed["sink_uri"].as_str().unwrap_or_default();
    say(format_args!(
        "Changefeed remove successfully.\nID: {id}\nCheckpointTs: {checkpoint}\nSinkURI: {uri}"
    ));
    Ok(())
}

fn needs_pd() -> Failure {
    refusal("this command works on the metadata itself; give it --pd in place of --server")
}
