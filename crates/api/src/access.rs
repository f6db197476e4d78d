//! Which requests reach the routes.

use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody};
use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use spanfeed_core::{Error, Result};
use subtle::ConstantTimeEq;
use tokio::time::{Instant, timeout, timeout_at};

use crate::reload::Reloading;
use crate::users::Login;
use crate::{body_limits, paths};

/// How long a request may take once its headers are in.
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// How much of that it may wait for permits to read and handle its body. The rest is for doing what it asks.
const PERMIT_TIMEOUT: Duration = Duration::from_secs(5);
const BUSY: Rejection = Rejection(
    StatusCode::TOO_MANY_REQUESTS,
    "ErrTooManyRequests",
    "the node is busy with the bodies of other requests, and did nothing for this one; try again",
);
const BODY_BYTES_MAX: usize = 1 << 20;
const TOKEN_BYTES_MAX: usize = 4096;
/// Probes seldom carry a token, and the answer says only whether there is an owner.
const OPEN_PATHS: [&str; 2] = ["/api/v1/health", "/api/v2/health"];

/// The files by which nodes and their clients know one another. A CA turns TLS on.
#[derive(Clone, Debug, Default)]
pub struct Credentials {
    pub ca: Option<PathBuf>,
    pub cert: Option<PathBuf>,
    pub key: Option<PathBuf>,
    pub token_file: Option<PathBuf>,
    /// For a client of nodes that require a user of the source's TiDB.
    pub login: Option<Login>,
}

/// Whom a port lets in.
#[derive(Clone, Debug, Default)]
pub struct Admission {
    pub credentials: Credentials,
    /// If there are any, each client must show a certificate whose chain has one of them.
    pub allowed_names: Vec<String>,
    /// Each client must show a certificate from the CA, of any name.
    pub requires_certificate: bool,
    /// The operator has said that a public address may go without a token and without names.
    pub allow_unauthenticated: bool,
}

#[derive(Clone)]
pub(crate) struct Token(Arc<Reloading<Vec<u8>>>);

pub(crate) struct AccessGuard {
    pub token: Option<Token>,
    pub hosts: Hosts,
    /// The port is not loopback, and asks for neither a token nor a certificate.
    pub is_exposed: bool,
}

/// A page can point its own domain at this node, and then shares an origin with it. Only the
/// `Host` of its requests gives it away.
pub(crate) enum Hosts {
    /// TLS or the token keeps such a page out.
    Any,
    /// Addresses, `localhost` and these names.
    Known(Vec<String>),
    /// The same for browsers. Other clients reach a public address under names that we cannot know.
    KnownForBrowsers(Vec<String>),
}

/// A status, an error code without `CDC:`, and the reason.
pub(crate) struct Rejection(pub StatusCode, pub &'static str, pub &'static str);

impl Admission {
    pub(crate) fn authenticates(&self) -> bool {
        self.credentials.token_file.is_some() || self.asks_for_certificate()
    }

    pub(crate) fn asks_for_certificate(&self) -> bool {
        self.requires_certificate || !self.allowed_names.is_empty()
    }

    /// Whether these settings will do for `address`, which is not a loopback address.
    pub(crate) fn check_public(&self, address: &str) -> Result<()> {
        if !self.authenticates() && !self.allow_unauthenticated {
            return Err(Error::invalid(format!(
                "{address} is not a loopback address, so anyone who can reach it could read keys \
                 of the source; require a token with --token-file, require certificates with \
                 --cert-allowed-cn, or accept that with --allow-unauthenticated"
            )));
        }
        if !self.authenticates() {
            tracing::warn!("{address} is open to anyone who can reach it");
        } else if self.credentials.ca.is_none() {
            tracing::warn!("the token reaches {address} in clear; set --ca, --cert and --key");
        }
        Ok(())
    }
}

