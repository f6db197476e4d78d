//! The schema registry of AWS Glue.

use reqwest::Url;
use serde_json::{Value, json};
use spanfeed_codec::Options;
use spanfeed_core::{Error, Result, Uri};
use spanfeed_storage::{AwsIdentity, AwsSigner};

use super::http;

const TABLE: &str = "glue-schema-registry-config";
/// A record's header begins with its version, and 0 for no compression.
const HEADER_START: [u8; 2] = [3, 0];
/// Another span may be creating the same schema, so the two last pass as well.
const RETRYABLE: [&str; 4] = [
    "ThrottlingException",
    "OperationTimeoutException",
    "ConcurrentModificationException",
    "AlreadyExistsException",
];

pub struct Glue {
    name: String,
    url: Url,
    signer: AwsSigner,
    http: reqwest::Client,
}

impl Glue {
    /// `None` if the feed's file names no such registry.
    pub fn read(options: &Options<'_>, allows_cleartext: bool) -> Result<Option<Self>> {
        let text = |key: &str| {
            let text = options.file_text(&format!("{TABLE}.{key}"));
            text.filter(|text| !text.is_empty()).map(str::to_owned)
        };
        let (name, region) = match (text("registry-name"), text("region")) {
            (None, None) => return Ok(None),
            (Some(name), Some(region)) => (name, region),
            _ => return Err(Error::invalid(format!("{TABLE} needs registry-name and region"))),
        };
        let keys = match (text("access-key"), text("secret-access-key")) {
            (None, None) => None,
            (Some(id), Some(secret)) => Some((id, secret)),
            _ => {
                return Err(Error::invalid(format!(
                    "{TABLE} needs both access-key and secret-access-key, or neither"
                )));
            }
        };
        let identity = AwsIdentity {
            region: region.clone(),
            keys,
            session_token: text("token"),
            ..AwsIdentity::default()
        };
        let signer = AwsSigner::new("glue", identity).map_err(|error| error.context(TABLE))?;
        let url = endpoint(&region, allows_cleartext)?;
        Ok(Some(Self { name, signer, http: http::client(&url)?, url }))
    }

    pub async fn reach(&self) -> Result<()> {
        let request = json!({"RegistryId": {"RegistryName": self.name}});
        self.call("GetRegistry", &request).await?.map(drop).ok_or_else(|| self.missing())
    }

    /// The header of a record of this schema. For a schema that it has, Glue gives the version that it has.
    pub async fn register(&self, subject: &str, schema: &str) -> Result<Vec<u8>> {
        let request = json!({
            "SchemaId": {"RegistryName": self.name, "SchemaName": subject},
            "SchemaDefinition": schema,
        });
        let answer = match self.call("RegisterSchemaVersion", &request).await? {
            Some(answer) => answer,
            None => self.create(subject, schema).await?,
        };
        match answer["Status"].as_str().or(answer["SchemaVersionStatus"].as_str()) {
            Some("AVAILABLE") => {}
            Some("PENDING") => {
                return Err(Error::unavailable(format!(
                    "{self:?} is still checking schema {subject}"
                )));
            }
            _ => {
                return Err(Error::invalid(format!(
                    "{self:?} has refused the new version of schema {subject}; set its compatibility to NONE"
                )));
            }
        }
        let id = answer["SchemaVersionId"].as_str().unwrap_or_default().replace('-', "");
        let id = u128::from_str_radix(&id, 16)
            .map_err(|_| Error::invalid(format!("{self:?} gave schema {subject} no id")))?;
        Ok([&HEADER_START[..], &id.to_be_bytes()].concat())
    }

    /// It takes any later version, since TiDB has allowed the change already.
    async fn create(&self, subject: &str, schema: &str) -> Result<Value> {
        let request = json!({
            "RegistryId": {"RegistryName": self.name},
            "SchemaName": subject,
            "DataFormat": "AVRO",
            "Compatibility": "NONE",
            "SchemaDefinition": schema,
        });
        self.call("CreateSchema", &request).await?.ok_or_else(|| self.missing())
    }

    /// `None` if what the request names does not exist.
    async fn call(&self, action: &str, request: &Value) -> Result<Option<Value>> {
        let body = request.to_string();
        let target = format!("AWSGlue.{action}");
        let headers = [("content-type", "application/x-amz-json-1.1"), ("x-amz-target", &*target)];
        let signature = self.signer.sign_post(&self.url, &headers, body.as_bytes()).await?;
        let mut request = self.http.post(self.url.clone()).body(body);
        for (name, value) in headers {
            request = request.header(name, value);
        }
        for (name, value) in signature {
            request = request.header(name, value);
        }

        let (status, answer) = http::send(request, self).await?;
        if status.is_success() && answer.is_some() {
            return Ok(answer);
        }
        let answer = answer.unwrap_or_default();
        let kind = answer["__type"].as_str().and_then(|name| name.rsplit('#').next());
        let kind = kind.unwrap_or_default();
        if kind == "EntityNotFoundException" {
            return Ok(None);
        }
        // The message for a wrong signature repeats the request's headers, with the session's token.
        let message = answer["Message"].as_str().or(answer["message"].as_str()).unwrap_or_default();
        let first_line = message.lines().next().unwrap_or_default();
        let refusal =
            format!("{self:?} answered {action} with {status}: {kind:.80} {first_line:.300}");
        if http::is_retryable(status) || RETRYABLE.contains(&kind) {
            return Err(Error::unavailable(refusal));
        }
        Err(Error::invalid(refusal))
    }

    fn missing(&self) -> Error {
        Error::invalid(format!("{self:?} does not exist"))
    }
}

impl std::fmt::Debug for Glue {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "Glue's schema registry {} at {}",
            self.name,
            self.url.origin().ascii_serialization()
        )
    }
}

fn endpoint(region: &str, allows_cleartext: bool) -> Result<Url> {
    let domain = if region.starts_with("cn-") { "amazonaws.com.cn" } else { "amazonaws.com" };
    let given = std::env::var("AWS_ENDPOINT_URL_GLUE").ok().filter(|url| !url.is_empty());
    let url = Url::parse(&given.unwrap_or_else(|| format!("https://glue.{region}.{domain}/")));
    let url = url.map_err(|_| Error::invalid("AWS_ENDPOINT_URL_GLUE must be a URL"))?;
    if url.scheme() != "https" && !url.host_str().is_some_and(Uri::is_loopback) && !allows_cleartext
    {
        return Err(Error::invalid(
            "signed requests would cross the network in clear; put an https URL in \
             AWS_ENDPOINT_URL_GLUE, or add allow-cleartext-secrets=true to the sink URI",
        ));
    }
    Ok(url)
}
