//! The frozen sample of format 1, whole and damaged.

use std::fs;
use std::path::PathBuf;

use super::*;

/// A copy of the sample, and its files.
fn sample() -> (Log, Vec<PathBuf>) {
    let (log, mut paths) = (Log::local(""), Vec::new());
    for folder in ["archive", "archive/files"] {
        let copy = log.dir.path().join("log").join(folder);
        fs::create_dir_all(&copy).unwrap();
        let entries = fs::read_dir(testdata("redo-v1").join(folder)).unwrap().map(Result::unwrap);
        for file in entries.filter(|entry| entry.path().is_file()) {
            fs::copy(file.path(), copy.join(file.file_name())).unwrap();
            paths.push(copy.join(file.file_name()));
        }
    }
    (log, paths)
}

#[tokio::test]
async fn format_1_is_read_and_restored() {
    let ((log, _), target) = (sample(), Cluster::simulated(quick()).await);
    let expected = fs::read_to_string(testdata("redo-v1/dump.jsonl")).unwrap();
    assert_eq!(log.redo(&["dump"]).await.assert_code(0).stdout, expected);
    log.apply(&target, &["--until", "latest"]).await;
    assert_eq!(
        listing(target.client()).await,
        format!("b=2 c=3 long={} mortal=1", "z".repeat(200))
    );
}

#[tokio::test]
async fn a_missing_cut_or_altered_file_fails_verify_and_apply_by_name_before_any_write() {
    let ((log, files), target) = (sample(), Cluster::simulated(quick()).await);
    let kinds = Vec::from_iter(files.iter().filter_map(|path| path.extension()?.to_str()));
    assert!(["base", "index", "log"].iter().all(|kind| kinds.contains(kind)));
    for path in &files {
        let (sound, name) = (fs::read(path).unwrap(), path.file_name().unwrap().to_str().unwrap());
        let flipped = |at: usize| Some([&sound[..at], &[sound[at] ^ 4], &sound[at + 1..]].concat());
        let cut = |length| Some(sound[..length].to_vec());
        for damaged in [None, cut(0), cut(sound.len() - 1), flipped(0), flipped(sound.len() / 2)] {
            damaged.map_or_else(|| fs::remove_file(path), |bytes| fs::write(path, bytes)).unwrap();
            log.redo(&["verify"]).await.assert_refused(&[name]);
            log.redo(&["apply", "--until=latest", "--sink-uri", &target.uri()])
                .await
                .assert_refused(&[name]);
        }
        fs::write(path, sound).unwrap();
    }
    assert_eq!(target.sim().stats().write_keys, 0);
    log.redo(&["verify"]).await.assert_code(0);
}
