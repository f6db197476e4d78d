//! Against the records that TiKV-CDC wrote to a real broker.

use super::*;

#[test]
fn the_same_events_give_the_peers_bytes_on_the_peers_partitions() {
    let file = include_bytes!("../../../../testdata/recordings/peer-kafka/kafka.jsonl.gz");
    let lines = std::io::read_to_string(flate2::read::GzDecoder::new(&file[..])).unwrap();
    let protocol = named("open-protocol");
    let encoder = encoder(protocol, LIMITS);
    let mut count = 0;
    for line in lines.lines() {
        let record: serde_json::Value = serde_json::from_str(line).unwrap();
        let bytes = |field| base64_simd::STANDARD.decode_to_vec(record[field].as_str().unwrap());
        let (key, value) = (bytes("key").unwrap(), bytes("value").unwrap());
        let theirs = Message { key: Some(&key), value: Some(&value), headers: Vec::new() };
        let mut builder = BatchBuilder::default();
        let keep = |event: Event<'_>| match event {
            Event::Change(change) => builder.push(change),
            other => panic!("TiKV-CDC sends only changes, not {other:?}"),
        };
        protocol.decode(&theirs, keep).unwrap();
        let changes = builder.finish(&Budget::new(1));
        let ours = encode(&encoder, &Vec::from_iter(changes.iter().map(Change::view)));
        assert_eq!(Vec::from_iter(ours.iter()), [theirs]);
        for change in &changes {
            assert_eq!(
                record["partition"],
                route(&encoder, change.view(), 3).partition,
                "{change}"
            );
        }
        count += changes.len();
    }
    assert!(count > 300, "only {count} changes");
}
