//! The weights by which filters compare text are those of a live TiDB.

use std::io::Write;
use std::path::Path;

use flate2::Compression;
use flate2::write::GzEncoder;
use spanfeed_testkit::gzipped;
use spanfeed_testkit::sql::{Session, tidb_target};

const COLLATIONS: [&str; 5] =
    ["utf8mb4_general_ci", "utf8mb4_unicode_ci", "utf8mb4_0900_ai_ci", "gbk_chinese_ci", "gbk_bin"];
const CODE_POINTS: u32 = 0x3_0000;
/// TiDB 8.5 reads past the end of its table for this one.
const FATAL: u32 = 0x2_cea1;
const POINTS_PER_QUERY: usize = 1024;

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a live TiDB"]
async fn collation_weights_are_the_sources() {
    let mut session = tidb_target().await.session().await;
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tidb/src/expression/weights");
    for collation in COLLATIONS {
        let packed = pack(weights(&mut session, collation).await);
        let file = folder.join(format!("{collation}.gz"));
        if std::env::var_os("SPANFEED_RECORD").is_some() {
            let mut encoder = GzEncoder::new(Vec::new(), Compression::best());
            encoder.write_all(&packed).unwrap();
            std::fs::write(&file, encoder.finish().unwrap()).unwrap();
        }
        assert!(gzipped(&file) == packed, "{collation} differs");
    }
}

/// A letter follows each character, or a space would be cut off as padding.
async fn weights(session: &mut Session, collation: &str) -> Vec<Vec<u8>> {
    let charset = collation.split('_').next().unwrap();
    let weight = |text: String| {
        let text = format!("CONVERT(_utf8mb4 x'{}' USING {charset})", hex::encode(text));
        format!("HEX(WEIGHT_STRING({text} COLLATE {collation}))")
    };
    let letter = session.query(&format!("SELECT {}", weight("a".into()))).await.remove(0).remove(0);
    let character = |point| char::from_u32(if point == FATAL { point - 1 } else { point });
    let characters = Vec::from_iter((0..CODE_POINTS).map(|it| character(it).unwrap_or('?')));
    let mut weights = Vec::new();
    for page in characters.chunks(POINTS_PER_QUERY) {
        let columns = Vec::from_iter(page.iter().map(|it| weight(format!("{it}a"))));
        for cell in session.query(&format!("SELECT {}", columns.join(","))).await.remove(0) {
            weights.push(hex::decode(cell.strip_suffix(&letter).unwrap()).unwrap());
        }
    }
    weights
}

fn pack(weights: Vec<Vec<u8>>) -> Vec<u8> {
    let mut packed = Vec::new();
    let mut previous = Vec::new();
    for weight in weights {
        if previous.len() != weight.len() {
            previous = vec![0; weight.len()];
        }
        packed.push(weight.len() as u8);
        packed.extend(weight.iter().zip(previous).map(|(byte, before)| byte.wrapping_sub(before)));
        previous = weight;
    }
    packed
}
