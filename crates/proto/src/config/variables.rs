//! Expands `${key}` and `${env.NAME}` in values.

use std::env;

use crate::system::name_service;

/// Bounds the expansion of circular definitions.
const MAX_SUBSTITUTIONS: usize = 20;

#[derive(Debug, thiserror::Error)]
#[error("expansion exceeds {MAX_SUBSTITUTIONS} substitutions; check for circular variables")]
pub(super) struct SubstitutionLimitError;

/// Expands variables, innermost first. As in Hadoop, an unbound variable ends the expansion, and
/// a variable that refers to itself leaves all of `raw` unexpanded.
pub(super) fn expand_variables<'a>(
    raw: &str,
    get_property: impl Fn(&str) -> Option<&'a str>,
) -> Result<String, SubstitutionLimitError> {
    let mut text = raw.to_owned();
    for _ in 0..=MAX_SUBSTITUTIONS {
        let Some((start, name)) = find_variable(&text) else { return Ok(text) };
        let end = start + "${}".len() + name.len();
        let process_value = match name.strip_prefix("env.") {
            Some(expression) => expand_environment_variable(expression),
            None => get_system_property(name),
        };
        match process_value.or_else(|| get_property(name).map(str::to_owned)) {
            None => return Ok(text),
            Some(value) if value.contains(&text[start..end]) => return Ok(raw.to_owned()),
            Some(value) => text.replace_range(start..end, &value),
        }
    }
    Err(SubstitutionLimitError)
}

/// Returns the byte offset and the name of the first variable that contains no other.
pub(super) fn find_variable(text: &str) -> Option<(usize, &str)> {
    text.match_indices("${").find_map(|(start, _)| {
        let rest = &text[start + 2..];
        let end = rest.find(['}', '$', ' '])?;
        (end > 0 && rest[end..].starts_with('}')).then(|| (start, &rest[..end]))
    })
}

/// Expands `NAME`, `NAME-default` (if unset) or `NAME:-default` (if unset or empty).
fn expand_environment_variable(expression: &str) -> Option<String> {
    let Some((name, default)) = expression.split_once('-') else {
        return env::var(expression).ok();
    };
    let value = match name.strip_suffix(':') {
        Some(name) => env::var(name).ok().filter(|value| !value.is_empty()),
        None => env::var(name).ok(),
    };
    Some(value.unwrap_or_else(|| default.to_owned()))
}

/// Emulates the JVM system properties that configuration files commonly refer to.
fn get_system_property(name: &str) -> Option<String> {
    match name {
        "user.name" => name_service::find_process_user(),
        "user.home" => env::home_dir()?.into_os_string().into_string().ok(),
        "java.io.tmpdir" => env::temp_dir().into_os_string().into_string().ok(),
        _ => None,
    }
}
