//! Reading what `/metrics` gives.

/// Any label at all, for [`sum`].
pub(crate) const LABELLED: &[&str] = &["{"];

/// The sum of the samples of `series` whose labels hold each of `labels`. `None` if there are none.
pub(crate) fn sum(text: &str, series: &str, labels: &[&str]) -> Option<f64> {
    let sample = |line: &str| {
        let (names, value) = line.strip_prefix(series)?.rsplit_once(' ')?;
        let ours = names.is_empty() || names.starts_with('{');
        (ours && labels.iter().all(|label| names.contains(label)))
            .then(|| value.parse::<f64>().unwrap())
    };
    text.lines().filter_map(sample).reduce(|sum, next| sum + next)
}
