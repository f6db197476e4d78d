//! Every file that users hand over, as editors and shells save it.

use std::fs;
use std::io::Read;
use std::net::TcpListener;
use std::process::Command;

use serde_json::{Value, json};
use spanfeed_testkit::kafka::Broker;
use spanfeed_testkit::mysql::Mariadb;
use spanfeed_testkit::{Authority, Certs, Cluster, Feed, Nodes, Options, Process};
use spanfeed_testkit::{free_addr, silent_addr, until};
use tempfile::TempDir;

use crate::check::assert_found;
use crate::common::{BINARY, cluster, command, run, started};

type Style = fn(&str) -> Vec<u8>;

/// Notepad, PowerShell's `>`, its big-endian twin, and a paste from an indented page.
const STYLES: [Style; 4] = [
    |text| windows(text).into(),
    |text| windows(text).encode_utf16().flat_map(u16::to_le_bytes).collect(),
    |text| windows(text).encode_utf16().flat_map(u16::to_be_bytes).collect(),
    |text| format!("\n  {}", text.replace('\n', " \t\n  ")).into(),
];

struct Folder(TempDir, Style);

fn windows(text: &str) -> String {
    format!("\u{feff}{}", text.replace('\n', "\r\n"))
}

impl Folder {
    fn each() -> [Self; 4] {
        STYLES.map(|style| Self(TempDir::new().unwrap(), style))
    }

    fn save(&self, name: &str, text: &str) -> String {
        let path = self.0.path().join(name);
        fs::write(&path, self.1(text)).unwrap();
        path.to_str().unwrap().to_owned()
    }

    /// The CA, the certificate and the key.
    fn save_certs(&self, Certs { ca, cert, key, .. }: &Certs) -> [String; 3] {
        [("ca", ca), ("cert", cert), ("key", key)]
            .map(|(name, path)| self.save(name, &fs::read_to_string(path).unwrap()))
    }
}

/// What the command sends first to `listener`.
async fn first_bytes(command: &mut Command, listener: TcpListener) -> Vec<u8> {
    let (process, mut bytes) = (Process::spawn(command), vec![0; 4096]);
    listener.set_nonblocking(true).unwrap();
    let accepted = std::sync::OnceLock::new();
    until("a connection", || async {
        process.assert_running();
        listener.accept().is_ok_and(|(stream, _)| accepted.set(stream).is_ok())
    })
    .await;
    let count = accepted.into_inner().unwrap().read(&mut bytes).unwrap();
    bytes[..count].into()
}

/// The settings that a new feed has taken from the file.
async fn stored(nodes: &Nodes, mode: &str, path: &str) -> Value {
    let create = ["changefeed", "create", "--sink-uri", "blackhole://", "--no-check"];
    let output = nodes.cli(&[&create[..], &["--mode", mode, "--config", path]].concat()).await;
    serde_json::from_str::<Value>(output.split_once("Info: ").unwrap().1).unwrap()["config"].take()
}

#[tokio::test]
async fn a_server_reads_its_settings_its_token_and_its_certificates() {
    let certs = Certs::generate();
    for folder in Folder::each() {
        let ([ca, cert, key], token) =
            (folder.save_certs(&certs), folder.save("token", "secret\n"));
        let (addr, (_pd, pd)) = (free_addr(), silent_addr());
        let toml = format!(
            "# Zoë's\nAddr = '{addr}'\nGC-TTL = 7\n[Security]\nca-path = '{ca}'\n\
             cert-path = '{cert}'\nkey-path = '{key}'\nToken-File = '{token}'\n"
        );
        let mut command = Command::new(BINARY);
        command.args(["server", "--pd", &pd.to_string(), "--config", &folder.save("toml", &toml)]);
        let server = Process::spawn(command.arg("--data-dir").arg(folder.0.path()));
        server.wait_for_output("gc_ttl=7s").await;
        server.wait_for_output("listening on").await;
        for (token, status) in [("secret", 200), ("other", 401)] {
            let request = certs.http().get(format!("https://{addr}/metrics")).bearer_auth(token);
            assert_eq!(request.send().await.unwrap().status(), status);
        }
    }
}

#[tokio::test]
async fn a_feed_reads_its_settings_whatever_the_case_of_their_names() {
    let nodes = Nodes::new(BINARY, Options::default()).await;
    for folder in Folder::each() {
        let keys = folder.save("keys", "[FILTER]\nKey-Prefix = 'café/' # Zoë's\n");
        assert_eq!(stored(&nodes, "raw", &keys).await["filter"]["key-prefix"], "café/");

        let tables = "[Filter]\nRules = ['shop.*']\n[[filter.event-filters]]\nMatcher = ['a.b']\n";
        let filter = &stored(&nodes, "table", &folder.save("tables", tables)).await["filter"];
        assert_eq!(filter["rules"], json!(["shop.*"]));
        assert_eq!(filter["event-filters"], json!([{"matcher": ["a.b"]}]));
    }
}

