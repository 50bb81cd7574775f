//! Tables for the terminal, Markdown and HTML. Cell contents are escaped in all three.

use std::fmt::Write;

/// A longer cell does not widen the other rows.
const MAX_PADDED_CHARS: usize = 200;

/// Rows of cells, of which the first is the header.
pub struct Table {
    rows: Vec<Vec<String>>,
}

impl Table {
    pub fn new<S: Into<String>>(header: impl IntoIterator<Item = S>) -> Self {
        Self { rows: vec![header.into_iter().map(Into::into).collect()] }
    }

    pub fn add_row(&mut self, name: impl ToString, cells: impl IntoIterator<Item = String>) {
        self.rows.push(std::iter::once(name.to_string()).chain(cells).collect());
    }

    pub fn is_empty(&self) -> bool {
        self.rows.len() == 1
    }

    /// Left-aligns the first column and right-aligns the others.
    pub fn to_text(&self) -> String {
        let rows: Vec<Vec<_>> = self
            .rows
            .iter()
            .map(|row| row.iter().map(|cell| escape_control(cell)).collect())
            .collect();
        let width = |column| {
            rows.iter().filter_map(|row| row.get(column)).map(|c: &String| c.chars().count()).max()
        };
        let widths: Vec<usize> =
            (0..).map_while(width).map(|width| width.min(MAX_PADDED_CHARS)).collect();
        let mut out = String::new();
        for row in &rows {
            let mut line = format!("  {:<1$}", row[0], widths[0]);
            for (cell, width) in row.iter().zip(&widths).skip(1) {
                _ = write!(line, "   {cell:>width$}");
            }
            _ = writeln!(out, "{}", line.trim_end());
        }
        out
    }

    pub fn to_markdown(&self) -> String {
        let line = |row: &Vec<String>| {
            format!(
                "| {} |\n",
                row.iter().map(|cell| escape_markdown(cell)).collect::<Vec<_>>().join(" | ")
            )
        };
        let rule = format!("|:--|{}\n", "--:|".repeat(self.rows[0].len() - 1));
        line(&self.rows[0]) + &rule + &self.rows[1..].iter().map(line).collect::<String>()
    }

    /// `class_of` gives the style of a cell below the header.
    pub fn to_html(&self, class_of: impl Fn(&str) -> &'static str) -> String {
        let mut out = String::from("<div class=\"scroll\"><table><thead><tr>");
        for cell in &self.rows[0] {
            _ = write!(out, "<th>{}</th>", escape_html(cell));
        }
        out += "</tr></thead><tbody>";
        for row in &self.rows[1..] {
            _ = write!(out, "\n<tr><th>{}</th>", escape_html(&row[0]));
            for cell in &row[1..] {
                _ = write!(out, "<td class=\"{}\">{}</td>", class_of(cell), escape_html(cell));
            }
            out += "</tr>";
        }
        out + "</tbody></table></div>\n"
    }
}

/// Escapes control characters, including line breaks and terminal escape sequences.
pub fn escape_control(text: &str) -> String {
    text.chars()
        .map(|c| if c.is_control() { c.escape_default().to_string() } else { c.to_string() })
        .collect()
}

pub fn escape_markdown(text: &str) -> String {
    let special = |c| "\\`*_[]<>|&~#!$@".contains(c);
    escape_control(text)
        .chars()
        .flat_map(|c| special(c).then_some('\\').into_iter().chain([c]))
        .collect()
}

pub fn escape_html(text: &str) -> String {
    html_escape::encode_double_quoted_attribute(&escape_control(text)).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cells_are_escaped_in_every_format() {
        let mut table = Table::new(["", "n"]);
        table.add_row("<b>|\x1b", ["12".into()]);
        assert_eq!(table.to_text(), "                n\n  <b>|\\u{1b}   12\n");
        assert!(table.to_markdown().ends_with("| \\<b\\>\\|\\\\u{1b} | 12 |\n"));
        assert!(table.to_html(|_| "").contains("<th>&lt;b&gt;|\\u{1b}</th>"));
    }

    #[test]
    fn very_long_cell_is_printed_whole() {
        let mut table = Table::new(["user", "n"]);
        table.add_row("x".repeat(70_000), ["1".into()]);
        let lengths: Vec<_> = table.to_text().lines().map(str::len).collect();
        assert_eq!(lengths, [MAX_PADDED_CHARS + 6, 70_006]);
    }
}
