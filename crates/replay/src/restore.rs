//! What a target holds before `redo apply`, and so whether an earlier apply goes on.

use std::collections::BTreeMap;

use spanfeed_core::key::Readable;
use spanfeed_core::{Error, Filter, Mode, Result, Ts};
use spanfeed_feed::DataDir;
use spanfeed_redo::{Bookmark, Log, Manifest, Merge, Origin, TableNames};
use spanfeed_sink::{KeyStore, Store, TableStore};

use crate::replay::BOOKMARK;

/// The keys or tables that a restore would write.
pub enum Scope<'a> {
    Keys {
        target: &'a dyn KeyStore,
        manifest: &'a Manifest,
    },
    Tables {
        server: &'a dyn TableStore,
        contents: Contents,
    },
    /// It is no restore, or its sink has nothing to write over.
    Nothing,
}

/// What the part of a log of tables that is to be applied holds.
pub struct Contents {
    /// Every name that a table has in it, with the ts of its first row or DDL.
    names: BTreeMap<(String, String), Ts>,
    first_row_ts: Ts,
    through: Ts,
    floor: Ts,
}

impl<'a> Scope<'a> {
    pub async fn of(
        log: &Log,
        manifest: &'a Manifest,
        origin: Origin,
        goal: Ts,
        store: Store<'a>,
        memory_bytes: usize,
    ) -> Result<Self> {
        Ok(match (origin, store) {
            (Origin::Sink { .. }, _) => Self::Nothing,
            (_, Store::Tables(server)) => {
                let contents = contents_of(log, manifest, origin, goal, memory_bytes).await?;
                Self::Tables { server, contents }
            }
            (Origin::Empty, Store::Keys(target)) => Self::Keys { target, manifest },
            (_, Store::Keys(_) | Store::None) => Self::Nothing,
        })
    }

    /// Resumes an earlier apply if the target is as that one left it.
    pub async fn start(
        &self,
        fresh: Bookmark,
        mut earlier: Option<Bookmark>,
        keeps_existing: bool,
    ) -> Result<Bookmark> {
        let is_resumed = earlier.as_ref().is_some_and(|earlier| earlier.origin == fresh.origin);
        let occupant = match self {
            Self::Nothing => None,
            Self::Keys { target, manifest } => {
                let filter = Filter::new(&manifest.feed.filter)?;
                let first = target.first_key(&manifest.logged.span(), &filter).await?;
                let Some(key) = first else { return Ok(fresh) };
                (!is_resumed)
                    .then(|| format!("range is not empty (it holds \"{}\")", Readable(&key)))
            }
            Self::Tables { server, contents } if fresh.origin != Origin::Empty => {
                // A target that was loaded from the same snapshot again lacks all that has been applied.
                if let Some(earlier) = &earlier
                    && is_resumed
                    && contents.has_changed_since(earlier, *server).await?
                {
                    return Err(Error::invalid(format!(
                        "the target has changed since an earlier apply took it from that snapshot to ts \
                         {}; if it has been loaded again, give a new --data-dir",
                        earlier.through
                    )));
                }
                None
            }
            Self::Tables { server, contents } => {
                let filled = contents.filled_in(*server, Ts::MAX).await?;
                let Some(first) = filled.first() else {
                    return match earlier {
                        Some(it)
                            if is_resumed && has_run_only_ddl(&it, *server, contents).await? =>
                        {
                            Ok(it)
                        }
                        _ => Ok(fresh),
                    };
                };
                if let Some(ended) = earlier.as_ref().filter(|it| it.filled_tables.is_some())
                    && (keeps_existing || contents.has_changed_since(ended, *server).await?)
                {
                    earlier = None;
                }
                let is_resumed = is_resumed && earlier.is_some();
                (!is_resumed).then(|| format!("table {first} is not empty"))
            }
        };
        if let Some(what) = occupant
            && !keeps_existing
        {
            return Err(not_empty(&what));
        }
        Ok(match earlier {
            Some(earlier) if is_resumed => Bookmark { filled_tables: None, ..earlier },
            // A snapshot has replaced whatever was there.
            Some(earlier) if !matches!(fresh.origin, Origin::Snapshot(_)) => {
                Bookmark { bound: earlier.bound, ..fresh }
            }
            _ => fresh,
        })
    }

    /// Lets a later apply see whether tables have changed since this one.
    pub async fn note_end(&self, data_dir: &DataDir) -> Result<()> {
        let Self::Tables { server, contents } = self else { return Ok(()) };
        let stored = data_dir.read(BOOKMARK)?.unwrap_or_default();
        let mut bookmark = Bookmark::decode(&stored)
            .map_err(|what| Error::invalid(format!("the bookmark {what}")))?;
        bookmark.filled_tables = Some(contents.digest(*server, bookmark.through).await?);
        data_dir.write(BOOKMARK, bookmark.encode()).await
    }
}

impl Contents {
    /// Those of its tables up to `through` that have rows in `server`.
    async fn filled_in(&self, server: &dyn TableStore, through: Ts) -> Result<Vec<String>> {
        let names = self.names.iter().filter(|(_, first_ts)| **first_ts <= through);
        let names = names.map(|((db, table), _)| (db.as_str(), table.as_str()));
        server.filled_tables(&Vec::from_iter(names)).await
    }

    /// Of the names and the rows of its tables up to `through`.
    async fn digest(&self, server: &dyn TableStore, through: Ts) -> Result<u64> {
        let filled = self.filled_in(server, through).await?;
        let text = format!("{filled:?} {:?}", server.checksums(&filled).await?);
        Ok(crc_fast::checksum(crc_fast::CrcAlgorithm::Crc64Xz, text.as_bytes()))
    }

    /// False for an apply that has not ended, and for one that has gone past this part of the log.
    async fn has_changed_since(&self, earlier: &Bookmark, server: &dyn TableStore) -> Result<bool> {
        match earlier.filled_tables {
            Some(left) if earlier.through <= self.through => {
                Ok(left != self.digest(server, earlier.through).await?)
            }
            _ => Ok(false),
        }
    }
}

/// Whether an interrupted restore had written no row yet. Otherwise its tables have been emptied since.
async fn has_run_only_ddl(
    earlier: &Bookmark,
    server: &dyn TableStore,
    log: &Contents,
) -> Result<bool> {
    // The base that it began with has been replaced.
    if earlier.through < log.floor && earlier.base_ts != Some(log.floor) {
        return Ok(false);
    }
    let Some(floor_ts) = server.replay_floor(&earlier.sink_id()).await? else { return Ok(false) };
    Ok(earlier.through < earlier.bound && floor_ts.max(earlier.through) < log.first_row_ts)
}

fn not_empty(what: &str) -> Error {
    Error::invalid(format!(
        "the target's {what}, so a restore would not leave it equal to the source; empty it, or say \
         --existing keep"
    ))
}

/// Only a pass over the files tells. Damage to those that the apply does not need does not matter.
async fn contents_of(
    log: &Log,
    manifest: &Manifest,
    origin: Origin,
    through: Ts,
    memory_bytes: usize,
) -> Result<Contents> {
    let (mut files, after) = match origin {
        Origin::Snapshot(ts) => (Vec::new(), ts),
        _ => (log.base(manifest).await?, Ts::ZERO),
    };
    let after = after.max(manifest.floor);
    files.extend(log.catalog(manifest, after, through).await?.files);
    let merge = Merge::new(log, files, after, through, memory_bytes / 2).in_mode(Mode::Table);
    let TableNames { first_ts: names, first_row_ts } = TableNames::read(merge).await?;
    Ok(Contents { names, first_row_ts, through, floor: manifest.floor })
}
