//! S3's parameters, and the two sources of credentials that the library lacks: a profile in the
//! shared credentials file, and a role to assume.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use object_store::CredentialProvider;
use object_store::aws::{
    AmazonS3Builder, AmazonS3ConfigKey as Key, AwsAuthorizer, AwsCredential, AwsCredentialProvider,
};
use object_store::client::{HttpClient, HttpConnector, HttpRequest, ReqwestConnector};
use reqwest::header::{CONTENT_TYPE, HeaderValue};
use spanfeed_core::{Result, Uri, causes};
use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::options::{base, client_options, endpoint, no_retries, text};
use crate::secret_file::read_text;

/// A role's credentials last an hour.
const ROLE_RENEWAL: Duration = Duration::from_secs(30 * 60);

struct Role {
    caller: AwsCredentialProvider,
    client: HttpClient,
    url: String,
    region: String,
    form: String,
    granted: Mutex<Option<(Arc<AwsCredential>, Instant)>>,
}

pub(crate) fn builder(uri: &Uri, bucket: &str) -> Result<AmazonS3Builder> {
    let options = client_options();
    let mut s3 = AmazonS3Builder::from_env()
        .with_bucket_name(bucket)
        .with_client_options(options.clone())
        .with_retry(no_retries())
        .with_disable_bulk_delete(true);
    for (name, key) in [
        ("access-key", "aws_access_key_id"),
        ("secret-access-key", "aws_secret_access_key"),
        ("session-token", "aws_session_token"),
        ("region", "aws_region"),
        ("sse", "aws_server_side_encryption"),
        ("sse-kms-key-id", "aws_sse_kms_key_id"),
    ] {
        if let Some(value) = text(uri, name)? {
            s3 = s3.with_config(key.parse().expect("the library knows it"), value);
        }
    }
    if [Key::AccessKeyId, Key::WebIdentityTokenFile]
        .iter()
        .all(|key| s3.get_config_value(key).is_none())
    {
        s3 = profile().into_iter().fold(s3, |s3, (key, value)| s3.with_config(key, value));
    }
    let region = s3.get_config_value(&Key::Region).unwrap_or_else(|| "us-east-1".into());
    if !region.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c)) {
        return Err(uri.error("region must be a name such as eu-west-1"));
    }

    let (service, accelerate) =
        (endpoint(uri)?, uri.flag("use-accelerate-endpoint")? == Some(true));
    // These providers serve no path-style requests.
    let hosted = matches!(uri.get("provider"), Some("alibaba" | "netease" | "tencent"));
    let hosted = uri.flag("force-path-style")? == Some(false) || hosted || accelerate;
    let url = match service.clone() {
        Some(mut url) if hosted => {
            let host = format!("{bucket}.{}", url.host_str().unwrap_or_default());
            url.set_host(Some(&host))
                .map_err(|_| uri.error("this endpoint needs force-path-style"))?;
            Some(base(&url).to_owned())
        }
        Some(url) => Some(base(&url).to_owned()),
        None => accelerate.then(|| format!("https://{bucket}.s3-accelerate.amazonaws.com")),
    };
    s3 = url.into_iter().fold(s3, |s3, url| s3.with_config(Key::S3Endpoint, url));
    s3 = s3.with_virtual_hosted_style_request(hosted);

    let external_id = text(uri, "external-id")?;
    let Some(role) = text(uri, "role-arn")? else { return Ok(s3) };
    let refuse = |error: object_store::Error| uri.error(causes(&error));
    let form = form_urlencoded::Serializer::new(String::new())
        .extend_pairs([("Action", "AssumeRole"), ("Version", "2011-06-15")])
        .extend_pairs([("RoleArn", &*role), ("RoleSessionName", "spanfeed")])
        .extend_pairs(external_id.map(|id| ("ExternalId", id)))
        .finish();
    let role = Role {
        caller: s3.clone().build().map_err(refuse)?.credentials().clone(),
        client: ReqwestConnector::default().connect(&options).map_err(refuse)?,
        url: service.map_or_else(|| format!("https://sts.{region}.amazonaws.com/"), String::from),
        region,
        form,
        granted: Mutex::default(),
    };
    Ok(s3.with_credentials(Arc::new(role)))
}

/// The keys of `AWS_PROFILE`, or of the default profile, in the shared credentials file.
fn profile() -> Vec<(Key, String)> {
    let home = || Some(std::env::home_dir()?.join(".aws/credentials"));
    let path = std::env::var_os("AWS_SHARED_CREDENTIALS_FILE").map(PathBuf::from).or_else(home);
    let file = path.and_then(|path| read_text(&path).ok()).unwrap_or_default();
    let heading = format!("[{}]", std::env::var("AWS_PROFILE").as_deref().unwrap_or("default"));
    // No key holds a character that begins a comment.
    let lines = file.split(['\n', '\r']).filter_map(|line| line.split(['#', ';']).next());
    let lines = lines.map(str::trim);
    let section = lines.skip_while(|line| *line != heading).skip(1);
    let setting = |line: &str| {
        let (name, value) = line.split_once('=')?;
        let key = name.trim().to_ascii_lowercase().parse().ok()?;
        let value = value.trim().trim_matches(['"', '\'']);
        let wanted = matches!(key, Key::AccessKeyId | Key::SecretAccessKey | Key::Token);
        (wanted && value.bytes().all(|byte| byte.is_ascii_graphic())).then(|| (key, value.into()))
    };
    section.take_while(|line| !line.starts_with('[')).filter_map(setting).collect()
}

impl Role {
    async fn assume(&self) -> Result<AwsCredential, Box<dyn std::error::Error + Send + Sync>> {
        let mut request = HttpRequest::new(self.form.clone().into());
        (*request.method_mut(), *request.uri_mut()) = (reqwest::Method::POST, self.url.parse()?);
        let form = HeaderValue::from_static("application/x-www-form-urlencoded");
        request.headers_mut().insert(CONTENT_TYPE, form);
        let caller = self.caller.get_credential().await?;
        AwsAuthorizer::new(&caller, "sts", &self.region).try_authorize(&mut request, None)?;
        let response = self.client.execute(request).await?;
        let (status, body) = (response.status(), response.into_body().bytes().await?);
        let body = String::from_utf8_lossy(&body);
        let field = |name: &str| {
            let (value, _) = body.split_once(&format!("<{name}>"))?.1.split_once('<')?;
            Some(value.trim().to_owned())
        };
        match ["AccessKeyId", "SecretAccessKey", "SessionToken"].map(field) {
            [Some(key_id), Some(secret_key), token] => {
                Ok(AwsCredential { key_id, secret_key, token })
            }
            _ => {
                let why = field("Message").unwrap_or_default();
                Err(format!("cannot assume role-arn: {status} {why}").into())
            }
        }
    }
}

impl CredentialProvider for Role {
    type Credential = AwsCredential;

    fn get_credential<'role: 'call, 'call>(
        &'role self,
    ) -> BoxFuture<'call, object_store::Result<Arc<AwsCredential>>> {
        Box::pin(async {
            let mut granted = self.granted.lock().await;
            if let Some((credential, at)) = &*granted
                && at.elapsed() < ROLE_RENEWAL
            {
                return Ok(credential.clone());
            }
            let failed = |source| object_store::Error::Generic { store: "STS", source };
            let credential = Arc::new(self.assume().await.map_err(failed)?);
            *granted = Some((credential.clone(), Instant::now()));
            Ok(credential)
        })
    }
}

impl std::fmt::Debug for Role {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Role")
    }
}
