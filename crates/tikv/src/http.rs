//! The few things that PD and stores tell only over HTTP.

use std::time::Duration;

use serde::de::DeserializeOwned;

use crate::Tls;
use crate::connect::scheme;

/// It trusts, and is trusted as, the gRPC connections are.
pub(crate) async fn get_json<T: DeserializeOwned>(
    tls: Option<&Tls>,
    address: &str,
    path: &str,
    timeout: Duration,
) -> reqwest::Result<T> {
    let builder = reqwest::Client::builder().no_proxy();
    let client = match tls {
        Some(tls) => builder.tls_backend_preconfigured(tls.client_config()).build()?,
        None => builder.tls_certs_only([]).build()?,
    };
    let request = client.get(format!("{}://{address}{path}", scheme(tls))).timeout(timeout);
    request.send().await?.error_for_status()?.json().await
}
