//! Other people's programs read these bytes. A change that fails a test here breaks them.

use spanfeed_codec::claim::Layout;
use spanfeed_core::Ts;

use super::*;

const TS: Ts = Ts(434_715_754_103_047_044);

fn samples(name: &str) -> String {
    let expiring =
        ChangeRef { expires_at: 1_700_000_000, ..ChangeRef::put(b"key1", b"value1", TS) };
    let changes = [
        expiring,
        ChangeRef::put(b"e", b"", Ts(2)),
        ChangeRef::put(b"\xff", b"\xfe", Ts(3)),
        ChangeRef::delete(b"key1", Ts(4)),
    ];
    let encoder = encoder(named(name), Limits { batch_changes_max: 3, ..LIMITS });
    let mut out = encode(&encoder, &changes);
    encoder.encode_resolved(Ts(5), &mut out);
    encoder.encode_claim(ChangeRef::put(b"big", b"...", Ts(6)), "s3://b/6.json", &mut out);
    lines(&out)
}

fn lines(out: &Messages) -> String {
    let show = |bytes: Option<&[u8]>| match bytes {
        Some(bytes) => bytes.escape_ascii().to_string().replace("\\\"", "\""),
        None => "null".into(),
    };
    let line = |message: Message<'_>| {
        let header = |&(name, value)| format!(" {name}:{}", show(Some(value)));
        let headers: String = message.headers.iter().map(header).collect();
        format!("\n{} => {};{headers}", show(message.key), show(message.value))
    };
    // Every number of the framing starts with seven zeros here.
    out.iter().map(line).collect::<String>().replace(&"\\x00".repeat(7), "#")
}

#[test]
fn open_protocol_is_frozen() {
    let frozen = r#"
#\x01#2{"ts":434715754103047044,"k":"cgAAAGtleTE=","t":4}#\x1d{"ts":2,"k":"cgAAAGU=","t":4}#\x1d{"ts":3,"k":"cgAAAP8=","t":4} => #\'{"op":1,"v":"dmFsdWUx","ex":1700000000}#\x08{"op":1}#\x13{"op":1,"v":"/g=="};
#\x01#!{"ts":4,"k":"cgAAAGtleTE=","t":4} => #\x08{"op":2};
#\x01#\x0e{"ts":5,"t":3} => #\x00;
#\x01#7{"ts":6,"k":"cgAAAGJpZw==","t":4,"ccl":"s3://b/6.json"} => #\x00;"#;
    assert_eq!(samples("open-protocol"), frozen);
}

#[test]
fn json_is_frozen() {
    let frozen = r#"
key1 => {"op":"put","key":"key1","value":"value1","ts":"434715754103047044","expires_at":1700000000};
e => {"op":"put","key":"e","value":"","ts":"2"};
\xff => {"op":"put","key_base64":"/w==","value_base64":"/g==","ts":"3"};
key1 => {"op":"delete","key":"key1","ts":"4"};
null => {"op":"resolved","ts":"5"};
big => {"op":"put","key":"big","claim_check":"s3://b/6.json","ts":"6"};"#;
    assert_eq!(samples("json"), frozen);
}

#[test]
fn raw_is_frozen() {
    let frozen = r"
key1 => value1; ts:434715754103047044 expires_at:1700000000
e => ; ts:2
\xff => \xfe; ts:3
key1 => null; ts:4
null => null; ts:5 op:resolved
big => s3://b/6.json; ts:6 claim_check:s3://b/6.json";
    assert_eq!(samples("raw"), frozen);
}

#[test]
fn transactional_changes_are_frozen() {
    let start_ts = Ts(7);
    let changes = [
        ChangeRef { start_ts, old_value: b"old", ..ChangeRef::put(b"k", b"new", Ts(8)) },
        ChangeRef { start_ts, old_value: b"\xfe", ..ChangeRef::delete(b"l", Ts(8)) },
    ];
    let frozen = r#"
#\x01#%{"ts":8,"k":"eAAAAGs=","t":4,"sts":7}#%{"ts":8,"k":"eAAAAGw=","t":4,"sts":7} => #\x1f{"op":1,"v":"bmV3","ov":"b2xk"}#\x14{"op":2,"ov":"/g=="};
#\x01#){"ts":8,"k":"aw==","t":4,"sts":7,"api":1}#){"ts":8,"k":"bA==","t":4,"sts":7,"api":1} => #\x1f{"op":1,"v":"bmV3","ov":"b2xk"}#\x14{"op":2,"ov":"/g=="};
k => {"op":"put","key":"k","value":"new","old_value":"old","ts":"8","start_ts":"7"};
l => {"op":"delete","key":"l","old_value_base64":"/g==","ts":"8","start_ts":"7"};
k => new; ts:8 start_ts:7 old_value:old
l => null; ts:8 start_ts:7 old_value:\xfe"#;
    let (v1, v2) = (Keyspace::V1Txn, Keyspace::V2(*b"x\0\0\0"));
    let cases = [("open-protocol", v2), ("open-protocol", v1), ("json", v2), ("raw", v2)];
    let written = cases.map(|(name, keyspace)| {
        let protocol = named(name);
        let out = encode(&Encoder { keyspace, ..encoder(protocol, LIMITS) }, &changes);
        let decoded = out.iter().flat_map(|message| decode(protocol, &message).unwrap());
        assert_eq!(decoded.collect::<Vec<_>>(), events(&changes));
        lines(&out)
    });
    assert_eq!(written.concat(), frozen);

    let message = Message { key: Some(b"k"), value: None, headers: vec![("old_value", b"old")] };
    assert_eq!(
        Layout::Wrapped.encode(&message),
        br#"{"key":"aw==","value":null,"old_value":"b2xk"}"#
    );
}

#[test]
fn stored_messages_are_frozen() {
    let message = Message { key: None, value: Some(b"value1"), headers: Vec::new() };
    assert_eq!(Layout::Wrapped.encode(&message), br#"{"key":null,"value":"dmFsdWUx"}"#);
    assert_eq!(Layout::ValueOnly.encode(&message), b"value1");
    assert_eq!(["a.json", "a.bin"].map(Layout::of), [Layout::Wrapped, Layout::ValueOnly]);
}
