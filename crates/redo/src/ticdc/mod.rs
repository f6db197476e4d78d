//! Reads a redo log that TiCDC wrote. That format has no checksums and no list of its files, so
//! damage shows only where it breaks a record.

pub(crate) mod record;

use std::collections::BTreeSet;
use std::io::Read;

use rmpv::ValueRef;
use spanfeed_core::{Error, Result, Ts};
use spanfeed_schema::{Action, RowId, Zone};
use spanfeed_storage::Storage;
use spanfeed_tidb::RowSorter;

use self::record::{Event, field};

const FILE_BYTES_MAX: u64 = 2 << 30;
const LZ4_MAGIC: [u8; 4] = [0x04, 0x22, 0x4d, 0x18];
const VERSION_2: [u8; 4] = [0xff, 0xff, 0, 2];
const DEPTH_MAX: usize = 32;
/// Each can swap two tables, and then succeeds just as well the second time.
const UNSAFE_TO_REPEAT: [Action; 2] = [Action::EXCHANGE_PARTITION, Action::RENAME_TABLES];

pub struct TicdcLog {
    storage: Storage,
    pub feed: String,
    /// The target has all up to the first, and the log all up to the second.
    pub checkpoint: Ts,
    pub resolved: Ts,
    files: Vec<String>,
}

/// What a file's name says.
pub(crate) struct Name<'a> {
    namespace: &'a str,
    feed: &'a str,
    /// `None` for a meta file.
    pub max_ts: Option<Ts>,
}

impl TicdcLog {
    /// `None` if the storage holds no such log, or none of `feed`.
    pub async fn find(storage: &Storage, feed: Option<&str>) -> Result<Option<Self>> {
        let objects = storage.list().await?.objects;
        let named = objects.iter().filter_map(|object| Some((object, Name::parse(object)?)));
        let named: Vec<_> = named
            .filter(|(_, name)| feed.is_none_or(|feed| feed == name.feed || feed == name.id()))
            .collect();
        let feeds: BTreeSet<_> = named
            .iter()
            .filter(|(_, name)| name.max_ts.is_none())
            .map(|(_, name)| name.id())
            .collect();
        let feed = match &Vec::from_iter(feeds)[..] {
            [] => return Ok(None),
            [feed] => feed.clone(),
            feeds => {
                return Err(Error::invalid(format!(
                    "{} holds several logs of TiCDC; choose one with -c: {}",
                    storage.root(),
                    feeds.join(", ")
                )));
            }
        };
        let mut log = Self {
            storage: storage.clone(),
            feed,
            checkpoint: Ts::ZERO,
            resolved: Ts::ZERO,
            files: Vec::new(),
        };
        for (object, _) in
            named.iter().filter(|(_, name)| name.id() == log.feed && name.max_ts.is_none())
        {
            let bytes = log.get(object).await?;
            let meta = parse(&bytes).ok();
            let ts = |name| field(meta.as_ref()?, name).as_u64().map(Ts);
            let (checkpoint, resolved) = ts("checkpointTs")
                .zip(ts("resolvedTs"))
                .ok_or_else(|| log.damaged(object, "it holds no timestamps"))?;
            log.checkpoint = log.checkpoint.max(checkpoint);
            log.resolved = log.resolved.max(resolved);
        }
        if log.resolved < log.checkpoint {
            return Err(Error::invalid(format!(
                "the log in {} ends before its own checkpoint",
                storage.root()
            )));
        }
        let is_needed = |(object, name): &&(&String, Name<'_>)| {
            name.id() == log.feed
                && name.max_ts.is_some_and(|ts| ts >= log.checkpoint || object.ends_with(".tmp"))
        };
        log.files = named.iter().filter(is_needed).map(|(object, _)| object.to_string()).collect();
        Ok(Some(log))
    }

