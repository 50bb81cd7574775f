//! The settings of a run, as stored in its result file.

use std::collections::{BTreeMap, HashSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Settings that are expected to differ between comparable runs.
const IGNORED_SETTINGS: [&str; 2] = ["address", "seed"];

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RunSettings {
    pub address: String,
    pub protocol: String,
    /// Each method with its weight and data.
    pub calls: Vec<String>,
    /// The definitions of a sequence's variables.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub variables: Vec<String>,
    pub mode: String,
    pub qps: String,
    pub arrivals: String,
    pub seed: u64,
    pub duration_s: f64,
    pub warmup_s: f64,
    pub timeout_s: f64,
    pub connections: usize,
    pub depth: usize,
    pub threads: usize,
    pub io: String,
    pub user: String,
    /// The value of `--users`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub users: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub context: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observer_reads: Option<bool>,
    /// The negotiated values. `None` if no connection was opened, or if the file predates these
    /// keys.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub authentication: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub protection: Option<String>,
}

impl RunSettings {
    /// Returns the name and the formatted value of each setting.
    pub fn format_entries(&self) -> Vec<(String, String)> {
        fn format_value(value: &Value) -> String {
            match value {
                Value::String(text) => text.clone(),
                Value::Array(items) => {
                    items.iter().map(format_value).collect::<Vec<_>>().join(", ")
                }
                other => other.to_string(),
            }
        }
        let settings = serde_json::json!(self);
        let entries = settings.as_object().into_iter().flatten();
        entries.map(|(name, value)| (name.clone(), format_value(value))).collect()
    }

    /// Returns a warning for each setting that differs among `all`.
    pub fn describe_differences<'a>(all: impl Iterator<Item = &'a Self>) -> Vec<String> {
        let mut values = BTreeMap::<_, Vec<_>>::new();
        let mut seen = HashSet::new();
        for (name, value) in all.flat_map(Self::format_entries) {
            if !IGNORED_SETTINGS.contains(&name.as_str())
                && seen.insert((name.clone(), value.clone()))
            {
                values.entry(name).or_default().push(value);
            }
        }
        values
            .iter()
            .filter(|(_, values)| values.len() > 1)
            .map(|(name, values)| format!("settings differ in {name}: {}", values.join(" vs ")))
            .collect()
    }
}
