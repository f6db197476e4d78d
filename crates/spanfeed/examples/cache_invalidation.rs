//! Drops a cache's entries when their keys change in TiKV.
//!
//! ```sh
//! cargo run --example cache_invalidation -- 127.0.0.1:2379 user/
//! ```
//!
//! A real cache would fill itself from reads. This one only prints what it would forget.

use std::time::Duration;

use futures::TryStreamExt;
use spanfeed::{Error, ErrorKind, Event, Mode, Watch};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [pd, prefix] = <[String; 2]>::try_from(Vec::from_iter(std::env::args().skip(1)))
        .map_err(|_| "usage: cache_invalidation PD PREFIX")?;
    let (watch, mut mark) = (Watch::new(pd.split(',')).mode(Mode::Txn).prefix(prefix), None);
    loop {
        let resumed = mark.map_or(watch.clone(), |ts| watch.clone().after(ts));
        match invalidate(resumed, &mut mark).await {
            Err(error) if error.kind() == ErrorKind::Unavailable => eprintln!("waiting: {error}"),
            Err(error) if error.kind() == ErrorKind::Lost => {
                println!("forget everything");
                mark = None;
            }
            other => return Ok(other?),
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

async fn invalidate(watch: Watch, mark: &mut Option<u64>) -> Result<(), Error> {
    let mut events = watch.open().await?;
    println!("watching");
    while let Some(event) = events.try_next().await? {
        match event {
            Event::Change(change) => println!("forget {}", change.key.escape_ascii()),
            Event::Resolved(ts) => *mark = Some(ts),
        }
    }
    Ok(())
}
