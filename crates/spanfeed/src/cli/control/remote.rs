//! `cli --server`: TiCDC's commands with its output, carried out by a node.

use spanfeed_api::{Credentials, Failure, qualified_id};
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
            print(&server.processor(&feed.qualified(), &capture_id).await?);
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
            let id = qualified_id(&request.namespace, &request.changefeed_id);
            announce(server, "Create changefeed successfully!", &id).await?;
        }
        Changefeed::Update(args) => match args.confirmed_request(server.now().await?)? {
            None => say("No update to changefeed."),
            Some(request) => {
                server.update(&request).await?;
                let headline = "Update changefeed config successfully! ";
                announce(server, headline, &request.changefeed_id).await?;
            }
        },
        Changefeed::List { output: Output::Table, namespace, .. } => {
            let feeds = server.feeds(&namespace.namespace, true).await?;
            let rows = feeds.iter().map(|feed| Row {
                id: feed["id"].as_str().unwrap_or_default(),
                state: feed["summary"]["state"].as_str().unwrap_or_default(),
                checkpoint: Ts(feed["summary"]["tso"].as_u64().unwrap_or_default()),
                error: feed["summary"]["error"]["message"].as_str().unwrap_or_default(),
            });
            listing::print(rows, server.now().await?);
        }
        Changefeed::List { all, output: Output::Json, namespace } => {
            print(&server.feeds(&namespace.namespace, all).await?);
        }
        Changefeed::Query { feed, simple } => {
            print(&server.query(&feed.qualified(), simple).await?)
        }
        Changefeed::Explain(feed) => {
            let [answer, next_step] = server.explain(&feed.qualified()).await?;
            say_explanation(&answer, &next_step);
        }
        Changefeed::Tables(args) => tables::execute(server, args).await?,
        Changefeed::Pause(feed) => server.pause(&feed.qualified()).await?,
        Changefeed::Resume(args) => {
            let id = args.feed.qualified();
            server.resume(&id, &args.confirmed_request(None, server.now().await?)?).await?;
        }
        Changefeed::Remove { feed, .. } => remove(server, &feed.qualified()).await?,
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
