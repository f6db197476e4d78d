//! Azure's parameters, and the two headers that the library cannot send: an encryption scope, and
//! the tier of a blob that goes in blocks.

use futures::future::BoxFuture;
use object_store::ClientOptions;
use object_store::azure::{
    AzureAuthorizer, AzureConfigKey, AzureCredentialProvider, MicrosoftAzure, MicrosoftAzureBuilder,
};
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
};
use reqwest::header::{AUTHORIZATION, HeaderValue};
use spanfeed_core::{Result, Uri, causes};

use crate::cleartext::CleartextGuard;
use crate::options::{base, client_options, endpoint, no_retries, text};

/// Adds the headers to requests that the library has already signed.
#[derive(Clone)]
struct HeaderInjector {
    client: HttpClient,
    credentials: AzureCredentialProvider,
    scope: Option<HeaderValue>,
    tier: Option<HeaderValue>,
}

pub(crate) fn open(uri: &Uri, container: &str) -> Result<MicrosoftAzure> {
    let refuse = |error: object_store::Error| uri.error(causes(&error));
    let header = |name| -> Result<_> {
        Ok(text(uri, name)?.map(|value| HeaderValue::from_str(&value).expect("it is printable")))
    };
    let scope = header("encryption-scope")?;
    let tier = header("access-tier")?;
    let guard = CleartextGuard::of(uri)?;
    let builder = builder(uri)?.with_container_name(container).with_http_connector(guard);
    let plain = builder.clone().build().map_err(refuse)?;
    if scope.is_none() && tier.is_none() {
        return Ok(plain);
    }
    let client = guard.connect(&client_options()).map_err(refuse)?;
    let credentials = plain.credentials().clone();
    let builder = builder.with_credentials(credentials.clone());
    builder
        .with_http_connector(HeaderInjector { client, credentials, scope, tier })
        .build()
        .map_err(refuse)
}

fn builder(uri: &Uri) -> Result<MicrosoftAzureBuilder> {
    let key = text(uri, "account-key")?;
    let sas = text(uri, "sas-token")?;
    let mut azure = MicrosoftAzureBuilder::from_env()
        .with_retry(no_retries())
        .with_client_options(client_options());
    if let Ok(account) = std::env::var("AZURE_STORAGE_ACCOUNT") {
        azure = azure.with_account(account);
    }
    if azure.get_config_value(&AzureConfigKey::AccessKey).is_none()
        && let Ok(key) = std::env::var("AZURE_STORAGE_KEY")
    {
        azure = azure.with_access_key(key);
    }
    if let Some(key) = key {
        azure = azure.with_access_key(key).with_credential_type("access_key");
    }
    if let Some(sas) = sas {
        azure = azure.with_config(AzureConfigKey::SasKey, sas).with_credential_type("sas_token");
    }
    if let Some(name) = text(uri, "account-name")? {
        azure = azure.with_account(name);
    }
    if let Some(key) = text(uri, "encryption-key")? {
        azure = azure.with_encryption_key(key);
    }
    if let Some(url) = endpoint(uri)? {
        azure = azure.with_endpoint(base(&url).into());
    }
    Ok(azure)
}

impl HeaderInjector {
    async fn add_headers(&self, request: &mut HttpRequest) -> object_store::Result<()> {
        let mut query = request.uri().query().unwrap_or_default().split('&');
        let ends_upload = query.any(|pair| pair == "comp=blocklist");
        let headers = request.headers_mut();
        if let Some(scope) = &self.scope {
            headers.insert("x-ms-encryption-scope", scope.clone());
        }
        if ends_upload && let Some(tier) = &self.tier {
            headers.insert("x-ms-access-tier", tier.clone());
        }
        // A shared key signs every `x-ms-` header. Tokens sign none.
        let signed = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok());
        let signed = signed.and_then(|value| value.strip_prefix("SharedKey ")?.split_once(':'));
        let Some(account) = signed.map(|(account, _)| account.to_owned()) else { return Ok(()) };
        headers.remove(AUTHORIZATION);
        let key = self.credentials.get_credential().await?;
        AzureAuthorizer::new(&key, &account).try_authorize(request)
    }
}

impl HttpService for HeaderInjector {
    fn call<'injector: 'call, 'call>(
        &'injector self,
        mut request: HttpRequest,
    ) -> BoxFuture<'call, Result<HttpResponse, HttpError>> {
        Box::pin(async move {
            if request.method() == reqwest::Method::PUT {
                let failed = |error| HttpError::new(HttpErrorKind::Unknown, error);
                self.add_headers(&mut request).await.map_err(failed)?;
            }
            self.client.execute(request).await
        })
    }
}

impl HttpConnector for HeaderInjector {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.clone()))
    }
}

impl std::fmt::Debug for HeaderInjector {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("HeaderInjector")
    }
}
