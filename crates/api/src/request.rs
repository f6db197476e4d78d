//! Reading ids, parameters and bodies, for every version of the routes.

mod json_limits;

use axum::extract::{FromRequestParts, Path};
use axum::http::request::Parts;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use spanfeed_core::{excerpt, text_file};

use crate::state::ApiState;
use crate::{DEFAULT_NAMESPACE, Failure, is_valid_feed_id, is_valid_id, qualified_id};

/// The fields that hold a feed's file, in each version of the routes.
const SETTINGS_FIELDS: [&str; 3] = ["config", "sink_config", "replica_config"];
/// A cluster stores no more for a whole feed.
const SETTINGS_BYTES_MAX: usize = 128 << 10;

/// A well-formed id from the path.
pub(crate) struct FeedId(pub String);

impl FromRequestParts<ApiState> for FeedId {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, api: &ApiState) -> Result<Self, Failure> {
        let path = Path::<String>::from_request_parts(parts, api).await;
        let Path(id) = path.map_err(|_| Failure::parameter("invalid changefeed_id"))?;
        Self::new(&id, parts.uri.query())
    }
}

impl FeedId {
    /// `query` may name the feed's namespace.
    pub fn new(id: &str, query: Option<&str>) -> Result<Self, Failure> {
        let id = qualified_id(&namespace(query)?, id);
        if !is_valid_feed_id(&id) {
            return Err(Failure::parameter(format!("invalid changefeed_id: {}", excerpt(&id))));
        }
        Ok(Self(id))
    }
}

/// The one that `query` names, or the default.
pub(crate) fn namespace(query: Option<&str>) -> Result<String, Failure> {
    let name = parameter(query, "namespace");
    if name.is_empty() {
        return Ok(DEFAULT_NAMESPACE.into());
    }
    check_id("namespace", &name)?;
    Ok(name)
}

pub(crate) fn check_id(name: &str, id: &str) -> Result<(), Failure> {
    if is_valid_id(id) {
        Ok(())
    } else {
        Err(Failure::parameter(format!("invalid {name}: {}", excerpt(id))))
    }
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
    let body = text_file::text(body);
    json_limits::check(&body).map_err(|error| refuse(error.to_string()))?;
    let fields = read_fields(&body).map_err(refuse)?;
    check_settings_size(&fields)?;
    T::deserialize(&fields).map_err(|error| {
        // The library does not name the field, and would repeat its value.
        let name = fields.into_iter().find_map(|field| {
            let alone = Map::from_iter([field]);
            T::deserialize(&alone).err().and(alone.into_iter().next()).map(|(name, _)| name)
        });
        let text = error.to_string();
        let expected = text.rsplit_once(", expected ").map_or("", |(_, expected)| expected);
        refuse(format!("bad field {:?}: expected {expected}", excerpt(&name.unwrap_or_default())))
    })
}

/// Storing them would fail too, but only after their rules had been compiled several times.
fn check_settings_size(fields: &Map<String, Value>) -> Result<(), Failure> {
    let mut settings = SETTINGS_FIELDS.iter().filter_map(|name| fields.get(*name));
    if settings.any(|value| value.to_string().len() > SETTINGS_BYTES_MAX) {
        return Err(Failure::parameter("a feed's settings may take at most 128 KiB"));
    }
    Ok(())
}

fn read_fields(body: &[u8]) -> Result<Map<String, Value>, String> {
    let Value::Object(fields) = serde_json::from_slice(body).map_err(|error| error.to_string())?
    else {
        return Err("the body must be a JSON object".into());
    };
    let fields = fields.into_iter().filter(|(_, value)| !value.is_null());
    Ok(fields.map(|(name, value)| (name.to_lowercase(), value)).collect())
}
