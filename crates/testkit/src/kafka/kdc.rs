//! A real Kerberos realm on loopback, from MIT's programs.

use std::fs;
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use super::{PASSWORD, USER};
use crate::{Process, free_addr, until};

pub const REALM: &str = "SPANFEED.TEST";
/// It has [`PASSWORD`], and no keytab.
pub const PASSWORD_USER: &str = "grace";
/// Clients name the broker by its address.
pub(super) const BROKER: &str = "kafka/127.0.0.1";

/// It knows [`USER`], [`PASSWORD_USER`] and the broker.
pub struct Kdc {
    process: Process,
    dir: TempDir,
}

impl Kdc {
    pub async fn start() -> Self {
        let dir = TempDir::new().unwrap();
        let addr = free_addr();
        let home = dir.path().display();
        let config = format!(
            "[libdefaults]
            default_realm = {REALM}
            default_ccache_name = FILE:{home}/tickets
            dns_canonicalize_hostname = false
            dns_lookup_kdc = false
            dns_lookup_realm = false
            qualify_shortname = \"\"
            rdns = false
            udp_preference_limit = 1
            [kdcdefaults]
            kdc_listen = \"\"
            kdc_tcp_listen = {addr}
            [realms]
            {REALM} = {{
                kdc = {addr}
                database_name = {home}/principals
                key_stash_file = {home}/stash
            }}
            [logging]
            default = STDERR
            "
        );
        // MIT's parser wants a section's name at the start of its line.
        let lines: Vec<_> = config.lines().map(str::trim_start).collect();
        fs::write(dir.path().join("krb5.conf"), lines.join("\n")).unwrap();

        let run = |program, args: &[&str]| {
            let output = tool(dir.path(), program).args(args).output();
            let output = output.expect("this test needs Debian's krb5-kdc and krb5-admin-server");
            assert!(output.status.success(), "{program}: {output:?}");
        };
        run("kdb5_util", &["create", "-s", "-P", "master"]);
        for (principal, keytab) in [(USER, "user.keytab"), (BROKER, "broker.keytab")] {
            run("kadmin.local", &["addprinc", "-randkey", principal]);
            run("kadmin.local", &["ktadd", "-k", keytab, principal]);
        }
        run("kadmin.local", &["addprinc", "+requires_preauth", "-pw", PASSWORD, PASSWORD_USER]);
        let process = Process::spawn(tool(dir.path(), "krb5kdc").arg("-n"));
        until("the KDC", || async {
            process.assert_running();
            TcpStream::connect(addr).is_ok()
        })
        .await;
        Self { process, dir }
    }

    /// The principals that have been given a ticket for the broker, in order.
    pub fn clients(&self) -> Vec<String> {
        let log = self.process.stderr();
        let issued = log.lines().filter(|line| line.contains("TGS_REQ") && line.contains("ISSUE"));
        let client = |line: &str| {
            Some(line.split_once(&format!(" for {BROKER}"))?.0.rsplit(' ').next()?.into())
        };
        issued.filter_map(client).collect()
    }

    /// For `KRB5_CONFIG`.
    pub fn config(&self) -> PathBuf {
        self.dir.path().join("krb5.conf")
    }

    /// The keys of [`USER`].
    pub fn keytab(&self) -> PathBuf {
        self.dir.path().join("user.keytab")
    }

    pub(super) fn broker_keytab(&self) -> PathBuf {
        self.dir.path().join("broker.keytab")
    }
}

fn tool(dir: &Path, program: &str) -> Command {
    let mut command = Command::new(program);
    let config = dir.join("krb5.conf");
    // Only root has the servers' folder on the path.
    command.env("PATH", std::env::var("PATH").unwrap_or_default() + ":/usr/sbin");
    command.env("KRB5_CONFIG", &config).env("KRB5_KDC_PROFILE", config).current_dir(dir);
    command
}
