//! Seeded changes through each format and back, whole and damaged.

use fastrand::Rng;
use spanfeed_codec::claim::Layout;
use spanfeed_codec::json;
use spanfeed_core::{Op, Ts};

use super::*;

fn bytes(rng: &mut Rng) -> Vec<u8> {
    let length = rng.usize(..40);
    match rng.u8(..3) {
        0 => (0..length).map(|_| rng.u8(..)).collect(),
        1 => (0..length).map(|_| rng.u8(..48)).collect(),
        _ => (0..length).map(|_| rng.char(..)).collect::<String>().into(),
    }
}

fn changes(rng: &mut Rng) -> Vec<Change> {
    let mut builder = BatchBuilder::default();
    for _ in 0..rng.usize(1..40) {
        let (key, value, ts) = (bytes(rng), bytes(rng), Ts(rng.u64(..)));
        let (start_ts, old_value) = (Ts(rng.u64(1..)), &bytes(rng));
        builder.push(match rng.u8(..5) {
            0 => ChangeRef::delete(&key, ts),
            1 => ChangeRef::put(&key, &value, ts),
            2 => ChangeRef { start_ts, old_value, ..ChangeRef::delete(&key, ts) },
            3 => ChangeRef { start_ts, old_value, ..ChangeRef::put(&key, &value, ts) },
            _ => ChangeRef { expires_at: rng.u64(..), ..ChangeRef::put(&key, &value, ts) },
        });
    }
    builder.finish(&Budget::new(1))
}

fn for_each_case(check: impl Fn(&mut Rng, &Protocol, &[ChangeRef<'_>])) {
    for (seed, protocol) in (0..150).zip(PROTOCOLS.iter().cycle()) {
        let mut rng = Rng::with_seed(seed);
        let changes = changes(&mut rng);
        check(&mut rng, protocol, &Vec::from_iter(changes.iter().map(Change::view)));
    }
}

#[test]
fn changes_come_back_as_they_went_and_within_their_limits() {
    for_each_case(|rng, protocol, changes| {
        let (batch_changes_max, batch_bytes_max) = (rng.usize(1..20), rng.usize(1..2000));
        let encoder = encoder(protocol, Limits { batch_changes_max, batch_bytes_max, ..LIMITS });
        let mut decoded = Vec::new();
        for message in encode(&encoder, changes).iter() {
            assert_eq!(keys::protocol_of(&message).name(), protocol.name());
            let events = decode(protocol, &message).unwrap();
            assert!(events.len() <= batch_changes_max);
            assert!(events.len() == 1 || message.size() <= batch_bytes_max);
            decoded.extend(events);
        }
        assert_eq!(decoded, events(changes));
        for &change in changes {
            assert!(
                encode(&encoder, &[change]).get(0).size() <= route(&encoder, change, 1).size_bound
            );
        }
    });
}

#[test]
fn a_change_that_fits_nowhere_comes_back_through_its_claim() {
    for_each_case(|rng, protocol, changes| {
        let encoder = encoder(protocol, Limits { message_bytes_max: 180, ..LIMITS });
        let layout = if !protocol.claim_keeps_key || rng.bool() {
            Layout::Wrapped
        } else {
            Layout::ValueOnly
        };
        let owned = owned(changes);
        let mut rest = &owned[..];
        let mut out = Messages::default();
        let mut stored = Vec::new();
        while let Err(large) = encoder.encode(rest, &mut out) {
            let change = rest[large.index].view();
            rest = &rest[large.index + 1..];
            assert!(large.whole.get(0).size() > 180);
            let layout = layout.holding(change);
            stored.push((layout, layout.encode(&large.whole.get(0))));
            encoder.encode_claim(change, "there", &mut out);
        }
        let (mut stored, mut decoded) = (stored.into_iter(), Vec::new());
        for message in out.iter() {
            let events = decode(protocol, &message).unwrap();
            if events == [format!("{:?}", Event::Claim("there"))] {
                let (layout, object) = stored.next().unwrap();
                let each = |event: Event<'_>| decoded.push(format!("{event:?}"));
                layout.decode(protocol, &message, &object, each).unwrap();
            } else {
                assert!(message.size() <= 180);
                decoded.extend(events);
            }
        }
        assert_eq!(decoded, events(changes));
    });
}

#[test]
fn json_is_what_serde_json_reads() {
    for_each_case(|_, _, changes| {
        for &change in changes {
            let mut expected = serde_json::json!({ "op": "delete", "ts": change.ts.to_string() });
            let mut set = |field: &str, bytes: &[u8]| match str::from_utf8(bytes) {
                Ok(text) => expected[field] = text.into(),
                Err(_) => {
                    expected[format!("{field}_base64")] =
                        base64_simd::STANDARD.encode_to_string(bytes).into()
                }
            };
            set("key", change.key);
            if !change.old_value.is_empty() {
                set("old_value", change.old_value);
            }
            if change.op == Op::Put {
                set("value", change.value);
                expected["op"] = "put".into();
            }
            if change.start_ts > Ts::ZERO {
                expected["start_ts"] = change.start_ts.to_string().into();
            }
            if change.expires_at != 0 {
                expected["expires_at"] = change.expires_at.into();
            }
            let mut written = Vec::new();
            json::write_change(&mut written, change);
            assert_eq!(serde_json::from_slice::<serde_json::Value>(&written).unwrap(), expected);
            assert!(!written.contains(&b'\n'));
        }
    });
}

#[test]
fn damaged_bytes_never_panic_or_decode_to_more_than_they_hold() {
    let damage = |rng: &mut Rng, bytes: &[u8]| {
        let (mut bytes, at) = (bytes.to_vec(), rng.usize(..=bytes.len()));
        match rng.u8(..5) {
            0 => bytes.truncate(at),
            1 => drop(bytes.splice(at..at, u64::MAX.to_be_bytes())),
            2 => bytes.iter_mut().skip(at).take(8).for_each(|byte| *byte = 0xff),
            3 => bytes.iter_mut().skip(at).take(1).for_each(|byte| *byte = rng.u8(..)),
            _ => {}
        }
        (rng.u8(..20) > 0).then_some(bytes)
    };
    let refused = std::cell::Cell::new(0);
    for_each_case(|rng, protocol, changes| {
        for whole in encode(&encoder(protocol, LIMITS), changes).iter() {
            let key = damage(rng, whole.key.unwrap_or_default());
            let value = damage(rng, whole.value.unwrap_or_default());
            let ts = damage(rng, whole.header("ts").unwrap_or_default());
            let headers = Vec::from_iter(ts.as_deref().map(|ts| ("ts", ts)));
            let message = Message { key: key.as_deref(), value: value.as_deref(), headers };
            for protocol in PROTOCOLS {
                let mut size = 0;
                let result = protocol.decode(&message, |event| {
                    if let Event::Change(change) = event {
                        size += change.key.len() + change.value.len();
                    }
                });
                assert!(size <= message.size());
                refused.set(refused.get() + usize::from(result.is_err()));
                let _ = Layout::Wrapped.decode(
                    protocol,
                    &message,
                    message.value.unwrap_or_default(),
                    |_| (),
                );
            }
        }
    });
    assert!(refused.get() > 1000);
}

#[test]
fn a_length_larger_than_the_message_is_refused() {
    let key = [1u64.to_be_bytes(), (1u64 << 40).to_be_bytes()].concat();
    let error = decode(named("open-protocol"), &Message { key: Some(&key), ..Message::default() });
    assert_eq!(
        error.unwrap_err().to_string(),
        "not a valid open-protocol message: an event is cut short"
    );
}
