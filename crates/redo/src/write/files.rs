//! Joins packed blocks into files, in order, and uploads several at once.

use std::sync::Arc;

use bytes::Bytes;
use spanfeed_core::task::joined;
use spanfeed_core::{Budget, Lease, Result};
use tokio::sync::Semaphore;
use tokio::sync::mpsc::{Receiver, UnboundedSender};

use super::Shared;
use super::committer::{Job, Settle};
use super::pool::{PAGE_BYTES, Page};
use crate::format::block::SIGNATURE;
use crate::format::{Checksum, Entry};
use crate::{Task, spawn};

/// A quarter of the log's budget keeps files for the sink, which saves fetching them again.
const KEPT_PER_BUDGET: usize = 4;

pub(super) enum Step {
    Block(Task<Page>),
    /// The lease ends with the upload.
    EndFile(Draft, Lease),
    Settle(Settle),
}

/// A file that is being filled.
pub(super) struct Draft {
    pub entry: Entry,
    /// With repeats, and before compression.
    pub records: u64,
    pub bytes: usize,
}

/// A file that has been uploaded.
pub(super) struct File {
    pub draft: Draft,
    pub kept: Option<(Vec<Bytes>, Lease)>,
}

pub(super) async fn assemble(
    shared: &Arc<Shared>,
    mut steps: Receiver<Step>,
    jobs: UnboundedSender<Job>,
) {
    let (turns, kept) = (Arc::new(Semaphore::new(shared.settings.uploads)), Budget::default());
    let mut pages = Vec::new();
    while let Some(step) = steps.recv().await {
        let job = match step {
            Step::Block(pack) => {
                if pages.is_empty() {
                    append(shared, &mut pages, &SIGNATURE);
                }
                let block = joined(pack).await;
                // A large change has made its page grow, and is not worth copying.
                if block.bytes.len() > PAGE_BYTES {
                    pages.push(block);
                } else {
                    append(shared, &mut pages, &block.bytes);
                }
                continue;
            }
            Step::EndFile(draft, mut lease) => {
                let content = Vec::from_iter(pages.drain(..).map(Page::share));
                lease.resize(memory_bytes(&content));
                let (shared, turns, kept) = (shared.clone(), turns.clone(), kept.clone());
                Job::Upload(spawn(async move {
                    let (_turn, _lease) = (turns.acquire().await, lease);
                    upload(&shared, draft, content, &kept).await
                }))
            }
            Step::Settle(settle) => Job::Settle(settle),
        };
        let _ = jobs.send(job);
    }
}

fn append(shared: &Shared, pages: &mut Vec<Page>, mut bytes: &[u8]) {
    while !bytes.is_empty() {
        match pages.last_mut().filter(|page| page.bytes.len() < PAGE_BYTES) {
            None => pages.push(shared.pool.take()),
            Some(page) => {
                let (fits, rest) = bytes.split_at(bytes.len().min(PAGE_BYTES - page.bytes.len()));
                page.bytes.extend_from_slice(fits);
                bytes = rest;
            }
        }
    }
}

fn memory_bytes(pages: &[Bytes]) -> usize {
    pages.iter().map(|page| page.len().max(PAGE_BYTES)).sum()
}

async fn upload(
    shared: &Shared,
    mut draft: Draft,
    content: Vec<Bytes>,
    kept: &Budget,
) -> Result<File> {
    let (entry, timer) = (&mut draft.entry, shared.metrics.uploads.start_timer());
    entry.bytes = content.iter().map(|page| page.len() as u64).sum();
    (entry.total_bytes, entry.crc32c) = (entry.bytes, Checksum::of(&content));
    shared.pen.log.files().upload(&entry.name(), content.clone(), shared.settings.parts).await?;
    timer.observe_duration();
    shared.metrics.stored_bytes.inc_by(entry.bytes);
    let lease = kept.lease(memory_bytes(&content));
    let fits = kept.used() <= shared.pool.budget.limit() / KEPT_PER_BUDGET;
    Ok(File { draft, kept: (shared.plan.feed.has_sink && fits).then_some((content, lease)) })
}
