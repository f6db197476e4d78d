//! A chart of the lines that compare us with another program, drawn from the tables as printed.

use std::fmt::Write;

const LABELS_WIDTH: f64 = 370.0;
const DECADE_WIDTH: f64 = 95.0;
const LINE_HEIGHT: usize = 22;
/// The powers of ten on the axis.
const DECADES: std::ops::RangeInclusive<i32> = -1..=3;

struct Bar {
    label: String,
    ratio: f64,
    target: f64,
    is_met: bool,
}

/// An SVG picture with a bar for each ratio that has a target.
pub fn draw(markdown: &str) -> Result<String, &'static str> {
    let tables = markdown.split("\n\n").filter(|table| table.contains("| times better |"));
    let bars = Vec::from_iter(tables.flat_map(str::lines).filter_map(Bar::read));
    if bars.is_empty() {
        return Err("it has no table with the column \"times better\"");
    }
    let x = |ratio: f64| {
        LABELS_WIDTH + DECADE_WIDTH * (ratio.log10() - f64::from(*DECADES.start())).max(0.0)
    };
    let bottom = LINE_HEIGHT * (bars.len() + 2);
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='860' height='{}' font-family='sans-serif' font-size='13'>\n\
         <rect width='100%' height='100%' fill='white'/>\n\
         <text x='12' y='22' font-weight='bold'>How many times better, on a logarithmic scale. The stroke is the target.</text>\n",
        bottom + 30
    );
    for ratio in DECADES.map(|power| 10f64.powi(power)) {
        let x = x(ratio);
        let _ = writeln!(
            svg,
            "<path d='M{x:.0} 36V{bottom}' stroke='#ccc'/>\
             <text x='{x:.0}' y='{}' text-anchor='middle'>{ratio}</text>",
            bottom + 16
        );
    }
    for (Bar { label, ratio, target, is_met }, y) in bars.iter().zip((2..).map(|n| n * LINE_HEIGHT))
    {
        let (colour, verdict) = if *is_met { ("#2a7ab0", "") } else { ("#d9822b", ", missed") };
        let _ = writeln!(
            svg,
            "<text x='12' y='{middle}'>{label}</text>\
             <rect x='{LABELS_WIDTH}' y='{y}' width='{:.0}' height='14' fill='{colour}'/>\
             <path d='M{:.0} {}v20' stroke='black' stroke-width='2'/>\
             <text x='{:.0}' y='{middle}'>{ratio}{verdict}</text>",
            x(*ratio) - LABELS_WIDTH,
            x(*target),
            y - 3,
            x(ratio.max(*target)) + 6.0,
            middle = y + 12,
        );
    }
    Ok(svg + "</svg>\n")
}

impl Bar {
    /// From a line such as ``| `row` label | … | 12.3 (≥ 10: met) |``.
    fn read(line: &str) -> Option<Self> {
        let (label, rest) = line.strip_prefix("| ")?.split_once(" | ")?;
        let (ratio, rest) = rest.rsplit_once(" | ")?.1.split_once(" (≥ ")?;
        let (target, verdict) = rest.split_once(": ")?;
        let number = |text: &str| text.replace(',', "").parse().ok();
        Some(Self {
            label: label.replace('`', "").replace('&', "&amp;").replace('<', "&lt;"),
            ratio: number(ratio)?,
            target: number(target)?,
            is_met: verdict.starts_with("met"),
        })
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_manuals_chart_shows_the_manuals_figures() {
        let drawn = super::draw(include_str!("../../../docs/performance.md"));
        assert_eq!(drawn.as_deref(), Ok(include_str!("../../../docs/performance.svg")));
    }
}
