//! Figures, their targets, and the Markdown tables that show them.

use std::fmt;

pub const MIB: usize = 1 << 20;

pub struct Figure {
    column: &'static str,
    /// Not a number if there is nothing to show.
    pub value: f64,
    /// The least and the most of several runs.
    spread: Option<(f64, f64)>,
    decimals: usize,
    target: Option<Target>,
}

/// One line of a table. A row with several labels them.
pub struct Line {
    pub label: &'static str,
    pub figures: Vec<Figure>,
}

#[derive(Clone, Copy)]
enum Target {
    AtLeast(f64),
    AtMost(f64),
}

/// Prints rows as they finish, and begins a new table when the columns change.
#[derive(Default)]
pub struct Report {
    columns: Vec<&'static str>,
    pub missed: usize,
}

impl Figure {
    pub fn new(column: &'static str, value: f64, decimals: usize) -> Self {
        Self { column, value, spread: None, decimals, target: None }
    }

    pub fn median(column: &'static str, mut runs: Vec<f64>, decimals: usize) -> Self {
        runs.sort_by(f64::total_cmp);
        let last = runs.len() - 1;
        let median = (runs[last / 2] + runs[runs.len() / 2]) / 2.0;
        Self {
            spread: (last > 0).then(|| (runs[0], runs[last])),
            ..Self::new(column, median, decimals)
        }
    }

    pub fn at_least(self, bound: impl Into<Option<f64>>) -> Self {
        Self { target: bound.into().map(Target::AtLeast), ..self }
    }

    pub fn at_most(self, bound: impl Into<Option<f64>>) -> Self {
        Self { target: bound.into().map(Target::AtMost), ..self }
    }

    fn is_met(&self) -> bool {
        self.target.is_none_or(|target| match target {
            Target::AtLeast(bound) => self.value >= bound,
            Target::AtMost(bound) => self.value <= bound,
        })
    }
}

impl Report {
    pub fn print(&mut self, row: &str, Line { label, figures }: &Line) {
        let columns = Vec::from_iter(figures.iter().map(|figure| figure.column));
        if columns != self.columns {
            println!("\n| row | {} |\n|---|{}", columns.join(" | "), "---|".repeat(figures.len()));
            self.columns = columns;
        }
        let cells = Vec::from_iter(figures.iter().map(Figure::to_string));
        let gap = if label.is_empty() { "" } else { " " };
        println!("| `{row}`{gap}{label} | {} |", cells.join(" | "));
        self.missed += figures.iter().filter(|figure| !figure.is_met()).count();
    }
}

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.value.is_nan() {
            return Ok(());
        }
        let shown = |value: f64| with_commas(&format!("{value:.*}", self.decimals));
        f.write_str(&shown(self.value))?;
        if let Some((least, most)) = self.spread {
            write!(f, " [{}–{}]", shown(least), shown(most))?;
        }
        let (sign, bound) = match self.target {
            Some(Target::AtLeast(bound)) => ('≥', bound),
            Some(Target::AtMost(bound)) => ('≤', bound),
            None => return Ok(()),
        };
        let verdict = if self.is_met() { "met" } else { "**missed**" };
        write!(f, " ({sign} {}: {verdict})", with_commas(&bound.to_string()))
    }
}

fn with_commas(number: &str) -> String {
    let mut text = number.to_owned();
    let whole = number.find('.').unwrap_or(number.len());
    (1..whole).rev().skip(2).step_by(3).for_each(|at| text.insert(at, ','));
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_figure_shows_its_target_and_whether_it_is_met() {
        let text = |figure: Figure| figure.to_string();
        assert_eq!(text(Figure::new("", 123.456, 1)), "123.5");
        assert_eq!(text(Figure::new("", 1234567.0, 0).at_least(4e5)), "1,234,567 (≥ 400,000: met)");
        assert_eq!(text(Figure::new("", 1000.5, 1).at_most(0.5)), "1,000.5 (≤ 0.5: **missed**)");
    }
}
