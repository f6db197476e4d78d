//! Fuzz targets: config files, definitions of feeds with the URIs of every sink and store,
//! `checkpoint.json`, and command lines.

use std::sync::LazyLock;

use clap::{CommandFactory, Parser};
use serde_json::Value;
use spanfeed_api::shapes::FeedRequest;
use spanfeed_cluster::Feed;
use spanfeed_core::{Mode, Span, Ts};
use spanfeed_engine::State;
use spanfeed_fuzzkit::{file_of, parts};
use tokio::runtime::{Builder, Runtime};

use crate::admin::{self, Sink};
use crate::args::{Selection, When, parse_size};
use crate::cli::Cli;
use crate::config::FeedFile;
use crate::control::{peer, shell, spelling};
use crate::run::record::{self, Record};
use crate::server;

spanfeed_fuzzkit::targets!(
    feed_file: 100,
    server_file: 200,
    request: 100,
    import: 50,
    checkpoint: 500,
    command_line: 40,
    when: 1000,
);

/// Some clients need one to be made. It is never driven, so nothing is sent.
static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_current_thread().build().unwrap());

fn feed_file(input: &[u8]) -> Option<()> {
    let file = file_of(input);
    let load = |mode| {
        let settings = FeedFile::load(mode, Some(file.path()), None).ok()?;
        Selection::new(mode, None, &Span::all(), settings).ok().map(drop)
    };
    load(Mode::Raw).or_else(|| load(Mode::Table))
}

fn server_file(input: &[u8]) -> Option<()> {
    #[derive(Parser)]
    struct Server {
        #[command(flatten)]
        args: server::Args,
    }
    let file = file_of(input);
    let server = Server::parse_from(["server", "--config", file.path().to_str().unwrap()]);
    server.args.settle().ok().map(drop)
}

/// A sink's URI, and the other fields of a request for a feed.
fn request(input: &[u8]) -> Option<()> {
    let ([uri, fields], _runtime) = (parts(input), RUNTIME.enter());
    let sink_uri = str::from_utf8(uri).ok()?.into();
    let request = FeedRequest { sink_uri, ..serde_json::from_slice(fields).ok()? };
    let definition = admin::define(&request, Ts(1)).ok()?;
    let state = State::starting(admin::keys(&definition).ok()?, Ts(1));
    let feed = Feed::new("uid".into(), definition, state, false);
    Sink::of(&feed).ok()?;
    assert_can_be_stored(&feed);
    Some(())
}

/// TiKV-CDC's records of a feed and of its checkpoint.
fn import(input: &[u8]) -> Option<()> {
    let _runtime = RUNTIME.enter();
    let keys = ["changefeed/info/a", "job/a"].map(|key| [peer::PREFIX, key].concat());
    let values = parts::<2>(input).map(bytes::Bytes::copy_from_slice);
    let imported = peer::Metadata::new(keys.into_iter().zip(values).collect()).feed("a").ok()?;
    assert_can_be_stored(&imported.feed);
    Some(())
}

fn assert_can_be_stored(feed: &Feed) {
    let stored = serde_json::from_slice::<Feed>(&serde_json::to_vec(feed).unwrap());
    assert_eq!(stored.expect("nodes can read the feed").slots, feed.slots);
}

/// With its checksum mended.
fn checkpoint(input: &[u8]) -> Option<()> {
    let _ = Record::decode(input);
    let mut file: Value = serde_json::from_slice(input).ok()?;
    *file.get_mut("crc32c")? = record::checksum(file.get("feed")?).into();
    let record = Record::decode(file.to_string().as_bytes()).ok()?;
    assert_eq!(Record::decode(&record.encode()), Ok(record));
    Some(())
}

fn command_line(input: &[u8]) -> Option<()> {
    let words = spelling::respell(&Cli::command(), shell::split(str::from_utf8(input).ok()?)?);
    Cli::try_parse_from(["spanfeed".into()].into_iter().chain(words)).ok().map(drop)
}

/// A time or a size.
fn when(input: &[u8]) -> Option<()> {
    let text = str::from_utf8(input).ok()?;
    let Ok(when) = text.parse::<When>() else { return parse_size(text).ok().map(drop) };
    let ts = when.resolve(Ts(1 << 58)).filter(|ts| ts.unix_ms() > 0)?;
    assert_eq!(ts.time().to_string().parse(), Ok(When::At(Ts::from_parts(ts.unix_ms(), 0))));
    Some(())
}
