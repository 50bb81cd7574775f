//! Renders a comparison as JSON.

use serde_json::{Map, Value, json};

use super::breakdown::Breakdown;
use super::comparison::Comparison;
use super::metric::Metric;
use super::row::MetricRow;
use super::subset::sum_no_effect;

impl Comparison {
    pub fn to_json(&self) -> String {
        let groups: Vec<_> =
            (0..self.groups.len()).map(|index| self.build_group_json(index)).collect();
        format!("{:#}\n", json!({"sides": groups, "warnings": self.warnings}))
    }

    fn build_group_json(&self, index: usize) -> Value {
        let group = &self.groups[index];
        let mut calls = json!(group.counts);
        if !group.are_failures_known {
            for key in ["errors", "timeouts", "unsent"] {
                if calls[key] == 0 {
                    calls[key] = Value::Null;
                }
            }
        }
        let mut object = json!({
            "label": group.label,
            "runs": group.runs.len(),
            "calls": calls,
            "no_effect": group.sum_no_effect(),
            "verdict": (index > 0).then(|| self.overall_result(index)),
            "figures": build_metrics_json(&self.rows, index),
        });
        for breakdown in &self.breakdowns {
            object[format!("{}s", breakdown.kind.name())] =
                self.build_breakdown_json(breakdown, index);
        }
        object
    }

    fn build_breakdown_json(&self, breakdown: &Breakdown, index: usize) -> Value {
        let subsets = self.groups[index].subsets(breakdown.kind);
        let entries = breakdown.entries.iter().filter_map(|entry| {
            let subset = subsets.find(&entry.name)?;
            Some(json!({
                "name": entry.name,
                "calls": subset.sum_counts(),
                "no_effect": sum_no_effect(&subset.runs),
                "verdict": entry.get_result(index),
                "figures": build_metrics_json(&entry.rows, index),
            }))
        });
        entries.collect()
    }
}

fn build_metrics_json(rows: &[MetricRow], index: usize) -> Map<String, Value> {
    let build_entry = |row: &MetricRow| {
        let (unit, scale) = if row.metric == Metric::Rate { ("calls/s", 1.0) } else { ("us", 1e3) };
        let value = row.values[index].map(|value| (value / scale * 1e3).round() / 1e3);
        let entry = json!({"value": value, "unit": unit, "difference": row.differences[index]});
        (row.metric.to_string(), entry)
    };
    rows.iter().map(build_entry).collect()
}
