//! The console's files. They hold no data, so whoever reaches the port may fetch them.

pub mod model;

use axum::Router;
use axum::http::{HeaderName, header};
use axum::routing::get;

/// The page can load and call only its own node, and cannot turn text into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
                      connect-src 'self'; base-uri 'none'; form-action 'none'; \
                      frame-ancestors 'none'; require-trusted-types-for 'script'; \
                      trusted-types 'none'";
const HTML: &str = "text/html; charset=utf-8";
const SCRIPT: &str = "text/javascript; charset=utf-8";

macro_rules! asset {
    ($name:literal, $kind:expr) => {
        (concat!("/console/", $name), $kind, include_str!(concat!("../../console/page/", $name)))
    };
}

/// The path, the content type and the text of each.
const FILES: &[(&str, &str, &str)] = &[
    ("/", HTML, include_str!("../../console/page/index.html")),
    asset!("icon.svg", "image/svg+xml"),
    asset!("style.css", "text/css; charset=utf-8"),
    asset!("actions.js", SCRIPT),
    asset!("api.js", SCRIPT),
    asset!("board.js", SCRIPT),
    asset!("chart.js", SCRIPT),
    asset!("dom.js", SCRIPT),
    asset!("feed.js", SCRIPT),
    asset!("feeds.js", SCRIPT),
    asset!("fields.js", SCRIPT),
    asset!("form.js", SCRIPT),
    asset!("format.js", SCRIPT),
    asset!("main.js", SCRIPT),
    asset!("nodes.js", SCRIPT),
    asset!("parts.js", SCRIPT),
    asset!("spans.js", SCRIPT),
    asset!("tail.js", SCRIPT),
    asset!("token.js", SCRIPT),
];

pub(crate) fn has_file(path: &str) -> bool {
    FILES.iter().any(|(known, ..)| *known == path)
}

pub(crate) fn routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    FILES.iter().fold(Router::new(), |routes, &(path, kind, text)| {
        let headers: [(HeaderName, &str); 5] = [
            (header::CONTENT_TYPE, kind),
            (header::CONTENT_SECURITY_POLICY, POLICY),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (header::REFERRER_POLICY, "no-referrer"),
            // An upgrade must not leave a browser with the files of two releases.
            (header::CACHE_CONTROL, "no-store"),
        ];
        routes.route(path, get((headers, text)))
    })
}
