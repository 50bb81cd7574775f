//! Splits a JSON array or JSON Lines into requests. With placeholders the text is not valid JSON, so
//! only brackets and strings are recognized.

use anyhow::{Result, ensure};

/// Tracks whether a position in JSON text is inside a string.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum StringState {
    #[default]
    Outside,
    Inside,
    AfterBackslash,
}

impl StringState {
    pub fn advance(self, byte: u8) -> Self {
        match (self, byte) {
            (Self::Outside, b'"') | (Self::AfterBackslash, _) => Self::Inside,
            (Self::Inside, b'"') => Self::Outside,
            (Self::Inside, b'\\') => Self::AfterBackslash,
            (state, _) => state,
        }
    }
}

/// Returns the elements of a top-level array, or else the values that whitespace separates.
pub fn split_requests(text: &str) -> Result<Vec<&str>> {
    let mut requests = split_at_top_level(text, |byte| byte.is_ascii_whitespace());
    requests.retain(|request| !request.is_empty());
    if let [only] = requests[..]
        && let Some(elements) = only.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'))
    {
        requests = split_at_top_level(elements, |byte| byte == b',');
        ensure!(!requests.contains(&""), "the JSON array is empty, or has an empty element");
    }
    ensure!(!requests.is_empty(), "the data is empty; the empty message is {{}}");
    Ok(requests)
}

fn split_at_top_level(text: &str, is_separator: impl Fn(u8) -> bool) -> Vec<&str> {
    let mut parts = Vec::new();
    let mut state = StringState::Outside;
    let mut depth = 0_usize;
    let mut start = 0;
    for (index, byte) in text.bytes().enumerate() {
        match byte {
            _ if state != StringState::Outside => {}
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth = depth.saturating_sub(1),
            _ if depth == 0 && is_separator(byte) => {
                parts.push(text[start..index].trim_ascii());
                start = index + 1;
            }
            _ => {}
        }
        state = state.advance(byte);
    }
    parts.push(text[start..].trim_ascii());
    parts
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;
    use serde_json::{Value, json};

    use super::*;

    fn generate_value(random: &mut Rng, depth: u32) -> Value {
        let text: String = (0..random.u32(..6))
            .filter_map(|_| random.choice(['{', '}', '[', ']', ',', '"', '\\', ' ', '\n', 'é']))
            .collect();
        match random.u32(..if depth == 0 { 2 } else { 4 }) {
            0 => text.into(),
            1 => random.i32(..).into(),
            2 => json!([generate_value(random, depth - 1), generate_value(random, depth - 1)]),
            _ => json!({ text: generate_value(random, depth - 1) }),
        }
    }

    #[test]
    fn arrays_and_lines_split_into_their_values() {
        for seed in 0..500 {
            let mut random = Rng::with_seed(seed);
            let values: Vec<_> = (0..random.u32(1..5))
                .map(|_| json!({"a": generate_value(&mut random, 3)}))
                .collect();
            let lines: String = values.iter().map(|value| format!("{value:#}\r\n\r\n")).collect();
            for text in [lines, json!(values).to_string(), format!("{:#}\n", json!(values))] {
                let requests = split_requests(&text).unwrap();
                let parsed: Vec<Value> =
                    requests.iter().map(|request| serde_json::from_str(request).unwrap()).collect();
                assert_eq!(parsed, values, "seed {seed}");
            }
        }
    }

    #[test]
    fn placeholders_stay_whole_and_empty_lists_are_rejected() {
        let requests = split_requests("[{\"n\": {{seq}}}, {{line:a, b}}]").unwrap();
        assert_eq!(requests, ["{\"n\": {{seq}}}", "{{line:a, b}}"]);
        for text in ["", " \n", "[]", "[{},]"] {
            assert!(split_requests(text).is_err(), "{text}");
        }
    }
}