impl Credentials {
    pub(crate) fn pem_files(&self) -> Result<Vec<PathBuf>> {
        match (&self.ca, &self.cert, &self.key) {
            (None, Some(_), _) | (None, _, Some(_)) => {
                Err(Error::invalid("a certificate or key needs a CA too"))
            }
            (_, Some(_), None) | (_, None, Some(_)) => {
                Err(Error::invalid("a certificate and its key must be given together"))
            }
            (ca, cert, key) => Ok([ca, cert, key].into_iter().flatten().cloned().collect()),
        }
    }

    pub(crate) fn token(&self) -> Result<Option<Token>> {
        let Some(path) = &self.token_file else { return Ok(None) };
        let token = Reloading::new(vec![path.clone()], |files| {
            let token = files[0].text.trim_ascii();
            if (1..=TOKEN_BYTES_MAX).contains(&token.len())
                && token.iter().all(u8::is_ascii_graphic)
            {
                return Ok(token.to_vec());
            }
            Err(files[0].error("must hold one token: 1 to 4096 ASCII characters, without spaces"))
        })?;
        Ok(Some(Token(Arc::new(token))))
    }
}

impl Token {
    pub fn header(&self) -> HeaderValue {
        let value = HeaderValue::from_bytes(&[b"Bearer ", &self.0.get()[..]].concat());
        let mut value = value.expect("a token is printable ASCII");
        value.set_sensitive(true);
        value
    }

    fn is_in(&self, headers: &HeaderMap) -> bool {
        let shown = text(headers, "authorization").and_then(|value| value.split_once(' '));
        shown.is_some_and(|(scheme, shown)| {
            scheme.eq_ignore_ascii_case("bearer")
                && bool::from(shown.trim_start().as_bytes().ct_eq(&self.0.get()))
        })
    }
}

/// The layer around every route.
pub(crate) async fn guard(
    State(guard): State<Arc<AccessGuard>>,
    request: Request,
    next: Next,
) -> Response {
    if let Err(rejection) = guard.admit(&request) {
        return rejection.into_response();
    }
    let began = Instant::now();
    let (head, body) = request.into_parts();
    let permit = body_limits::acquire_read_permit(body.size_hint().exact());
    let Ok(_reading) = timeout_at(began + PERMIT_TIMEOUT, permit).await else {
        // Closing a connection with unread bytes resets it, and the client would miss the answer.
        let _ = timeout(PERMIT_TIMEOUT, discard(body)).await;
        return BUSY.into_response();
    };
    let answer = async {
        let body = read_body(body).await?;
        let permit =
            timeout_at(began + PERMIT_TIMEOUT, body_limits::acquire_handle_permit(body.len()));
        let _handling = permit.await.map_err(|_| BUSY)?;
        Ok::<_, Rejection>(next.run(Request::from_parts(head, body.into())).await)
    };
    let late = Rejection(
        StatusCode::GATEWAY_TIMEOUT,
        "ErrRequestTimeout",
        "the request was cut off after 10 s; a command may or may not have taken effect",
    );
    timeout_at(began + REQUEST_TIMEOUT, answer).await.unwrap_or(Err(late)).into_response()
}

impl AccessGuard {
    fn admit(&self, request: &Request) -> Result<(), Rejection> {
        let path = request.uri().path();
        let headers = request.headers();
        let forbidden = |why| Err(Rejection(StatusCode::FORBIDDEN, "ErrForbidden", why));
        // A link on any page may lead to the console, which then asks for the token.
        let is_console = crate::console::has_file(path);
        if is_from_another_origin(headers) && !is_console {
            return forbidden("a browser sent this request from another origin");
        }
        if !self.hosts.admit(headers) {
            return forbidden(
                "the Host header does not name this node; use its IP address or its advertised \
                 address, or give it TLS or a token",
            );
        }
        if self.is_exposed && path == paths::WATCH {
            return forbidden(
                "this route reveals data, so off loopback the node needs --token-file or \
                 --cert-allowed-cn",
            );
        }
        let is_open =
            is_console || OPEN_PATHS.contains(&path) || crate::probes::PATHS.contains(&path);
        if !is_open && self.token.as_ref().is_some_and(|token| !token.is_in(headers)) {
            let why = "the bearer token is missing or wrong; the CLI takes --token-file";
            return Err(Rejection(StatusCode::UNAUTHORIZED, "ErrUnauthorized", why));
        }
        Ok(())
    }
}

