//! Whether the sink would take the feed.

use std::path::Path;

use bytesize::ByteSize;
use spanfeed_core::{Keyspace, Mode, Result, Uri};
use spanfeed_sink::Delivery;
use spanfeed_sink_mysql::Server;
use spanfeed_sink_tikv::Target;
use spanfeed_storage::Storage;

use super::source::Found;
use super::{Report, certificates, clock, tikv};
use crate::args::Selection;
use crate::sinks::{self, Destination, Scheme};
use crate::{existing, tables};

const TLS: &str = "sink TLS";
const CONNECTION: &str = "sink connection";
const PERMISSIONS: &str = "sink permissions";

pub struct Plan {
    pub uri: Uri,
    pub selection: Selection,
    pub delivery: Delivery,
    /// It copies, and has not been told what to do with what the target holds.
    pub needs_empty: bool,
    /// `None` if the source has failed its checks.
    pub source: Option<Found>,
}

impl Plan {
    pub async fn check(&self, report: &Report) {
        let Self { uri, selection, .. } = self;
        self.check_certificates(report);
        let next = match Scheme::of(uri) {
            Scheme::Tikv => tikv::REACH,
            _ => {
                "check the URI's address and login, the firewall, and whether the server needs TLS"
            }
        };
        let connect = Destination::connect(uri.clone(), selection.mode, selection.file.kafka());
        let Some(destination) = report.attempt(CONNECTION, next, connect).await else { return };
        if let Some(target) = destination.tikv() {
            self.check_tikv(report, target, &destination).await;
        } else if let Some(server) = destination.mysql() {
            self.check_mysql(report, server).await;
            self.check_identity(report, &destination).await;
        } else if Scheme::of(uri) == Scheme::Kafka {
            self.check_kafka(report).await;
        }

        let Some(Found { source, from, .. }) = &self.source else { return };
        if selection.mode == Mode::Table {
            let next = "change the feed's settings, or the table";
            let fit = tables::check(source, selection, &destination, *from, self.needs_empty);
            if report.attempt("tables", next, fit).await.is_some() {
                report.pass("tables", "the schema can be read, and the sink can take its tables");
            }
        }
    }

    /// Kafka's can be named in the feed's file too, so they come with its survey.
    fn check_certificates(&self, report: &Report) {
        let names = match Scheme::of(&self.uri) {
            Scheme::Tikv => ["ca-path", "cert-path"],
            Scheme::Mysql => ["ssl-ca", "ssl-cert"],
            _ => return,
        };
        let [ca, cert] = names.map(|name| self.uri.get(name).map(Path::new));
        let has_files = ca.or(cert).is_some();
        // Without files, only MySQL's answer tells.
        if has_files || Scheme::of(&self.uri) == Scheme::Tikv {
            certificates::check(report, TLS, has_files, ca, cert);
        }
    }

    async fn check_tikv(&self, report: &Report, target: &Target, destination: &Destination) {
        let Selection { mode, span, filter, .. } = &self.selection;
        let write_limit = tikv::check(report, "sink", target.client.pd()).await;
        let api = tikv::describe_api(&target.client, *mode);
        if let Some(Found { source, .. }) = &self.source
            && let Err(error) = destination.refuse_overlap(&source.client).await
        {
            report.fail("sink API", error, "name another cluster, or add keyspace=NAME to the URI");
        } else if mode.is_raw() && !target.client.has_ttl() {
            let found =
                format!("{api}, without TTLs: the first key that has one would stop the feed");
            report.warn("sink API", found, "use a target with storage.enable-ttl, or API V2");
        } else {
            report.pass("sink API", api);
        }

        let next = "raise the target's raftstore.raft-entry-max-size";
        match write_limit {
            Some(limit) => self.check_size(report, limit, 1, next),
            None => report.warn(
                "sink size limit",
                "the stores' status port does not tell it",
                "see that raftstore.raft-entry-max-size is at least the source's",
            ),
        }
        if self.needs_empty {
            let (next, empty) =
                ("empty it, or give --existing", existing::refuse_any(target, span, filter));
            if report.attempt("sink contents", next, empty).await.is_some() {
                report.pass("sink contents", "the range is empty");
            }
        }
    }

