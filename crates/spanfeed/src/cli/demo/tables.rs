//! `spanfeed demo --mode table`: prints a table's rows and DDL as they flow, and checks what they add up to.

use std::collections::BTreeMap;
use std::time::Duration;

use spanfeed_capture::{PdConfig, Tap, TapEvent, spill};
use spanfeed_codec::rows::plain::Printer;
use spanfeed_core::{Mode, Result, Span, Ts};
use spanfeed_engine::{PipelineConfig, State};
use spanfeed_feed::{Selection, file};
use spanfeed_schema::{TableEvent, Value, Zone};
use spanfeed_sim::tidb::Shop;
use spanfeed_sim::{ApiVersion, Config};
use spanfeed_sink::Delivery;
use spanfeed_tidb::keys;
use tokio::time::{Instant, interval};
use tokio_util::sync::CancellationToken;

use crate::cli::playground::{self, SHOP_PAUSE};
use crate::cli::terminal::say;

const MEMORY_BYTES: usize = 64 << 20;

pub async fn execute(duration: Duration, seed: u64, stop: &CancellationToken) -> Result<i32> {
    let cluster = playground::start(Config {
        seed,
        api_version: ApiVersion::V1,
        transactional: true,
        ..Config::default()
    })
    .await?;
    let mut shop = Shop::open(&cluster, seed);
    say(format_args!(
        "The cluster and its TiDB are simulated, in this process; the feed is the real one (seed {seed})."
    ));
    say("Copying shop.item, then following its rows and DDL while regions move and stores fail.");

    let selection =
        Selection::new(Mode::Table, None, &Span::all(), file::load(Mode::Table, None, None)?)?;
    let pd = PdConfig::without_tls(cluster.pd().split(',')).connect().await?;
    let source = selection.open_source(pd).await?;
    let (spill, directory) = spill::scratch(None)?;
    let state = State::copying(Mode::Table, selection.span.clone(), Ts(cluster.now()), Ts::MAX);
    let config = PipelineConfig {
        tables: selection.tables()?,
        ..PipelineConfig::new(selection.filter, Delivery::Ordered, spill)
    };
    let mut tap = Tap::open(source, config, state, MEMORY_BYTES, directory).await?;

    let printer = Printer::new(Zone::default(), false);
    let mut seen = BTreeMap::new();
    let end = Instant::now() + duration;
    let mut ticks = interval(SHOP_PAUSE);
    let mut last_ts = Ts::MAX;
    cluster.set_chaos(true);
    loop {
        tokio::select! {
            _ = ticks.tick(), if last_ts == Ts::MAX => {
                shop.step(&cluster);
                if Instant::now() >= end || stop.is_cancelled() {
                    cluster.set_chaos(false);
                    last_ts = Ts(cluster.now());
                }
            }
            event = tap.next() => match event {
                Some(TapEvent::Table(event)) => show(&event, &printer, &mut seen),
                Some(TapEvent::Resolved(ts)) if ts < last_ts => {}
                _ => break,
            },
        }
    }
    tap.close().await?;

    let held = BTreeMap::from_iter(
        shop.items.iter().map(|(id, (name, stock))| (*id, format!("{id} {name} {stock}"))),
    );
    match seen == held {
        true => say(format_args!("The rows add up to the table: {} items.", held.len())),
        false => say("The rows do not add up to the table."),
    }
    Ok(i32::from(seen != held))
}

/// `seen` gets the first three columns of each row.
fn show(event: &TableEvent, printer: &Printer, seen: &mut BTreeMap<i64, String>) {
    let mut lines = Vec::new();
    printer.print(event, &mut lines);
    String::from_utf8_lossy(&lines).lines().for_each(say);
    let TableEvent::Rows(rows) = event else { return };
    for row in rows {
        let Some(id) = keys::row_id(row.key()) else { continue };
        let texts = Vec::from_iter(row.view().new.values().take(3).map(Value::to_text));
        if texts.is_empty() {
            seen.remove(&id);
        } else {
            seen.insert(id, String::from_utf8_lossy(&texts.join(&b' ')).into());
        }
    }
}
