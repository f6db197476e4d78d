//! TiCDC's `client-user-required`: a command needs the password of a user of the source's TiDB.

use std::fmt;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::{HeaderMap, HeaderValue, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use base64_simd::STANDARD;
use futures::future::BoxFuture;

use crate::{Failure, paths};

/// They are posted, and change nothing.
const OPEN_POSTS: [&str; 2] = ["/api/v2/tso", "/capture/owner/changefeed/query"];
/// So too the route that ends like this, which nodes call for one another.
const COUNTS: &str = "/tables/counts";
/// They reveal data or metadata.
const GUARDED_READS: [&str; 3] = [paths::WATCH, "/api/v2/unsafe/metadata", "/debug/info"];

#[derive(Clone)]
pub struct Login {
    pub user: String,
    pub password: String,
}

pub trait Users: Send + Sync {
    /// The error says why the login is refused.
    fn admit<'a>(&'a self, login: &'a Login) -> BoxFuture<'a, Result<(), String>>;
}

impl Login {
    pub(crate) fn header(&self) -> HeaderValue {
        let encoded = STANDARD.encode_to_string(format!("{}:{}", self.user, self.password));
        let mut value = HeaderValue::try_from(format!("Basic {encoded}")).expect("base64 is ASCII");
        value.set_sensitive(true);
        value
    }

    fn of(headers: &HeaderMap) -> Option<Self> {
        let (scheme, encoded) =
            headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
        if !scheme.eq_ignore_ascii_case("basic") {
            return None;
        }
        let text = String::from_utf8(STANDARD.decode_to_vec(encoded.trim()).ok()?).ok()?;
        let (user, password) = text.split_once(':')?;
        Some(Self { user: user.into(), password: password.into() })
    }
}

impl fmt::Debug for Login {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Login").field("user", &self.user).finish_non_exhaustive()
    }
}

pub(crate) async fn require(
    State(users): State<Arc<dyn Users>>,
    request: Request,
    next: Next,
) -> Response {
    let path = request.uri().path();
    let is_open = if request.method().is_safe() {
        !GUARDED_READS.contains(&path)
    } else {
        OPEN_POSTS.contains(&path) || path.ends_with(COUNTS)
    };
    if is_open {
        return next.run(request).await;
    }
    let failure = match Login::of(request.headers()) {
        None => Failure::unauthorized(
            "ErrCredentialNotFound",
            "please specify the user and password via authorization header; the CLI takes --user",
        ),
        Some(login) => match users.admit(&login).await {
            Ok(()) => return next.run(request).await,
            Err(why) => {
                let why = format!("user {} unauthorized, error: {why}", login.user);
                Failure::unauthorized("ErrUnauthorized", why)
            }
        },
    };
    ([(header::WWW_AUTHENTICATE, r#"Basic realm="spanfeed""#)], failure).into_response()
}
