//! Lets Amazon's libraries send their requests through our HTTP client, so that the program needs
//! no second one, and no second TLS library.

use aws_smithy_runtime_api::client::http::{
    HttpConnector, HttpConnectorFuture, HttpConnectorSettings, SharedHttpClient,
    SharedHttpConnector, http_client_fn,
};
use aws_smithy_runtime_api::client::orchestrator::{HttpRequest, HttpResponse};
use aws_smithy_runtime_api::client::result::ConnectorError;
use aws_smithy_types::body::SdkBody;
use object_store::client::{HttpConnector as _, ReqwestConnector};

use crate::failure::BoxError;
use crate::options::client_options;

#[derive(Clone, Debug)]
struct Connector(HttpConnectorSettings);

pub(super) fn client() -> SharedHttpClient {
    http_client_fn(|settings, _| SharedHttpConnector::new(Connector(settings.clone())))
}

impl Connector {
    /// Credentials are fetched too seldom for a connection to be worth keeping.
    async fn send(self, request: HttpRequest) -> Result<HttpResponse, BoxError> {
        let mut options = client_options();
        if let Some(timeout) = self.0.connect_timeout() {
            options = options.with_connect_timeout(timeout);
        }
        if let Some(timeout) = self.0.read_timeout() {
            options = options.with_read_timeout(timeout);
        }
        let client = ReqwestConnector::default().connect(&options)?;
        let request = request.try_into_http1x()?;
        let request = request.map(|body| body.bytes().unwrap_or_default().to_vec().into());
        let (head, body) = client.execute(request).await?.into_parts();
        let body = SdkBody::from(body.bytes().await?);
        let mut response = HttpResponse::new(head.status.into(), body);
        *response.headers_mut() = head.headers.try_into()?;
        Ok(response)
    }
}

impl HttpConnector for Connector {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let response = self.clone().send(request);
        HttpConnectorFuture::new(async { response.await.map_err(ConnectorError::io) })
    }
}
