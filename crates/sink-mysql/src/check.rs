//! What `spanfeed check` asks of a server.

use std::path::Path;

use bytesize::ByteSize;
use spanfeed_sink::check::{
    CONNECT_ADVICE, CONNECTION, FeedInfo, Report, TLS, certificates, clock,
};
use spanfeed_sink::{Destination, Options};

use crate::destination::MysqlDestination;
use crate::server::Server;
use crate::server_info::ServerInfo;

const IDENTITY: &str = "sink identity";
const PERMISSIONS: &str = "sink permissions";
const ROW_PRIVILEGES: [&str; 3] = ["SELECT", "INSERT", "DELETE"];
const DDL_PRIVILEGES: [&str; 4] = ["CREATE", "ALTER", "DROP", "INDEX"];

pub(crate) async fn check(
    options: &Options,
    feed: &FeedInfo<'_>,
    report: &Report,
) -> Option<MysqlDestination> {
    let [ca, cert] = ["ssl-ca", "ssl-cert"].map(|name| options.uri.get(name).map(Path::new));
    let has_tls_files = ca.or(cert).is_some();
    if has_tls_files {
        certificates::check(report, TLS, true, ca, cert);
    }
    let connect = MysqlDestination::connect(options);
    let destination = report.attempt(CONNECTION, CONNECT_ADVICE, connect).await?;
    check_server(&destination.server, has_tls_files, feed, report).await;

    if let Some(source) = feed.source {
        let next = "check which server the URI's address leads to";
        if report.attempt(IDENTITY, next, destination.refuse_source(source)).await.is_some() {
            report.pass(IDENTITY, "no sign that it is the source's TiDB");
        }
    }
    Some(destination)
}

async fn check_server(server: &Server, has_tls_files: bool, feed: &FeedInfo<'_>, report: &Report) {
    let next = "look at the server's log";
    let Some(info) = report.attempt(CONNECTION, next, server.info()).await else { return };
    report.pass(CONNECTION, format_args!("{} takes the login", server.address));
    // Without files, only the server's answer tells.
    if !has_tls_files {
        certificates::check(report, TLS, info.has_tls, None, None);
    }
    clock::check(report, "sink clock", server.unix_ms()).await;
    report.pass("sink version", &info.version);
    check_permissions(&info, report);
    // Bytes travel in hex.
    feed.check_size(report, ByteSize(info.packet_bytes_max), 2, "raise max_allowed_packet");
}

fn check_permissions(info: &ServerInfo, report: &Report) {
    let grant = "GRANT it on the feed's databases";
    let for_rows = info.lacks(&ROW_PRIVILEGES).join(", ");
    let for_ddl = info.lacks(&DDL_PRIVILEGES).join(", ");
    if !for_rows.is_empty() {
        report.fail(PERMISSIONS, format_args!("the user lacks {for_rows}"), grant);
    } else if info.is_read_only {
        let next = "name the primary, or SET GLOBAL read_only = 0";
        report.warn(PERMISSIONS, "the server is read-only, to all but its administrators", next);
    } else if !for_ddl.is_empty() {
        report.warn(PERMISSIONS, format_args!("the user lacks {for_ddl}, for DDL"), grant);
    } else if !info.may_keep_journal() {
        let found = "the user may not keep the table tidb_cdc.spanfeed_ddl, which any DDL needs";
        report.warn(PERMISSIONS, found, "GRANT CREATE, SELECT, INSERT, DELETE ON tidb_cdc.*");
    } else {
        report.pass(PERMISSIONS, "the user has the privileges for rows and DDL");
    }
}
