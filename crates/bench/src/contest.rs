//! Taking turns with the peer, and what the turns add up to.

use std::path::{Path, PathBuf};

use crate::report::{Figure, Line};

/// The programs to measure, and how many times each.
pub struct Contest {
    pub ours: PathBuf,
    pub peer: Option<PathBuf>,
    pub runs: usize,
}

/// What one run gave: a value for each of its row's measures.
pub type Scores = Vec<f64>;

pub struct Measure {
    pub name: &'static str,
    pub decimals: usize,
    pub better: Better,
    /// How many times better than the peer we are to be.
    pub target: Option<f64>,
}

#[derive(Clone, Copy)]
pub enum Better {
    More,
    Less,
    Neither,
}

impl Contest {
    /// Runs the programs in turn, so that a drift of the machine falls on both.
    pub async fn hold(&self, run: impl AsyncFn(&Path) -> Scores) -> (Vec<Scores>, Vec<Scores>) {
        let mut ours = Vec::new();
        let mut theirs = Vec::new();
        for _ in 0..self.runs {
            ours.push(run(&self.ours).await);
            if let Some(peer) = &self.peer {
                theirs.push(run(peer).await);
            }
        }
        (ours, theirs)
    }
}

impl Measure {
    pub fn more(name: &'static str, decimals: usize, target: impl Into<Option<f64>>) -> Self {
        Self { name, decimals, better: Better::More, target: target.into() }
    }

    pub fn less(name: &'static str, decimals: usize, target: impl Into<Option<f64>>) -> Self {
        Self { better: Better::Less, ..Self::more(name, decimals, target) }
    }

    pub fn context(name: &'static str, decimals: usize) -> Self {
        Self { better: Better::Neither, ..Self::more(name, decimals, None) }
    }

    /// `theirs` is empty if there was no peer.
    pub fn compare(&self, ours: Vec<f64>, theirs: Vec<f64>) -> Line {
        let mut figures = vec![Figure::median("spanfeed", ours, self.decimals)];
        if !theirs.is_empty() {
            let theirs = Figure::median("the other", theirs, self.decimals);
            let ratio = match self.better {
                Better::More => figures[0].value / theirs.value,
                Better::Less => theirs.value / figures[0].value,
                Better::Neither => f64::NAN,
            };
            figures.extend([theirs, Figure::new("times better", ratio, 1).at_least(self.target)]);
        }
        Line { label: self.name, figures }
    }
}

/// A line for each measure.
pub fn compare(measures: &[Measure], ours: &[Scores], theirs: &[Scores]) -> Vec<Line> {
    let line = |(index, measure): (_, &Measure)| {
        measure.compare(column(ours, index), column(theirs, index))
    };
    measures.iter().enumerate().map(line).collect()
}

pub fn column(runs: &[Scores], index: usize) -> Vec<f64> {
    runs.iter().map(|scores| scores[index]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn medians_are_compared_in_the_direction_that_is_better() {
        let measures =
            [Measure::more("", 0, 15.0), Measure::less("", 0, 10.0), Measure::context("", 0)];
        let ours = [vec![90.0, 5.0, 1.0], vec![10.0, 5.0, 1.0], vec![80.0, 5.0, 1.0]];
        let text =
            |line: &Line| Vec::from_iter(line.figures.iter().map(Figure::to_string)).join("|");
        assert_eq!(
            Vec::from_iter(compare(&measures, &ours, &[vec![8.0, 60.0, 2.0]]).iter().map(text)),
            ["80 [10–90]|8|10.0 (≥ 15: **missed**)", "5 [5–5]|60|12.0 (≥ 10: met)", "1 [1–1]|2|"]
        );
    }
}
