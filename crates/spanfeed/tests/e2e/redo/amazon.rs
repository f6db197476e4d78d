//! Where S3's credentials and region come from. Each of Amazon's services is a mock on loopback.

use std::fs;

use spanfeed_testkit::Process;
use spanfeed_testkit::storage::{ACCESS_KEY, Minio, Mock, Reply, SECRET_KEY};

use super::*;

const EMPTY: &str = "<ListBucketResult/>";
const NO_LOG: &str = "holds no redo log";
const NEVER: &str = "2999-01-01T00:00:00Z";

/// A machine at Amazon, with an identity of its own.
struct Machine {
    home: TempDir,
    metadata: Mock,
    sts: Mock,
}

impl Machine {
    async fn new() -> Self {
        let metadata = Mock::start(instance_metadata).await;
        let sts = Mock::start(assume_role).await;
        let home = TempDir::new().unwrap();
        fs::create_dir(home.path().join(".aws")).unwrap();
        Self { home, metadata, sts }
    }

    fn save(&self, name: &str, text: &str) {
        fs::write(self.home.path().join(".aws").join(name), text).unwrap();
    }

    /// Leaves `command` no way to the real machine's files or metadata.
    fn confine(&self, command: &mut Command) {
        command.env_clear().env("HOME", self.home.path());
        command.env("AWS_EC2_METADATA_SERVICE_ENDPOINT", &self.metadata.endpoint);
        command.env("AWS_METADATA_ENDPOINT", &self.metadata.endpoint);
        command.env("AWS_ENDPOINT_URL_STS", &self.sts.endpoint);
    }

    async fn meta(&self, storage: &str, variables: &[(&str, &str)]) -> Exit {
        let mut command = Command::new(BINARY);
        self.confine(command.args(["redo", "meta", "--storage", storage]));
        run(command.envs(variables.iter().copied())).await
    }

    /// The key and the region of the signatures on the requests to an empty bucket.
    async fn signer(&self, parameters: &str, variables: &[(&str, &str)]) -> String {
        let s3 = Mock::start(bucket_in_ireland).await;
        self.meta(&(uri_of(&s3) + parameters), variables).await.assert_refused(&[NO_LOG]);
        let request = s3.requests().pop().unwrap();
        let scope: Vec<_> = request.split_once("Credential=").unwrap().1.split('/').collect();
        format!("{} {}", scope[0], scope[2])
    }
}

fn uri_of(s3: &Mock) -> String {
    format!("s3://bucket/log?endpoint={}", s3.endpoint)
}

fn instance_metadata(request: &str) -> Reply {
    let line = request.lines().next().unwrap();
    if line.ends_with("/api/token") {
        let headers = vec![("x-aws-ec2-metadata-token-ttl-seconds", "600")];
        return Reply { headers, ..Reply::new(200, "token") };
    }
    if line.ends_with("/security-credentials/") {
        return Reply::new(200, "machine");
    }
    let keys = serde_json::json!({
        "Code": "Success", "AccessKeyId": "INSTANCE", "SecretAccessKey": "s", "Token": "t", "Expiration": NEVER
    });
    Reply::new(200, keys.to_string())
}

/// The key that it grants is the role's name, which is `forbidden` for a role that it refuses.
fn assume_role(request: &str) -> Reply {
    let body = request.lines().last().unwrap().as_bytes();
    let field = |name| form_urlencoded::parse(body).find(|(key, _)| key == name).unwrap().1;
    let (action, role) = (field("Action"), field("RoleArn"));
    if role == "forbidden" {
        let error = "<Error><Code>AccessDenied</Code><Message>not your role</Message></Error>";
        return Reply::new(403, format!("<ErrorResponse>{error}</ErrorResponse>"));
    }
    let expiry = match &*role {
        "brief" => (jiff::Timestamp::now() + std::time::Duration::from_secs(4)).to_string(),
        _ => NEVER.into(),
    };
    let keys = format!(
        "<Credentials><AccessKeyId>{role}</AccessKeyId><SecretAccessKey>s</SecretAccessKey>\
         <SessionToken>t</SessionToken><Expiration>{expiry}</Expiration></Credentials>"
    );
    let result = format!("<{action}Result>{keys}</{action}Result>");
    Reply::new(200, format!("<{action}Response>{result}</{action}Response>"))
}

fn bucket_in_ireland(request: &str) -> Reply {
    let status = if request.contains("Credential=") { 200 } else { 403 };
    Reply { headers: vec![("x-amz-bucket-region", "eu-west-1")], ..Reply::new(status, EMPTY) }
}

#[tokio::test]
async fn credentials_come_from_amazons_chain_in_its_order() {
    let machine = Machine::new().await;
    let signer = async |variables: &[(&str, &str)]| machine.signer("&region=r", variables).await;
    assert_eq!(signer(&[]).await, "INSTANCE r");

    machine.save("token", "signed");
    let token = machine.home.path().join(".aws/token");
    let web = [("AWS_WEB_IDENTITY_TOKEN_FILE", token.to_str().unwrap()), ("AWS_ROLE_ARN", "WEB")];
    assert_eq!(signer(&web).await, "WEB r");

    machine.save(
        "credentials",
        "[default]\nAWS_Access_Key_ID = 'FILE' ; old\naws_secret_access_key = s",
    );
    machine.save(
        "config",
        "[profile role]\nrole_arn = ROLE\nsource_profile = default\n\
         [profile program]\ncredential_process = \
         echo '{\"Version\":1,\"AccessKeyId\":\"PROGRAM\",\"SecretAccessKey\":\"s\"}'",
    );
    assert_eq!(signer(&[]).await, "FILE r");
    assert_eq!(signer(&[("AWS_PROFILE", "role")]).await, "ROLE r");
    assert_eq!(signer(&[("AWS_PROFILE", "program")]).await, "PROGRAM r");

    let keys = [("AWS_ACCESS_KEY_ID", "VARIABLE"), ("AWS_SECRET_ACCESS_KEY", "s")];
    assert_eq!(signer(&keys).await, "VARIABLE r");
    assert_eq!(
        machine.signer("&region=r&access-key=URI&secret-access-key=s", &keys).await,
        "URI r"
    );
}

