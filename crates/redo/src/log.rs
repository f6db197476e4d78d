//! One feed's folder: finding it, and what its manifest and indexes list.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use spanfeed_core::{Error, Result, Ts};
use spanfeed_storage::{Storage, Version};

use crate::format::{Checksum, FileEntry, FileKind, Gaps, Index, Manifest, Name, sealed};

pub(crate) const MANIFEST: &str = "manifest";
const FILES: &str = "files";
/// Objects that are read, or deleted, side by side.
pub(crate) const AT_ONCE: usize = 8;

#[derive(Clone)]
pub struct Log(Arc<Folders>);

struct Folders {
    name: String,
    own: Storage,
    files: Storage,
}

/// A part of a log, with its indexes opened.
#[derive(Default)]
pub struct Catalog {
    /// Files of changes.
    pub files: Vec<FileEntry>,
    pub(crate) indexes: Vec<FileEntry>,
    pub(crate) gaps: Gaps,
}

impl Log {
    pub fn new(storage: &Storage, name: &str) -> Self {
        let own = storage.folder(name);
        Self(Arc::new(Folders { name: name.into(), files: own.folder(FILES), own }))
    }

    /// The log of `feed`, or the only one. A cluster's feed is also found without its unique suffix.
    pub async fn find(storage: &Storage, feed: Option<&str>) -> Result<Self> {
        let root = storage.root();
        let mut listing = storage.list().await?;
        listing.folders.sort();
        let mut logs = Vec::new();
        for name in &listing.folders {
            let plain = name.rsplit_once('-').map(|(plain, _)| plain);
            let log = Self::new(storage, name);
            if feed == Some(name) {
                return Ok(log);
            }
            if (feed.is_none() || feed == plain) && log.exists().await? {
                logs.push(log);
            }
        }
        if logs.len() == 1 {
            return Ok(logs.remove(0));
        }
        let names: Vec<_> = logs.iter().map(Self::name).collect();
        Err(Error::invalid(match feed {
            _ if !names.is_empty() => {
                format!("{root} holds several logs; choose one with -c: {}", names.join(", "))
            }
            _ if listing.objects.iter().any(|name| name == MANIFEST) => {
                format!("{root} is one feed's folder; give the storage URI that the feed was given")
            }
            Some(feed) if !listing.folders.is_empty() => {
                format!("{root} holds no log of feed {feed}, only: {}", listing.folders.join(", "))
            }
            _ => format!("{root} holds no redo log"),
        }))
    }

    pub fn name(&self) -> &str {
        &self.0.name
    }

    pub fn location(&self) -> &str {
        self.0.own.root()
    }

    pub async fn manifest(&self) -> Result<Manifest> {
        Ok(self.load().await?.ok_or_else(|| self.missing_manifest())?.0)
    }

    /// Fails if the log exists, and `feed` would put other changes into it than it holds.
    pub async fn refuse_other_history(&self, feed: &crate::Identity) -> Result<()> {
        let Some((manifest, _)) = self.load().await? else { return Ok(()) };
        let outcome = manifest.feed.refuse_other_history(feed);
        outcome.map_err(|error| error.context(format_args!("the redo log {}", self.location())))
    }

    /// What holds the changes after `after` and up to `through`.
    pub async fn catalog(&self, manifest: &Manifest, after: Ts, through: Ts) -> Result<Catalog> {
        let wanted = |entry: &FileEntry| entry.max_ts > after && entry.min_ts <= through;
        let mut catalog = self.unfold(manifest.files.clone(), wanted).await?;
        catalog.gaps.add(manifest.gaps.all().iter().copied());
        Ok(catalog)
    }

    /// The files of the base, in the order of their records.
    pub async fn base(&self, manifest: &Manifest) -> Result<Vec<FileEntry>> {
        Ok(self.unfold(Vec::from_iter(manifest.base.clone()), |_| true).await?.files)
    }

