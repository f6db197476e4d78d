//! What `spanfeed check` asks of a target.

use std::path::Path;

use spanfeed_sink::check::{CONNECTION, FeedInfo, Report, TLS, certificates, tikv};
use spanfeed_sink::{CopyTarget, Destination, Options};

use crate::target::Target;

const API: &str = "sink API";
const CONTENTS: &str = "sink contents";

pub(crate) async fn check(
    options: &Options,
    feed: &FeedInfo<'_>,
    report: &Report,
) -> Option<Target> {
    let [ca, cert] = ["ca-path", "cert-path"].map(|name| options.uri.get(name).map(Path::new));
    certificates::check(report, TLS, ca.or(cert).is_some(), ca, cert);
    let target = report.attempt(CONNECTION, tikv::REACH, Target::connect(options, None)).await?;
    let write_limit = tikv::check(report, "sink", target.client.pd()).await;

    let api = tikv::describe_api(&target.client, options.mode);
    if let Some(source) = feed.source
        && let Err(error) = target.refuse_overlap(source.client())
    {
        report.fail(API, error, "name another cluster, or add keyspace=NAME to the URI");
    } else if options.mode.is_raw() && !target.client.has_ttl() {
        let found = format!("{api}, without TTLs: the first key that has one would stop the feed");
        report.warn(API, found, "use a target with storage.enable-ttl, or API V2");
    } else {
        report.pass(API, api);
    }

    let next = "raise the target's raftstore.raft-entry-max-size";
    match write_limit {
        Some(limit) => feed.check_size(report, limit, 1, next),
        None => report.warn(
            "sink size limit",
            "the stores' status port does not tell it",
            "see that raftstore.raft-entry-max-size is at least the source's",
        ),
    }
    if feed.needs_empty {
        let empty = target.store().refuse_existing_keys(feed.span, feed.filter, CopyTarget::Other);
        if report.attempt(CONTENTS, "empty it, or give --existing", empty).await.is_some() {
            report.pass(CONTENTS, "the range is empty");
        }
    }
    Some(target)
}