    /// Gives `row_sorter` all that the target may lack. `zone` is that of the server that wrote the log.
    /// The caller leaves out the DDL at each of `skipped_ts`.
    pub async fn read(
        &self,
        zone: &Zone,
        skipped_ts: &[u64],
        row_sorter: &mut RowSorter,
    ) -> Result<()> {
        let mut payload = Vec::new();
        let mut ddls = Vec::new();
        let mut row_count = 0;
        for name in &self.files {
            let bytes = self.get(name).await?;
            let mut frames = frames(&bytes);
            loop {
                let event = match next_frame(&mut frames, &mut payload) {
                    Ok(true) => event(&payload, zone),
                    Ok(false) => break,
                    // An unfinished file may end anywhere, in what no meta file covers.
                    Err(_) if name.ends_with(".tmp") => break,
                    Err(why) => Err(why),
                };
                match event.map_err(|why| self.damaged(name, &why))? {
                    (ts, _) if ts < self.checkpoint || ts > self.resolved => {}
                    (ts, Event::Row { table, old, new }) if ts > self.checkpoint => {
                        // The log names no row, but every reading of it finds them in the same order.
                        row_count += 1;
                        let id =
                            (!table.has_key()).then_some(RowId { partition: 0, row: row_count });
                        row_sorter.add_row(&table, id, ts, old.view(), new.view())
                    }
                    (_, Event::Row { .. }) => {}
                    (ts, Event::Ddl(_, ddl))
                        if ts == self.checkpoint
                            && UNSAFE_TO_REPEAT.contains(&ddl.action)
                            && !skipped_ts.contains(&ts.0) =>
                    {
                        return Err(Error::invalid(format!(
                            "TiCDC's log does not say whether the DDL at its checkpoint has run, and \
                             a second run could undo the first. Look at the target, run the DDL by \
                             hand if it is missing, and then add --skip-ddl {ts}. It is: {:.400}",
                            ddl.query
                        )));
                    }
                    (ts, Event::Ddl(place, ddl)) => ddls.push((ts, place, ddl)),
                }
                row_sorter.budget().room().await;
            }
        }
        ddls.sort_by_key(|(ts, place, _)| (*ts, *place));
        ddls.into_iter().for_each(|(ts, _, ddl)| row_sorter.add_ddl(ts, ddl));
        Ok(())
    }

    async fn get(&self, name: &str) -> Result<bytes::Bytes> {
        let found = self.storage.get(name, FILE_BYTES_MAX).await?;
        found
            .map(|(bytes, _)| bytes)
            .ok_or_else(|| Error::invalid(format!("{} is missing", self.storage.location(name))))
    }

    fn damaged(&self, name: &str, why: &str) -> Error {
        Error::invalid(format!("{} is damaged: {why}", self.storage.location(name)))
    }
}

impl<'a> Name<'a> {
    pub fn parse(object: &'a str) -> Option<Self> {
        let (stem, extension) = object.strip_suffix(".tmp").unwrap_or(object).rsplit_once('.')?;
        match (extension, &stem.split('_').collect::<Vec<_>>()[..]) {
            ("meta", &[_, .., namespace, feed, "meta", _]) => {
                Some(Self { namespace, feed, max_ts: None })
            }
            ("log", [capture @ .., feed, "row" | "ddl", ts, _]) => {
                // The writer's address, which ends in its port, may hold underscores too.
                let namespace =
                    capture.last().filter(|last| capture.len() > 1 && !last.contains(':'));
                Some(Self {
                    namespace: namespace.unwrap_or(&"default"),
                    feed,
                    max_ts: Some(Ts(ts.parse().ok()?)),
                })
            }
            _ => None,
        }
    }

    fn id(&self) -> String {
        if self.namespace == "default" {
            self.feed.into()
        } else {
            format!("{}_{}", self.namespace, self.feed)
        }
    }
}

pub(crate) fn frames(file: &[u8]) -> Box<dyn Read + Send + '_> {
    match file.starts_with(&LZ4_MAGIC) {
        true => Box::new(lz4_flex::frame::FrameDecoder::new(file)),
        false => Box::new(file),
    }
}

/// False at the end. It allocates only for bytes that are there.
pub(crate) fn next_frame(frames: &mut dyn Read, payload: &mut Vec<u8>) -> Result<bool, String> {
    let mut read = |count: u64, into: &mut Vec<u8>| {
        into.clear();
        (&mut *frames)
            .take(count)
            .read_to_end(into)
            .map(|got| got as u64 == count)
            .map_err(|error| error.to_string())
    };
    read(8, payload)?;
    let Some(&word) = payload.as_array() else {
        return if payload.is_empty() { Ok(false) } else { Err("it is cut short".into()) };
    };
    let word = u64::from_le_bytes(word);
    let length = word & (u64::MAX >> 8);
    let padding = (word >> 63) * (word >> 56 & 7);
    if length > FILE_BYTES_MAX || !read(length + padding, payload)? {
        return Err("it is cut short".into());
    }
    payload.truncate(length as usize);
    if payload.starts_with(&VERSION_2) {
        Ok(true)
    } else {
        Err("a record is not in format version 2".into())
    }
}

pub(crate) fn event(payload: &[u8], zone: &Zone) -> Result<(Ts, Event), String> {
    Event::read(&parse(&payload[VERSION_2.len()..])?, zone)
}

pub(crate) fn parse(mut bytes: &[u8]) -> Result<ValueRef<'_>, String> {
    rmpv::decode::read_value_ref_with_max_depth(&mut bytes, DEPTH_MAX)
        .map_err(|_| "a record is not MessagePack".into())
}
