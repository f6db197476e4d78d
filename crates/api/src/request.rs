//! Reading ids, parameters and bodies, for every version of the routes.

use axum::extract::{FromRequestParts, Path};
use axum::http::request::Parts;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::{Api, Failure, is_valid_id};

/// A well-formed id from the path.
pub(crate) struct FeedId(pub String);

impl FromRequestParts<Api> for FeedId {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, api: &Api) -> Result<Self, Failure> {
        let path = Path::<String>::from_request_parts(parts, api).await;
        let Path(id) = path.map_err(|_| Failure::parameter("invalid changefeed_id"))?;
        check_id("changefeed_id", &id).map(|()| Self(id))
    }
}

pub(crate) fn check_id(name: &str, id: &str) -> Result<(), Failure> {
    if is_valid_id(id) { Ok(()) } else { Err(Failure::parameter(format!("invalid {name}: {id}"))) }
}

/// Empty if the query lacks it.
pub(crate) fn parameter(query: Option<&str>, name: &str) -> String {
    let mut pairs = form_urlencoded::parse(query.unwrap_or_default().as_bytes());
    pairs.find(|(known, _)| known == name).map(|(_, value)| value.into()).unwrap_or_default()
}

/// An empty body is the default.
pub(crate) fn read_optional<T: DeserializeOwned + Default>(body: &[u8]) -> Result<T, Failure> {
    if body.trim_ascii().is_empty() { Ok(T::default()) } else { read(body) }
}

/// As Go reads an object: whatever the content type and the case of the names, with null as absent.
pub(crate) fn read<T: DeserializeOwned>(body: &[u8]) -> Result<T, Failure> {
    let refuse = |why: String| Failure::parameter(format!("invalid api parameter: {why}"));
    let Value::Object(fields) = serde_json::from_slice(&spanfeed_core::saved::text(body))
        .map_err(|error| refuse(error.to_string()))?
    else {
        return Err(refuse("the body must be a JSON object".into()));
    };
    let fields = fields.into_iter().filter(|(_, value)| !value.is_null());
    let fields: Map<_, _> = fields.map(|(name, value)| (name.to_lowercase(), value)).collect();
    serde_json::from_value(fields.clone().into()).map_err(|error| {
        // The library does not name the field, and would repeat its value.
        let is_bad = |(name, value): &(String, Value)| {
            serde_json::from_value::<T>(serde_json::json!({ name: value })).is_err()
        };
        let (name, _) = fields.into_iter().find(is_bad).unwrap_or_default();
        let text = error.to_string();
        let expected = text.rsplit_once(", expected ").map_or("", |(_, expected)| expected);
        refuse(format!("bad field {name:?}: expected {expected}"))
    })
}
