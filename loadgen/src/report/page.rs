//! Assembles the sections of the report into an HTML document.

use std::collections::BTreeSet;
use std::fmt::Write;

use super::chart::{Chart, colour_class};
use super::charts::build_charts;
use crate::compare::comparison::Comparison;
use crate::compare::run_group::RunGroup;
use crate::compare::subset::SubsetKind;
use crate::results::run::Run;
use crate::results::settings::RunSettings;
use crate::summary::{build_server_time_table, build_skipped_table};
use crate::table::{Table, escape_html};
use crate::units;

pub fn render_report(comparison: &Comparison) -> String {
    let groups = &comparison.groups;
    let title = escape_html(
        &groups.iter().map(|group| group.label.as_str()).collect::<Vec<_>>().join(" vs "),
    );
    let style = include_str!("style.css");
    let body = [
        render_sweep_answers(comparison),
        render_legend(groups),
        render_overview(comparison),
        render_warnings(&comparison.warnings),
        render_breakdowns(comparison, SubsetKind::Method),
        build_charts(groups).iter().map(Chart::to_html).collect(),
        render_subset_tables(groups, SubsetKind::Method),
        render_breakdowns(comparison, SubsetKind::User),
        render_subset_tables(groups, SubsetKind::User),
        render_group_sections(groups, "Server time of", build_server_time_table),
        render_group_sections(groups, "Skipped log lines of", |run| Some(build_skipped_table(run))),
        render_section("Failed calls", &build_failure_table(groups)),
        render_section("Settings", &build_settings_table(groups)),
    ]
    .concat();
    format!(
        r#"<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; img-src data:">
<link rel="icon" href="data:,">
<title>{title} · loadgen</title>
<style>
{style}</style>
</head>
<body>
<header><p>loadgen report</p><h1>{title}</h1></header>
{body}</body>
</html>
"#
    )
}

fn render_sweep_answers(comparison: &Comparison) -> String {
    let answers = comparison.describe_sweeps();
    answers.iter().map(|text| format!("<p class=\"answer\">{}</p>\n", escape_html(text))).collect()
}

/// The style sheet hides the lines of a group whose checkbox is cleared.
fn render_legend(groups: &[RunGroup]) -> String {
    let entry = |(index, group): (usize, &RunGroup)| {
        let colour = colour_class(index);
        let label = escape_html(&group.label);
        format!(r#"<label class="{colour}"><input type="checkbox" checked>{label}</label>"#)
    };
    format!("<nav>{}</nav>\n", groups.iter().enumerate().map(entry).collect::<String>())
}

fn render_overview(comparison: &Comparison) -> String {
    let groups = &comparison.groups;
    let mut out = format!(
        "<div class=\"cards\"><section><h2>Metrics</h2>{}</section>",
        comparison.build_metric_table().to_html(|_| "")
    );
    for (index, group) in groups.iter().enumerate().skip(1) {
        let label = escape_html(&group.label);
        let baseline = escape_html(&groups[0].label);
        let verdict = comparison.overall_result(index).name();
        let notes = [comparison.describe_needed_runs(index), comparison.describe_intervals()];
        _ = write!(
            out,
            r#"<section><h2>{label} against {baseline}: <span class="{}">{verdict}</span></h2>{}<p>{}</p></section>"#,
            verdict_class(verdict),
            comparison.build_difference_table(index).to_html(verdict_class),
            escape_html(&notes.into_iter().flatten().collect::<Vec<_>>().join(" ")),
        );
    }
    out + "</div>\n"
}

fn render_breakdowns(comparison: &Comparison, kind: SubsetKind) -> String {
    let groups = &comparison.groups;
    let mut out = String::new();
    for breakdown in comparison.breakdowns.iter().filter(|breakdown| breakdown.kind == kind) {
        for (index, group) in groups.iter().enumerate().skip(1) {
            let title = format!("{} against {}, by {}", group.label, groups[0].label, kind.name());
            out += &render_section(
                &title,
                &comparison.build_breakdown_table(breakdown, index, usize::MAX),
            );
        }
    }
    out
}

fn render_subset_tables(groups: &[RunGroup], kind: SubsetKind) -> String {
    let render_group = |group: &RunGroup| {
        let scope = if group.runs.len() > 1 { ", all runs pooled" } else { "" };
        let title = format!("Calls of {}, by {}{scope}", group.label, kind.name());
        render_section(&title, &group.build_subset_table(kind, usize::MAX))
    };
    groups.iter().map(render_group).collect()
}

fn verdict_class(text: &str) -> &'static str {
    find_verdict_class(text).unwrap_or("wraps")
}

fn find_verdict_class(text: &str) -> Option<&'static str> {
    ["better", "worse", "mixed"].into_iter().find(|verdict| *verdict == text)
}

fn render_warnings(warnings: &[String]) -> String {
    if warnings.is_empty() {
        return String::new();
    }
    let items: String =
        warnings.iter().map(|warning| format!("<li>{}</li>", escape_html(warning))).collect();
    format!("<section class=\"warnings\"><h2>Warnings</h2><ul>{items}</ul></section>\n")
}

fn render_section(title: &str, table: &Table) -> String {
    if table.is_empty() {
        return String::new();
    }
    format!(
        "<section><h2>{}</h2>{}</section>\n",
        escape_html(title),
        table.to_html(|cell| find_verdict_class(cell).unwrap_or(if cell.chars().count() > 20 {
            "long"
        } else {
            ""
        }))
    )
}

/// Renders a table for the first run of each group.
fn render_group_sections(
    groups: &[RunGroup],
    title: &str,
    table: impl Fn(&Run) -> Option<Table>,
) -> String {
    let render_group = |group: &RunGroup| {
        let scope = if group.runs.len() > 1 { ", first run" } else { "" };
        Some(render_section(&format!("{title} {}{scope}", group.label), &table(&group.first)?))
    };
    groups.iter().filter_map(render_group).collect()
}

fn build_failure_table(groups: &[RunGroup]) -> Table {
    let mut table = Table::new(["", "calls", "class", "example"]);
    for group in groups {
        for failure in group.runs.iter().flat_map(|run| &run.failures) {
            table.add_row(
                &group.label,
                [
                    units::format_count(failure.count),
                    failure.class.clone(),
                    failure.example.clone(),
                ],
            );
        }
    }
    table
}

fn build_settings_table(groups: &[RunGroup]) -> Table {
    let properties: Vec<_> = groups.iter().map(|group| collect_properties(&group.first)).collect();
    let mut table =
        Table::new([""].into_iter().chain(groups.iter().map(|group| group.label.as_str())));
    for name in properties.iter().flatten().map(|(name, _)| name).collect::<BTreeSet<_>>() {
        let value = |properties: &Vec<(String, String)>| {
            let values =
                properties.iter().filter(|(key, _)| key == name).map(|(_, value)| value.as_str());
            values.collect::<Vec<_>>().join("; ")
        };
        table.add_row(name, properties.iter().map(value));
    }
    table
}

fn collect_properties(run: &Run) -> Vec<(String, String)> {
    let mut properties = run.settings.as_ref().map(RunSettings::format_entries).unwrap_or_default();
    properties.extend(run.format_start_time().map(|date| ("started".into(), date)));
    for host in &run.hosts {
        properties.push((
            "host".into(),
            format!("{}: {} × {}, Linux {}", host.name, host.cpu_count, host.cpu, host.kernel),
        ));
        properties
            .push(("loadgen".into(), format!("{}, {:.0}% busy", host.loadgen, host.busy * 100.0)));
    }
    properties
}
