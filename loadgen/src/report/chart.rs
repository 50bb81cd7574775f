//! Line charts in SVG. Positions are percentages, so a chart fits any width while its text keeps its size.

use std::fmt::Write;

use crate::table::escape_html;

/// The factor by which a value may exceed a logarithmic axis before the axis is extended.
const AXIS_TOLERANCE: f64 = 1.01;

pub struct Chart {
    pub title: &'static str,
    pub note: String,
    pub x: Axis,
    pub y: Axis,
    pub lines: Vec<Line>,
}

pub struct Line {
    pub name: String,
    /// The index of the run group, which selects the colour.
    pub group_index: usize,
    pub style: Style,
    pub points: Vec<(f64, f64)>,
}

#[derive(Clone, Copy)]
pub enum Style {
    Solid,
    Dashed,
    Filled,
    /// Solid, with a dot on each point.
    Marked,
}

pub struct Axis {
    logarithmic: bool,
    /// Never empty; the first and the last are the axis's ends.
    ticks: Vec<f64>,
    label: fn(f64) -> String,
}

impl Axis {
    /// From zero to a round number above all `values`.
    pub fn linear(values: impl Iterator<Item = f64>, label: fn(f64) -> String) -> Self {
        let high = values.filter(|value| value.is_finite()).fold(1e-3, f64::max);
        let step = round_numbers(&[1.0, 2.0, 5.0]).find(|step| high <= 5.05 * step).unwrap_or(high);
        let steps = (high / step - 0.05).ceil() as u32;
        Self {
            logarithmic: false,
            ticks: (0..=steps).map(|tick| f64::from(tick) * step).collect(),
            label,
        }
    }

    /// Between round numbers around the positive `values`.
    pub fn log(values: impl Iterator<Item = f64>, label: fn(f64) -> String) -> Self {
        let (low, high) = find_value_range(values);
        let digits: &[f64] = if high / low > 50.0 { &[1.0] } else { &[1.0, 2.0, 5.0] };
        let first = round_numbers(digits)
            .take_while(|tick| *tick <= low * AXIS_TOLERANCE)
            .count()
            .saturating_sub(1);
        let last = round_numbers(digits)
            .take_while(|tick| *tick * AXIS_TOLERANCE < high)
            .count()
            .max(first + 1);
        Self {
            logarithmic: true,
            ticks: round_numbers(digits).take(last + 1).skip(first).collect(),
            label,
        }
    }

    /// Percentiles as 1/(1 - quantile), so that each further nine takes the same width.
    pub fn nines(count: i32) -> Self {
        let label = |inverse: f64| format!("{}%", (1e8 - 1e8 / inverse).round() / 1e6);
        Self {
            logarithmic: true,
            ticks: (0..=count).map(|nines| 10_f64.powi(nines)).collect(),
            label,
        }
    }

    /// Returns the position of `value` on the axis, in percent.
    fn position(&self, value: f64) -> f64 {
        let scale = |value: f64| if self.logarithmic { value.ln() } else { value };
        let low = scale(self.ticks[0]);
        let high = scale(self.ticks[self.ticks.len() - 1]);
        (100.0 * (scale(value) - low) / (high - low)).clamp(0.0, 100.0)
    }
}

/// Returns the minimum and the maximum of the positive `values`.
pub fn find_value_range(values: impl Iterator<Item = f64>) -> (f64, f64) {
    let usable = values.filter(|value| *value > 0.0 && *value < 1e15).map(|value| (value, value));
    usable
        .reduce(|(low, high), (value, _)| (low.min(value), high.max(value)))
        .unwrap_or((1.0, 10.0))
}

fn round_numbers(digits: &[f64]) -> impl Iterator<Item = f64> {
    (-4..=16)
        .flat_map(move |exponent| digits.iter().map(move |digit| digit * 10_f64.powi(exponent)))
}

impl Chart {
    /// Returns an empty string if the chart has no points.
    pub fn to_html(&self) -> String {
        if self.lines.iter().all(|line| line.points.is_empty()) {
            return String::new();
        }
        let title = self.title;
        let note = escape_html(&self.note);
        let mut out = format!(
            "<figure><figcaption><h2>{title}</h2><p>{note}</p></figcaption>\n\
             <div class=\"plot\"><svg role=\"img\" aria-label=\"{title}\">\n"
        );
        self.draw_axes(&mut out);
        for line in &self.lines {
            self.draw_line(line, &mut out);
        }
        out + "</svg></div></figure>\n"
    }

    fn draw_axes(&self, out: &mut String) {
        for (index, &tick) in self.x.ticks.iter().enumerate() {
            let x = self.x.position(tick);
            let label = (self.x.label)(tick);
            let optional = if index % 2 == 1 && self.x.ticks.len() > 5 { " optional" } else { "" };
            _ = write!(out, r#"<line x1="{x:.2}%" x2="{x:.2}%" y2="100%"/>"#);
            _ = writeln!(
                out,
                r#"<text class="x{optional}" x="{x:.2}%" y="100%" dy="20">{label}</text>"#
            );
        }
        for &tick in &self.y.ticks {
            let y = 100.0 - self.y.position(tick);
            let label = (self.y.label)(tick);
            _ = write!(out, r#"<line y1="{y:.2}%" y2="{y:.2}%" x2="100%"/>"#);
            _ = writeln!(out, r#"<text class="y" x="-8" y="{y:.2}%" dy="4">{label}</text>"#);
        }
    }

    fn draw_line(&self, line: &Line, out: &mut String) {
        let to_coordinates =
            |&(x, y): &(f64, f64)| (self.x.position(x), 100.0 - self.y.position(y));
        let points: String = line
            .points
            .iter()
            .map(to_coordinates)
            .map(|(x, y)| format!("{x:.2},{y:.2} "))
            .collect();
        let style = match line.style {
            Style::Solid => "solid",
            Style::Dashed => "dashed",
            Style::Filled => "filled",
            Style::Marked => "marked",
        };
        let name = escape_html(&line.name);
        _ = write!(out, r#"<g class="{} {style}">"#, colour_class(line.group_index));
        _ = write!(
            out,
            r#"<svg viewBox="0 0 100 100" preserveAspectRatio="none"><polyline points="{points}"/></svg>"#
        );
        // The dots show on hover, with their values as a tool tip.
        for point in &line.points {
            let (x, y) = to_coordinates(point);
            let x_label = (self.x.label)(point.0);
            let y_label = (self.y.label)(point.1);
            _ = write!(
                out,
                r#"<circle cx="{x:.2}%" cy="{y:.2}%" r="4"><title>{name}: {y_label} at {x_label}</title></circle>"#
            );
        }
        *out += "</g>\n";
    }
}

/// Returns the CSS class of one of the eight colours.
pub fn colour_class(group_index: usize) -> String {
    format!("c{}", group_index % 8)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn axes_end_on_round_numbers() {
        let label = |_| String::new();
        assert_eq!(Axis::linear([7.3].into_iter(), label).ticks, [0.0, 2.0, 4.0, 6.0, 8.0]);
        assert_eq!(Axis::log([13.0, 90.0].into_iter(), label).ticks, [10.0, 20.0, 50.0, 100.0]);
        assert_eq!(Axis::log([13.0, 9e3].into_iter(), label).ticks, [10.0, 100.0, 1e3, 1e4]);
        assert_eq!(Axis::log([10.0].into_iter(), label).ticks, [10.0, 20.0]);
    }
}
