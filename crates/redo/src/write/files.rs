//! Joins packed blocks into files, in order, and uploads several at once.

use std::sync::Arc;

use bytes::Bytes;
use spanfeed_core::task::joined;
use spanfeed_core::{Budget, Lease, Result};
use tokio::sync::Semaphore;
use tokio::sync::mpsc::{Receiver, UnboundedSender};

use super::committer::{CommitCommand, Settle};
use super::log_file::{Draft, File};
use super::pool::{PAGE_BYTES, Page};
use super::shared::Shared;
use crate::format::Checksum;
use crate::format::block::SIGNATURE;
use crate::task::{Task, spawn};

/// A quarter of the log's budget keeps files for the sink, which saves fetching them again.
const KEPT_PER_BUDGET: usize = 4;

pub(super) enum FileCommand {
    Block(Task<Page>),
    /// The lease ends with the upload.
    EndFile(Draft, Lease),
    Settle(Settle),
}

pub(super) async fn assemble(
    shared: &Arc<Shared>,
    mut file_commands: Receiver<FileCommand>,
    commits: UnboundedSender<CommitCommand>,
) {
    let turns = Arc::new(Semaphore::new(shared.settings.uploads));
    let kept = Budget::default();
    let mut pages = Vec::new();
    while let Some(command) = file_commands.recv().await {
        let commit = match command {
            FileCommand::Block(pack) => {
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
            FileCommand::EndFile(draft, mut lease) => {
                let content = Vec::from_iter(pages.drain(..).map(Page::share));
                lease.resize(memory_bytes(&content));
                let shared = shared.clone();
                let turns = turns.clone();
                let kept = kept.clone();
                CommitCommand::Upload(spawn(async move {
                    let _turn = turns.acquire().await;
                    let _lease = lease;
                    upload(&shared, draft, content, &kept).await
                }))
            }
            FileCommand::Settle(settle) => CommitCommand::Settle(settle),
        };
        let _ = commits.send(commit);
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
    let entry = &mut draft.entry;
    let timer = shared.metrics.uploads.start_timer();
    entry.bytes = content.iter().map(|page| page.len() as u64).sum();
    entry.total_bytes = entry.bytes;
    entry.crc32c = Checksum::of(&content);
    shared
        .manifest_writer
        .log
        .files()
        .upload(&entry.name(), content.clone(), shared.settings.parts)
        .await?;
    timer.observe_duration();
    shared.metrics.stored_bytes.inc_by(entry.bytes);
    let lease = kept.lease(memory_bytes(&content));
    let fits = kept.used() <= shared.pool.budget.limit() / KEPT_PER_BUDGET;
    Ok(File { draft, kept: (shared.plan.feed.has_sink && fits).then_some((content, lease)) })
}