    /// The newest consistent point that is no later than `ts`, if the log reaches back to one.
    pub async fn cut_at(&self, manifest: &Manifest, ts: Ts) -> Result<Option<Ts>> {
        let ts = ts.min(manifest.resolved());
        let cut = self.catalog(manifest, ts, ts).await?.gaps.cut_at(ts);
        Ok(Some(cut).filter(|&cut| cut >= manifest.earliest()))
    }

    pub(crate) fn own(&self) -> &Storage {
        &self.0.own
    }

    pub(crate) fn files(&self) -> &Storage {
        &self.0.files
    }

    pub(crate) async fn load(&self) -> Result<Option<(Manifest, Version)>> {
        let Some((bytes, version)) = self.own().get(MANIFEST, sealed::BYTES_MAX).await? else {
            return Ok(None);
        };
        let refuse = |why| Error::invalid(format!("{} {why}", self.own().location(MANIFEST)));
        Ok(Some((sealed::decode(&bytes).map_err(refuse)?, version)))
    }

    pub(crate) async fn has_files(&self) -> Result<bool> {
        Ok(self.files().list().await?.objects.iter().any(|name| Name::parse(name).is_some()))
    }

    pub(crate) fn missing_manifest(&self) -> Error {
        Error::invalid(format!("{} is missing", self.own().location(MANIFEST)))
    }

    pub(crate) fn fault(&self, entry: &FileEntry, what: impl std::fmt::Display) -> Error {
        Error::invalid(format!("{} {what}", self.files().location(&entry.name())))
    }

    /// Opens the indexes among `entries`, and those in them, passing over what is not `wanted`.
    pub(crate) async fn unfold(
        &self,
        mut entries: Vec<FileEntry>,
        wanted: impl Fn(&FileEntry) -> bool,
    ) -> Result<Catalog> {
        let mut catalog = Catalog::default();
        while !entries.is_empty() {
            let (files, indexes): (Vec<_>, Vec<_>) =
                entries.drain(..).filter(&wanted).partition(|entry| entry.kind.holds_changes());
            catalog.files.extend(files);
            let reads: Vec<_> = indexes.iter().map(|entry| self.index(entry)).collect();
            let mut gaps = Vec::new();
            let mut reads = stream::iter(reads).buffered(AT_ONCE);
            while let Some(index) = reads.try_next().await? {
                entries.extend(index.files);
                gaps.extend_from_slice(index.gaps.all());
            }
            drop(reads);
            catalog.gaps.add(gaps);
            catalog.indexes.extend(indexes);
        }
        Ok(catalog)
    }

    pub(crate) async fn delete(&self, names: impl IntoIterator<Item = String>) -> Result<()> {
        let delete = async |name: String| self.files().discard(&name).await;
        let deletes: Vec<_> = names.into_iter().map(delete).collect();
        stream::iter(deletes).buffer_unordered(AT_ONCE).try_collect().await
    }

    pub async fn exists(&self) -> Result<bool> {
        let listing = self.own().list().await?;
        Ok(listing.objects.iter().any(|name| name == MANIFEST) || self.has_files().await?)
    }

    async fn index(&self, entry: &FileEntry) -> Result<Index> {
        let read = self.files().get(&entry.name(), sealed::BYTES_MAX).await?;
        let (bytes, _) = read.ok_or_else(|| self.fault(entry, "is missing"))?;
        if (bytes.len() as u64, Checksum::of([&bytes])) != (entry.bytes, entry.crc32c) {
            return Err(self.fault(entry, "is damaged: its checksum is wrong"));
        }
        let index: Index = sealed::decode(&bytes).map_err(|why| self.fault(entry, why))?;
        let is_lower = |listed: &FileEntry| match entry.kind {
            FileKind::Volume => listed.kind == FileKind::Index,
            _ => listed.kind.holds_changes(),
        };
        if !index.files.iter().all(is_lower) {
            return Err(self.fault(entry, "is damaged: it lists a file of the wrong kind"));
        }
        Ok(index)
    }
}

impl Catalog {
    /// The open intervals in which no ts is a consistent point.
    pub fn gaps(&self) -> &[(Ts, Ts)] {
        self.gaps.all()
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = String> {
        self.files.iter().chain(&self.indexes).map(FileEntry::name)
    }
}