    async fn check_mysql(&self, report: &Report, server: &Server) {
        let next = "look at the server's log";
        let Some(survey) = report.attempt(CONNECTION, next, server.survey()).await else { return };
        report.pass(CONNECTION, format_args!("{} takes the login", server.address));
        if self.uri.get("ssl-ca").or(self.uri.get("ssl-cert")).is_none() {
            certificates::check(report, TLS, survey.has_tls, None, None);
        }
        clock::check(report, "sink clock", server.unix_ms()).await;
        report.pass("sink version", &survey.version);

        let grant = "GRANT it on the feed's databases";
        let [for_rows, for_ddl] =
            [&["SELECT", "INSERT", "DELETE"][..], &["CREATE", "ALTER", "DROP", "INDEX"][..]]
                .map(|privileges| survey.lacks(privileges).join(", "));
        if !for_rows.is_empty() {
            report.fail(PERMISSIONS, format_args!("the user lacks {for_rows}"), grant);
        } else if survey.is_read_only {
            let next = "name the primary, or SET GLOBAL read_only = 0";
            report.warn(
                PERMISSIONS,
                "the server is read-only, to all but its administrators",
                next,
            );
        } else if !for_ddl.is_empty() {
            report.warn(PERMISSIONS, format_args!("the user lacks {for_ddl}, for DDL"), grant);
        } else if !survey.may_keep_ledger() {
            let found =
                "the user may not keep the table tidb_cdc.spanfeed_ddl, which any DDL needs";
            report.warn(PERMISSIONS, found, "GRANT CREATE, SELECT, INSERT, DELETE ON tidb_cdc.*");
        } else {
            report.pass(PERMISSIONS, "the user has the privileges for rows and DDL");
        }
        // Bytes travel in hex.
        self.check_size(report, ByteSize(survey.packet_bytes_max), 2, "raise max_allowed_packet");
    }

    async fn check_identity(&self, report: &Report, destination: &Destination) {
        const NAME: &str = "sink identity";
        let Some(Found { source, .. }) = &self.source else { return };
        let next = "check which server the URI's address leads to";
        if report.attempt(NAME, next, destination.refuse_overlap(&source.client)).await.is_some() {
            report.pass(NAME, "no sign that it is the source's TiDB");
        }
    }

    async fn check_kafka(&self, report: &Report) {
        let (span, keyspace) =
            (self.selection.span.clone(), Keyspace::raw(0).in_mode(self.selection.mode));
        let context = sinks::lone_context("check", span, keyspace, self.delivery, 0);
        let config = self.selection.file.kafka();
        let next = "correct the URI's parameters, or the brokers' settings and ACLs";
        let survey = spanfeed_sink_kafka::survey(&self.uri, &config, &context);
        let Some(kafka) = report.attempt(CONNECTION, next, survey).await else { return };
        if kafka.has_tls && !kafka.verifies {
            let next = "give ca in place of insecure-skip-verify";
            report.warn(TLS, "on, but any broker's certificate is accepted", next);
        } else {
            certificates::check(
                report,
                TLS,
                kafka.has_tls,
                kafka.ca.as_deref(),
                kafka.cert.as_deref(),
            );
        }
        let login = kafka.sasl_mechanism.map_or("no".into(), |it| format!("a {it}"));
        report.pass(CONNECTION, format_args!("Kafka at {}, with {login} login", kafka.brokers));
        let verb = if kafka.topic_exists { "exists" } else { "may be created" };
        let (topic, partitions, replicas) = (kafka.topic, kafka.partitions, kafka.replicas);
        report.pass(
            "sink topic",
            format_args!("{topic} {verb}: {partitions} partitions, replication factor {replicas}"),
        );
        let limit = ByteSize(kafka.message_bytes_max as u64);
        if kafka.takes_any_size {
            let found = format!("{limit}, and large-message-handle takes what is larger");
            report.pass("sink size limit", found);
        } else {
            let next =
                "raise the topic's max.message.bytes or add a claim check, unless all are smaller";
            self.check_size(report, limit, 1, next);
        }
        if let Some(storage) = &kafka.claim_check {
            check_storage(report, "claim storage", storage, storage.probe()).await;
        }
    }

    /// A change takes up to `growth` times its size on its way.
    fn check_size(&self, report: &Report, limit: ByteSize, growth: u64, next: &str) {
        let largest = self.source.as_ref().and_then(|found| found.write_limit);
        let largest = largest.unwrap_or(tikv::WRITE_LIMIT_USUAL);
        if limit.0 >= largest.0.saturating_mul(growth) {
            return report.pass("sink size limit", limit);
        }
        let found = format!(
            "{limit}, but the source takes writes of {largest}; a change that does not fit stops the feed"
        );
        report.warn("sink size limit", found, next);
    }
}

/// `probe` writes an object of its own to `storage`, and deletes it.
pub async fn check_storage(
    report: &Report,
    name: &str,
    storage: &Storage,
    probe: impl Future<Output = Result<()>>,
) {
    let next = "check the storage's address, its credentials and their permissions";
    match report.attempt(name, next, storage.try_without_trace(probe)).await {
        Some(true) => report.pass(name, format_args!("{} takes writes", storage.root())),
        Some(false) => report.warn(
            name,
            format_args!("{} allows no delete, so no write was tried", storage.root()),
            "allow deletes, which a redo log needs and a claim check does not",
        ),
        None => {}
    }
}
