//! Records, and what they say. The formats are read here a second time, as a stranger would.

use std::collections::BTreeMap;

use serde_json::Value;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Record {
    pub partition: i32,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub headers: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    Change(Change),
    Resolved(u64),
    /// The location of the real record.
    Claim(String),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Change {
    /// The user key.
    pub key: Vec<u8>,
    pub ts: u64,
    /// `None` for a delete.
    pub value: Option<Vec<u8>>,
    pub expires_at: Option<u64>,
}

impl Record {
    /// # Panics
    /// Unless the record is in `protocol`.
    pub fn events(&self, protocol: &str) -> Vec<Event> {
        match protocol {
            "open-protocol" => self.open(),
            "json" => vec![self.json()],
            "raw" => vec![self.raw()],
            other => panic!("there is no protocol {other}"),
        }
    }

    pub fn changes(&self, protocol: &str) -> Vec<Change> {
        let change = |event| if let Event::Change(change) = event { Some(change) } else { None };
        self.events(protocol).into_iter().filter_map(change).collect()
    }

    /// The record that this claim stands for, given the `{"key":..,"value":..}` at its location.
    pub fn redeemed(&self, object: &[u8]) -> Self {
        let object = parse(object);
        let mut headers = self.headers.clone();
        headers.remove("claim_check");
        Self { key: base64(&object["key"]), value: base64(&object["value"]), headers, ..*self }
    }

    fn open(&self) -> Vec<Event> {
        let (version, keys) = self.key.as_ref().unwrap().split_at(8);
        let keys = frames(keys);
        let values = frames(self.value.as_ref().unwrap());
        assert_eq!((version, keys.len()), (&1u64.to_be_bytes()[..], values.len()));
        let event = |(key, value): (&[u8], &[u8])| {
            let key = parse(key);
            let ts = key["ts"].as_u64().unwrap();
            match (key["t"].as_u64(), key["ccl"].as_str()) {
                (Some(3), _) => Event::Resolved(ts),
                (Some(4), Some(location)) => Event::Claim(location.to_owned()),
                (Some(4), None) => {
                    let wire_key = base64(&key["k"]).unwrap();
                    let value = parse(value);
                    assert!(wire_key[0] == b'r' && (value["op"] == 1 || value["op"] == 2));
                    let put = (value["op"] == 1).then(|| base64(&value["v"]).unwrap_or_default());
                    Event::Change(Change {
                        key: wire_key[4..].to_vec(),
                        ts,
                        value: put,
                        expires_at: value["ex"].as_u64(),
                    })
                }
                _ => panic!("no such event: {key}"),
            }
        };
        keys.into_iter().zip(values).map(event).collect()
    }

    fn json(&self) -> Event {
        let object = parse(self.value.as_ref().unwrap());
        let ts = object["ts"].as_str().unwrap().parse().unwrap();
        let bytes = |field: &str| {
            object[field].as_str().map(Vec::from).or(base64(&object[format!("{field}_base64")]))
        };
        assert_eq!(self.key, bytes("key"));
        match (object["op"].as_str().unwrap(), object["claim_check"].as_str()) {
            ("resolved", _) => Event::Resolved(ts),
            (_, Some(location)) => Event::Claim(location.to_owned()),
            (op, None) => {
                let key = bytes("key").unwrap();
                let value = bytes("value");
                assert_eq!(op, if value.is_some() { "put" } else { "delete" });
                Event::Change(Change { key, ts, value, expires_at: object["expires_at"].as_u64() })
            }
        }
    }

    fn raw(&self) -> Event {
        let number = |name| self.headers.get(name).map(|text| text.parse().unwrap());
        let ts = number("ts").unwrap();
        let expires_at = number("expires_at");
        match (self.key.clone(), self.headers.get("claim_check")) {
            (None, _) => {
                assert_eq!(self.headers["op"], "resolved");
                Event::Resolved(ts)
            }
            (_, Some(location)) => Event::Claim(location.clone()),
            (Some(key), None) => {
                Event::Change(Change { key, ts, value: self.value.clone(), expires_at })
            }
        }
    }
}

/// The parts of an `open-protocol` value, or of a key after its version.
pub fn frames(mut bytes: &[u8]) -> Vec<&[u8]> {
    let mut frames = Vec::new();
    while !bytes.is_empty() {
        let (length, rest) = bytes.split_first_chunk().unwrap();
        let frame;
        (frame, bytes) = rest.split_at(u64::from_be_bytes(*length) as usize);
        frames.push(frame);
    }
    frames
}

fn parse(bytes: &[u8]) -> Value {
    serde_json::from_slice(bytes).unwrap()
}

fn base64(text: &Value) -> Option<Vec<u8>> {
    Some(base64_simd::STANDARD.decode_to_vec(text.as_str()?).unwrap())
}