impl Hosts {
    fn admit(&self, headers: &HeaderMap) -> bool {
        let is_browser = headers.contains_key(header::ORIGIN)
            || text(headers, "user-agent").is_some_and(|agent| agent.starts_with("Mozilla/"));
        let names = match self {
            Self::Known(names) => names,
            Self::KnownForBrowsers(names) if is_browser => names,
            _ => return true,
        };
        // A browser always sends one; the simplest probes do not.
        let Some(host) = text(headers, "host") else { return true };
        host_of(host).is_some_and(|host| {
            host.parse::<IpAddr>().is_ok() || host == "localhost" || names.contains(&host)
        })
    }
}

/// The host of `host:port`, in lower case and without brackets.
pub(crate) fn host_of(address: &str) -> Option<String> {
    let authority: Authority = address.parse().ok()?;
    Some(authority.host().trim_matches(['[', ']']).trim_end_matches('.').to_ascii_lowercase())
}

/// Schemes are not compared, since a proxy in front may have ended TLS.
fn is_from_another_origin(headers: &HeaderMap) -> bool {
    let is_ours = |origin: &str| {
        let hosts = origin.split_once("://").zip(text(headers, "host"));
        hosts.is_some_and(|((_, theirs), ours)| theirs.eq_ignore_ascii_case(ours))
    };
    text(headers, "sec-fetch-site").is_some_and(|site| site != "same-origin" && site != "none")
        || text(headers, "origin").is_some_and(|origin| !is_ours(origin))
}

async fn read_body(body: Body) -> Result<Bytes, Rejection> {
    let invalid = |status, why| Rejection(status, "ErrAPIInvalidParam", why);
    let too_large = invalid(StatusCode::PAYLOAD_TOO_LARGE, "the request is larger than 1 MiB");
    if body.size_hint().lower() > BODY_BYTES_MAX as u64 {
        return Err(too_large);
    }
    match Limited::new(body, BODY_BYTES_MAX).collect().await {
        Ok(body) => Ok(body.to_bytes()),
        Err(error) if error.is::<LengthLimitError>() => Err(too_large),
        Err(_) => Err(invalid(StatusCode::BAD_REQUEST, "the request's body broke off")),
    }
}

async fn discard(body: Body) {
    let mut body = Limited::new(body, BODY_BYTES_MAX);
    while let Some(Ok(_)) = body.frame().await {}
}

/// A value that is not text reads as empty, so that it is present and matches nothing.
fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

impl IntoResponse for Rejection {
    fn into_response(self) -> Response {
        let Self(status, code, why) = self;
        let body = serde_json::json!({
            "error_msg": format!("[CDC:{code}]{why}"),
            "error_code": format!("CDC:{code}"),
        });
        let challenge =
            (status == StatusCode::UNAUTHORIZED).then_some([(header::WWW_AUTHENTICATE, "Bearer")]);
        (status, challenge, axum::Json(body)).into_response()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_that_is_open_to_anyone_refuses_watchers() {
        let status = |is_exposed, path: &str| {
            let guard = AccessGuard { token: None, hosts: Hosts::Any, is_exposed };
            let request = Request::get(path).body(Body::empty()).unwrap();
            guard.admit(&request).err().map(|Rejection(status, ..)| status)
        };
        assert_eq!(status(true, paths::WATCH), Some(StatusCode::FORBIDDEN));
        assert_eq!(status(true, "/api/v1/status"), None);
        assert_eq!(status(false, paths::WATCH), None);
    }
}