#[tokio::test]
async fn a_profile_that_is_not_there_is_an_error_and_the_instance_is_not_asked() {
    let (machine, s3) = tokio::join!(Machine::new(), Mock::start(bucket_in_ireland));
    let storage = uri_of(&s3) + "&region=r";
    let other = Machine::new().await;
    other.save("config", "[profile role]\nrole_arn = ROLE\nsource_profile = gone");
    let (absent, absent_default, absent_source) = tokio::join!(
        machine.meta(&storage, &[("AWS_PROFILE", "backpu")]),
        machine.meta(&storage, &[("AWS_PROFILE", "default")]),
        other.meta(&storage, &[("AWS_PROFILE", "role")])
    );
    absent.assert_refused(&["the profile backpu", "AWS_PROFILE"]);
    absent_default.assert_refused(&["the profile default"]);
    absent_source.assert_refused(&["the profile gone"]);
    for service in [&machine.metadata, &other.metadata, &s3] {
        assert_eq!(service.requests(), [""; 0]);
    }
}

#[tokio::test]
async fn a_buckets_region_is_looked_up_unless_the_uri_names_one() {
    let machine = Machine::new().await;
    assert_eq!(machine.signer("", &[]).await, "INSTANCE eu-west-1");
    assert_eq!(machine.signer("", &[("AWS_REGION", "us-west-2")]).await, "INSTANCE eu-west-1");
    assert_eq!(machine.signer("&region=own", &[]).await, "INSTANCE own");
    assert_eq!(machine.signer("&provider=ovh", &[]).await, "INSTANCE us-east-1");
}

#[tokio::test]
async fn a_role_is_asked_of_sts_whatever_the_buckets_endpoint() {
    let machine = Machine::new().await;
    let keys = "&region=r&access-key=CALLER&secret-access-key=s";
    let signer = machine.signer(&format!("{keys}&role-arn=ROLE&external-id=ours"), &[]).await;
    assert_eq!(signer, "ROLE r");
    let [request] = &machine.sts.requests()[..] else { panic!("STS was not asked once") };
    assert!(request.contains("Credential=CALLER/") && request.contains("ExternalId=ours"));

    let s3 = Mock::start(bucket_in_ireland).await;
    let refused = machine.meta(&format!("{}{keys}&role-arn=forbidden", uri_of(&s3)), &[]).await;
    refused.assert_refused(&["cannot get credentials", "not your role"]);
    assert_eq!(s3.requests(), [""; 0]);
}

#[tokio::test]
async fn a_roles_credentials_are_renewed_before_they_expire() {
    let machine = Machine::new().await;
    let busy = Mock::start(|_| Reply::new(503, "")).await;
    let storage = uri_of(&busy) + "&region=r&role-arn=brief";
    let mut command = Command::new(BINARY);
    machine.confine(command.args(["redo", "meta", "--storage", &storage]));
    let process = Process::spawn(&mut command);
    until("a renewal", || async {
        process.assert_running();
        machine.sts.requests().len() > 1
    })
    .await;
}

#[tokio::test]
async fn minio_takes_a_profiles_keys_and_a_role_of_its_own() {
    let (machine, minio) = tokio::join!(Machine::new(), Minio::start());
    let keys = format!("aws_access_key_id = {ACCESS_KEY}\r\naws_secret_access_key={SECRET_KEY}");
    machine
        .save("credentials", &format!("[default]\r\naws_access_key_id = no\r\n[backup]\r\n{keys}"));
    let bare = format!("s3://bucket/log?endpoint={}", minio.endpoint);
    machine.meta(&bare, &[("AWS_PROFILE", "backup")]).await.assert_refused(&[NO_LOG]);

    let role = minio.uri("log") + "&role-arn=arn:aws:iam::1:role/backup";
    machine
        .meta(&role, &[("AWS_ENDPOINT_URL_STS", &minio.endpoint)])
        .await
        .assert_refused(&[NO_LOG]);
    let wrong = machine.meta(&minio.uri("log").replace(SECRET_KEY, "wrong-secret"), &[]).await;
    assert!(!wrong.assert_refused(&["s3://bucket/log", "403"]).stderr.contains("wrong-secret"));
}

#[tokio::test]
async fn a_token_that_expires_stops_the_feed_and_is_not_shown() {
    const EXPIRED: &str = "<Error><Code>ExpiredToken</Code><Message>It has expired.</Message>\
                           <Token-0>hunter2</Token-0></Error>";
    let (source, minio) = tokio::join!(Cluster::simulated(quick()), Minio::start());
    let proxy = spanfeed_testkit::storage::Proxy::start(&minio).await;
    let feed = started(Log::at(&proxy.uri("log"), "").archive(&source)).await;
    feed.catch_up(&source).await;
    proxy.refuse_all(400, EXPIRED);
    let exit = feed.process().exit().await;
    assert!(!exit.assert_refused(&["s3://bucket/log", "ExpiredToken"]).stderr.contains("hunter2"));
}
