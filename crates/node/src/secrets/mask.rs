//! Hides the secrets in settings that are to be shown.

use serde_json::{Map, Value};
use spanfeed_core::{MASK, Uri};

/// Masks, at any depth, every setting whose name marks a secret and the secrets of every URI.
pub fn mask(value: Value) -> Value {
    let field = |(name, value): (String, Value)| {
        let is_secret = Uri::names_secret(&name) && !value.is_null() && value != "";
        (name, if is_secret { MASK.into() } else { mask(value) })
    };
    match value {
        Value::String(text) => Uri::mask(&text).into(),
        Value::Array(items) => items.into_iter().map(mask).collect(),
        Value::Object(fields) => Value::Object(fields.into_iter().map(field).collect()),
        other => other,
    }
}

/// Takes out of an update each setting that is only what [`mask`] shows for the `stored` one. TiCDC's
/// client sends back all that it has read.
pub fn drop_masked(update: &mut Map<String, Value>, stored: &Map<String, Value>) {
    let shown = mask(stored.clone().into());
    update.retain(|name, value| match (value, stored.get(name)) {
        (Value::Object(inner), Some(Value::Object(stored))) => {
            drop_masked(inner, stored);
            true
        }
        (value, _) => *value != shown[name],
    });
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_secret_is_masked_by_its_name_or_inside_a_uri() {
        let given = json!({"a": [{"password": "x", "token": ""}], "storage": "s3://b?secret=x"});
        let masked =
            json!({"a": [{"password": MASK, "token": ""}], "storage": "s3://b?secret=xxxxx"});
        assert_eq!(mask(given), masked);
        let key = json!({"oauth2-private-key": "data://{\"client_secret\": \"x\"}"});
        assert_eq!(mask(key), json!({"oauth2-private-key": MASK}));
    }
}
