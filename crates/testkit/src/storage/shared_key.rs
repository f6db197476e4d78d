//! Azure's check of a request that is signed with the account's key.

use std::collections::BTreeMap;

use axum::extract::{Query, Request};
use axum::http::StatusCode;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use base64_simd::STANDARD;
use rustls::crypto::ring::cipher_suite::TLS13_AES_128_GCM_SHA256;
use rustls::crypto::tls13::OkmBlock;

pub(super) const ACCOUNT: &str = "tester";
pub(super) const KEY: &str = "c2VjcmV0";
const SIGNED: &str = "content-encoding content-language content-length content-md5 content-type date \
    if-modified-since if-match if-none-match if-unmodified-since range";

/// Lets through what is not for Azure.
pub(super) async fn check(
    Query(query): Query<BTreeMap<String, String>>,
    request: Request,
    next: Next,
) -> Response {
    let is_wrong = request.headers().contains_key("x-ms-version") && {
        let expected = format!("SharedKey {ACCOUNT}:{}", signature(&request, &query));
        !request.headers().get_all("authorization").iter().eq([&expected])
    };
    if is_wrong { StatusCode::FORBIDDEN.into_response() } else { next.run(request).await }
}

fn signature(request: &Request, query: &BTreeMap<String, String>) -> String {
    let pairs = request.headers().iter().map(|(name, it)| (name.as_str(), it.to_str().unwrap()));
    let headers = BTreeMap::from_iter(pairs.filter(|pair| *pair != ("content-length", "0")));
    let mut lines = vec![request.method().to_string()];
    lines.extend(SIGNED.split(' ').map(|name| headers.get(name).map_or("", |it| it).to_owned()));
    let own = headers.iter().filter(|(name, _)| name.starts_with("x-ms-"));
    lines.extend(own.map(|(name, value)| format!("{name}:{value}")));
    lines.push(format!("/{ACCOUNT}{}", request.uri().path()));
    lines.extend(query.iter().map(|(name, value)| format!("{name}:{value}")));
    // HMAC-SHA256, as a cipher suite has it.
    let hmac = TLS13_AES_128_GCM_SHA256.tls13().unwrap().hkdf_provider;
    let key = OkmBlock::new(&STANDARD.decode_to_vec(KEY).unwrap());
    STANDARD.encode_to_string(hmac.hmac_sign(&key, lines.join("\n").as_bytes()))
}