#[tokio::test]
async fn settings_that_cannot_be_read_or_stored_are_refused_with_the_cause() {
    let mut nodes = Nodes::new(BINARY, Options::default()).await;
    let folder = Folder(TempDir::new().unwrap(), |text| text.into());
    let dotted = ["a"; 70].join(".");
    for (toml, cause) in [
        ("[\0f\0]\0".into(), "UTF-16 with a byte-order mark"),
        ("[filter]\rkey-prefix = 'a'\r".into(), "line 1: carriage return"),
        (format!("scheduler = {}1{}", format!("{{{dotted}=").repeat(70), "}".repeat(70)), "nested"),
    ] {
        let create = ["changefeed", "create", "--sink-uri", "blackhole://", "--config"];
        let exit = nodes.try_cli(&[&create[..], &[&folder.save("toml", &toml)]].concat()).await;
        assert!(exit.assert_code(1).stderr.contains(cause), "{exit:?}");
    }

    // This fits a request, and is one level too deep for a record in etcd.
    let deep = (0..125).fold(json!(1), |inner, _| json!([inner]));
    let body =
        json!({"changefeed_id": "a", "sink_uri": "blackhole://", "config": {"scheduler": deep}});
    nodes.start(1).await;
    let answer = nodes[0].request("POST", "/api/v1/changefeeds", &body.to_string()).await;
    assert!(answer.assert_status(400).json().to_string().contains("nested more than 32 deep"));
}

#[tokio::test]
async fn a_uri_is_read_from_its_file() {
    let source = cluster().await;
    for folder in Folder::each() {
        let named = format!("@{}", folder.save("uri", "blackhole://\n"));
        run(&mut command("check", &source, &["--sink-uri", &named])).await.assert_code(0);
    }
}

#[tokio::test]
async fn check_tells_when_kafkas_certificates_end() {
    let (source, broker) = tokio::join!(cluster(), Broker::shared());
    for folder in Folder::each() {
        let ([ca, cert, key], topic) = (folder.save_certs(&broker.certs), broker.topic("saved"));
        let uri =
            format!("kafka://{}/{topic}?protocol=json&ca={ca}&cert={cert}&key={key}", broker.tls);
        let exit = run(&mut command("check", &source, &["--sink-uri", &uri])).await;
        assert_found(&exit, 0, &[("ok", "sink TLS", "valid until")]);
    }
}

#[tokio::test]
async fn certificates_reach_pd_and_tikv() {
    let certs = Certs::generate();
    let source = Cluster::start(Options { tls: Some(certs.clone()), ..Options::default() }).await;
    let connect = async |ca: &str, cert: &str, key: &str| {
        let flags = ["--pd", &source.addrs(), "--ca", ca, "--cert", cert, "--key", key];
        started(Feed::with_source(BINARY, flags.map(Into::into).into(), "blackhole://")).await;
    };
    for folder in Folder::each() {
        let [ca, cert, key] = folder.save_certs(&certs);
        connect(&ca, &cert, &key).await;
    }

    // `cat` of two files that each have a byte-order mark.
    let folder = Folder(TempDir::new().unwrap(), |text| text.into());
    let authorities = [&Certs::generate(), &certs].map(|it| fs::read_to_string(&it.ca).unwrap());
    let bundle = folder.save("bundle", &authorities.map(|pem| windows(&pem)).concat());
    connect(&bundle, &certs.cert, &certs.key).await;
}

/// librdkafka loads all three before it connects.
#[tokio::test]
async fn certificates_reach_kafka() {
    const HANDSHAKE: u8 = 0x16;
    let certs = Certs::generate();
    let consume = |addr, [ca, cert, key]: [String; 3]| {
        let mut command = Command::new(BINARY);
        command.args(["consume", "--downstream-uri", "blackhole://", "--upstream-uri"]);
        command.arg(format!("kafka://{addr}/t?ca={ca}&cert={cert}&key={key}"));
        command
    };
    for folder in Folder::each() {
        let ((listener, addr), mut files) = (silent_addr(), folder.save_certs(&certs));
        assert_eq!(first_bytes(&mut consume(addr, files.clone()), listener).await[0], HANDSHAKE);

        files[2] = folder.save("empty", "");
        run(&mut consume(addr, files)).await.assert_refused(&["empty holds no PEM"]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn certificates_reach_mysql() {
    let certs = Authority::new("mysql").issue("server");
    let (source, server) = tokio::join!(cluster(), Mariadb::start_with(Some(&certs)));
    for folder in Folder::each() {
        let ([ca, cert, key], addr) = (folder.save_certs(&certs), server.addr);
        // A password is asked for only after the handshake.
        for (ca, cause) in [(ca, "Access denied"), (folder.save("empty", ""), "empty holds no PEM")]
        {
            let uri =
                format!("mysql://feed:wrong@{addr}/?ssl-ca={ca}&ssl-cert={cert}&ssl-key={key}");
            Feed::new(BINARY, &source, &uri).run(&["--mode=table"]).await.assert_refused(&[cause]);
        }
    }
}

#[tokio::test]
async fn keys_reach_s3_and_gcs() {
    let profile =
        "[default] # Zoë's\nAWS_Access_Key_ID = 'ID' ; old\naws_secret_access_key=secret\n";
    let account =
        r#"{"disable_oauth":true,"client_email":"","private_key":"","private_key_id":""}"#;
    for folder in Folder::each() {
        let (profile, account) = (folder.save("profile", profile), folder.save("account", account));
        for (storage, sign) in [
            ("s3://bucket/f?region=r".into(), "Credential=ID/"),
            (format!("gcs://bucket/f?credentials-file={account}"), "GET /bucket"),
        ] {
            let ((listener, addr), mut command) = (silent_addr(), Command::new(BINARY));
            command.args([
                "redo",
                "meta",
                "--storage",
                &format!("{storage}&endpoint=http://{addr}"),
            ]);
            command.env_clear().env("HOME", folder.0.path());
            command.env("AWS_SHARED_CREDENTIALS_FILE", &profile);
            // Where the library would turn if it had no keys.
            command.env("AWS_EC2_METADATA_DISABLED", "true");
            let request = String::from_utf8(first_bytes(&mut command, listener).await).unwrap();
            assert!(request.contains(sign), "{request}");
        }
    }
}
