//! A target as an ordinary test.

use std::path::Path;

use crate::mutate::mutate;

/// Returns `None` if the parser refuses the input, and panics if it breaks a promise.
pub type Target = fn(&[u8]) -> Option<()>;

/// Every seed must be accepted, or the fuzzer would start in front of a check and not behind it.
/// The mutations are the same in every run. `home` is the crate's folder.
pub fn replay(home: &Path, name: &str, target: Target, mutations: usize) {
    let folder = home.join("../../testdata/fuzz").join(home.file_name().unwrap()).join(name);
    let mut paths = Vec::from_iter(folder.read_dir().unwrap().map(|entry| entry.unwrap().path()));
    paths.sort();
    let run = |input: &[u8]| {
        std::panic::catch_unwind(|| target(input))
            .unwrap_or_else(|_| panic!("the input was \"{}\"", input.escape_ascii()))
    };
    let seeds = Vec::from_iter(paths.iter().map(|path| std::fs::read(path).unwrap()));
    let refused = Vec::from_iter(paths.iter().zip(&seeds).filter(|(_, seed)| run(seed).is_none()));
    assert!(refused.is_empty(), "refused: {:?}", Vec::from_iter(refused.iter().map(|it| it.0)));

    let mut random = fastrand::Rng::with_seed(1);
    let accepted = seeds.iter().cycle().take(mutations).filter_map(|seed| {
        let mut input = seed.clone();
        for _ in 0..random.u8(1..=3) {
            mutate(&mut input, &mut random);
        }
        run(&input)
    });
    assert!(accepted.count() > 0, "no mutation got past the first checks");
}
