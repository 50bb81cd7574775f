//! `hadoop.security.auth_to_local`: from a Kerberos principal to the short name that ACLs use.

use std::sync::Arc;

use fancy_regex::Regex;

use crate::config::{Configuration, Error};
use crate::security::java_regex::{self, RegexError};
use crate::system::gssapi;

const RULES: &str = "hadoop.security.auth_to_local";
const MECHANISM: &str = "hadoop.security.auth_to_local.mechanism";

/// A syntax error in a rule, or a failure of its regular expression.
#[derive(Clone, Debug, thiserror::Error)]
pub(in crate::security) enum RuleError {
    #[error("expected DEFAULT or RULE:[n:format](regex)s/from/to/")]
    UnknownKind,
    #[error("expected a number after [")]
    InvalidComponentCount,
    #[error("a {0} is missing")]
    MissingDelimiter(char),
    #[error("after $ the format needs a number from 0 to {0}")]
    InvalidComponentIndex(usize),
    #[error("no group is named {0:?}")]
    UnknownGroupName(String),
    #[error("a $ in the replacement names no group")]
    UnknownGroupNumber,
    #[error("the replacement ends with a backslash")]
    TrailingBackslash,
    #[error(transparent)]
    Regex(Arc<RegexError>),
}

/// The first word of a rule that cannot be parsed, and the cause.
#[derive(Debug, thiserror::Error)]
#[error("rule {0:?}: {1}")]
pub(in crate::security) struct InvalidRule(String, RuleError);

/// Why a name has no short form.
#[derive(Debug, thiserror::Error)]
pub(in crate::security) enum NameError {
    // The caller is at fault.
    #[error("{0:?} is not a principal of one or two components")]
    Malformed(String),
    #[error("{RULES} gives no short name for {0:?}")]
    NoMatchingRule(String),

    // The configuration is at fault.
    #[error("{RULES} fails for {0:?}: {1}")]
    RuleFailed(String, RuleError),
}

pub(in crate::security) struct NameRules {
    rules: Vec<Rule>,
    default_realm: Option<String>,
    /// The `mit` mechanism: a name that no rule shortens is kept unchanged.
    keeps_long_names: bool,
}

enum Rule {
    /// The first component of a principal in the default realm.
    Default,
    Rewrite(Box<Rewrite>),
}

/// `RULE:[components:format](filter)s/from/to/g/L`
struct Rewrite {
    components: usize,
    /// As in Hadoop, an error here or in [`Substitution::to`] rejects only the names that reach it.
    format: Result<Vec<Segment>, RuleError>,
    filter: Option<Regex>,
    substitution: Option<Substitution>,
    lowers_case: bool,
}

enum Segment {
    Text(String),
    /// In a format, a component of the principal, or the realm for 0. In a replacement, a capture
    /// group.
    Component(usize),
}

struct Substitution {
    from: Regex,
    to: Result<Vec<Segment>, RuleError>,
    replaces_all: bool,
}

impl NameRules {
    pub(super) fn load(conf: &Configuration, is_secure: bool) -> Result<Self, Error> {
        let default_rules = if is_secure { "DEFAULT" } else { "RULE:[1:$1] RULE:[2:$1]" };
        let rules = Self::parse(&conf.get_or(RULES, default_rules.to_owned())?);
        let mut rules = rules.map_err(|error| conf.invalid(RULES, error))?;
        rules.keeps_long_names = match &*conf.get_or(MECHANISM, "hadoop".to_owned())?.to_lowercase()
        {
            "hadoop" => false,
            "mit" => true,
            _ => return Err(conf.invalid(MECHANISM, "expected hadoop or mit")),
        };
        for (index, rule) in rules.rules.iter().enumerate() {
            if let Some(error) = rule.find_error() {
                let number = index + 1;
                tracing::warn!(
                    "{RULES}: rule {number} rejects every name that it matches: {error}"
                );
            }
        }
        if rules.rules.iter().any(|rule| matches!(rule, Rule::Default)) {
            rules.default_realm = gssapi::find_default_realm()
                .inspect_err(|error| tracing::info!("{RULES}: DEFAULT matches nothing: {error}"))
                .ok();
        }
        Ok(rules)
    }

    pub(in crate::security) fn parse(text: &str) -> Result<Self, InvalidRule> {
        let mut rules = Vec::new();
        let mut rest = text.trim();
        while !rest.is_empty() {
            let rule_text = rest.split_whitespace().next().unwrap_or_default();
            rules
                .push(Rule::read(&mut rest).map_err(|error| InvalidRule(rule_text.into(), error))?);
            rest = rest.trim_start();
        }
        Ok(Self { rules, default_realm: None, keeps_long_names: false })
    }

    /// Applies the first matching rule. A name with neither a host nor a realm is already short.
    pub(in crate::security) fn shorten_name(&self, name: &str) -> Result<String, NameError> {
        let (components, realm) = match name.split_once('@') {
            Some((components, realm)) => (components, Some(realm)),
            None => (name, None),
        };
        // Hadoop formats a missing realm as Java's null.
        let parts: Vec<_> =
            [realm.unwrap_or("null")].into_iter().chain(components.splitn(3, '/')).collect();
        let is_principal = parts.len() <= 3
            && parts.iter().all(|part| !part.is_empty() && !part.contains(['@', '/']));
        if realm.is_none() && (parts.len() == 2 || !is_principal) {
            return Ok(name.into());
        }
        if !is_principal {
            return Err(NameError::Malformed(name.into()));
        }
        let short = self.rules.iter().find_map(|rule| match rule {
            Rule::Default => (realm.is_some() && self.default_realm.as_deref() == realm)
                .then(|| Ok(parts[1].into())),
            Rule::Rewrite(rewrite) => rewrite.apply(&parts).transpose(),
        });
        let short = short.transpose().map_err(|error| NameError::RuleFailed(name.into(), error))?;
        let short = short.unwrap_or_else(|| name.into());
        if short.is_empty() || short.contains(['@', '/']) && !self.keeps_long_names {
            return Err(NameError::NoMatchingRule(name.into()));
        }
        Ok(short)
    }
}

impl RuleError {
    fn from_regex(error: impl Into<RegexError>) -> Self {
        Self::Regex(Arc::new(error.into()))
    }
}

impl Rule {
    fn read(rest: &mut &str) -> Result<Self, RuleError> {
        if skip_prefix(rest, "DEFAULT") {
            // Hadoop accepts the suffix here, and ignores it.
            skip_prefix(rest, "/");
            skip_prefix(rest, "L");
            return Ok(Self::Default);
        }
        if !skip_prefix(rest, "RULE:[") {
            return Err(RuleError::UnknownKind);
        }
        let components =
            read_until(rest, ':')?.parse().map_err(|_| RuleError::InvalidComponentCount)?;
        let format = read_format(read_until(rest, ']')?, components);
        let filter = skip_prefix(rest, "(").then(|| read_until(rest, ')')).transpose()?;
        let filter =
            filter.map(java_regex::compile_anchored).transpose().map_err(RuleError::from_regex)?;
        let substitution = skip_prefix(rest, "s/").then(|| Substitution::read(rest)).transpose()?;
        skip_prefix(rest, "/");
        let lowers_case = skip_prefix(rest, "L");
        Ok(Self::Rewrite(Rewrite { components, format, filter, substitution, lowers_case }.into()))
    }

    fn find_error(&self) -> Option<&RuleError> {
        let Self::Rewrite(rewrite) = self else { return None };
        let Rewrite { format, substitution, .. } = &**rewrite;
        format.as_ref().err().or_else(|| substitution.as_ref()?.to.as_ref().err())
    }
}

impl Rewrite {
    /// `None` if the rule does not match.
    fn apply(&self, parts: &[&str]) -> Result<Option<String>, RuleError> {
        if parts.len() - 1 != self.components {
            return Ok(None);
        }
        let mut name =
            expand_segments(self.format.as_ref().map_err(Clone::clone)?, |index| parts[index]);
        if let Some(filter) = &self.filter
            && !filter.is_match(name.as_str()).map_err(RuleError::from_regex)?
        {
            return Ok(None);
        }
        if let Some(substitution) = &self.substitution {
            name = substitution.apply(&name)?;
        }
        Ok(Some(if self.lowers_case { name.to_lowercase() } else { name }))
    }
}

impl Substitution {
    fn read(rest: &mut &str) -> Result<Self, RuleError> {
        let from = java_regex::compile(read_until(rest, '/')?).map_err(RuleError::from_regex)?;
        let to = read_replacement(read_until(rest, '/')?, &from);
        Ok(Self { from, to, replaces_all: skip_prefix(rest, "g") })
    }

    /// Java's `replaceFirst` or `replaceAll`. Unlike the regex library's, the latter also replaces an
    /// empty match that directly follows another match.
    fn apply(&self, name: &str) -> Result<String, RuleError> {
        let mut output = String::new();
        let mut copied_bytes = 0;
        let mut search_offset = 0;
        while search_offset <= name.len()
            && let Some(groups) =
                self.from.captures_from_pos(name, search_offset).map_err(RuleError::from_regex)?
            && let Some(matched) = groups.get(0)
        {
            let get_group = |index| groups.get(index).map_or("", |group| group.as_str());
            output.push_str(&name[copied_bytes..matched.start()]);
            output.push_str(&expand_segments(self.to.as_ref().map_err(Clone::clone)?, get_group));
            copied_bytes = matched.end();
            if !self.replaces_all {
                break;
            }
            search_offset = copied_bytes;
            if matched.as_str().is_empty() {
                search_offset += name[copied_bytes..].chars().next().map_or(1, char::len_utf8);
            }
        }
        Ok(output + &name[copied_bytes..])
    }
}

fn expand_segments<'a>(segments: &[Segment], get_component: impl Fn(usize) -> &'a str) -> String {
    let mut output = String::new();
    for segment in segments {
        output.push_str(match segment {
            Segment::Text(text) => text,
            Segment::Component(index) => get_component(*index),
        });
    }
    output
}

/// Java's replacement syntax: `$1`, `${name}`, and a backslash before a literal.
fn read_replacement(mut rest: &str, from: &Regex) -> Result<Vec<Segment>, RuleError> {
    let mut segments = Vec::new();
    while !rest.is_empty() {
        if skip_prefix(&mut rest, "${") {
            let name = read_until(&mut rest, '}')?;
            let index = from.capture_names().position(|known| known == Some(name));
            segments.push(Segment::Component(
                index.ok_or_else(|| RuleError::UnknownGroupName(name.into()))?,
            ));
        } else if skip_prefix(&mut rest, "$") {
            // The group number is the longest run of digits that names a group.
            let digit_count = rest.bytes().take_while(u8::is_ascii_digit).count();
            let group = (1..=digit_count).rev().find_map(|length| {
                let index = rest[..length].parse::<usize>().ok()?;
                (index < from.captures_len()).then_some((index, length))
            });
            let (index, length) = group.ok_or(RuleError::UnknownGroupNumber)?;
            segments.push(Segment::Component(index));
            rest = &rest[length..];
        } else {
            skip_prefix(&mut rest, r"\");
            let mut characters = rest.chars();
            let literal = characters.next().ok_or(RuleError::TrailingBackslash)?;
            segments.push(Segment::Text(literal.into()));
            rest = characters.as_str();
        }
    }
    Ok(segments)
}

fn read_format(format: &str, components: usize) -> Result<Vec<Segment>, RuleError> {
    let mut parts = format.split('$');
    let mut segments = Vec::from_iter(parts.next().map(|text| Segment::Text(text.into())));
    for part in parts {
        let text = part.trim_start_matches(|c: char| c.is_ascii_digit());
        match part[..part.len() - text.len()].parse() {
            Ok(index) if index <= components => segments.push(Segment::Component(index)),
            _ => return Err(RuleError::InvalidComponentIndex(components)),
        }
        segments.push(Segment::Text(text.into()));
    }
    Ok(segments)
}

fn skip_prefix(rest: &mut &str, prefix: &str) -> bool {
    rest.strip_prefix(prefix).map(|after| *rest = after).is_some()
}

fn read_until<'a>(rest: &mut &'a str, end: char) -> Result<&'a str, RuleError> {
    let before;
    (before, *rest) = rest.split_once(end).ok_or(RuleError::MissingDelimiter(end))?;
    Ok(before)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn first_matching_rule_is_applied() {
        let mut rules = NameRules::parse(
            r"RULE:[2:$1@$0](nn@.*\QA.TEST\E)s/.*/hdfs/
              RULE:[1:$1@$0](.*@CORP)s/(.*)@CORP/$1_x\$//L RULE:[2:$2;$1](adm;.*)s/[;m]/-/g
              RULE:[1:$1@$0](.*@LONG)
              DEFAULT",
        )
        .unwrap();
        rules.default_realm = Some("A.TEST".into());
        let short = [
            ("nn/host@A.TEST", "hdfs"),
            ("dnn/host@A.TEST", "dnn"),
            ("Bob@CORP", "bob_x$"),
            ("tim/adm@B", "ad--ti-"),
            ("carol", "carol"),
        ];
        for (principal, expected) in short {
            assert_eq!(rules.shorten_name(principal).unwrap(), expected);
        }
        for principal in ["nn/host@AxTEST", "a@LONG", "a/b/c@A.TEST", "a@B@A.TEST", "@A.TEST"] {
            assert!(rules.shorten_name(principal).is_err(), "{principal}");
        }
        rules.keeps_long_names = true;
        assert_eq!(rules.shorten_name("a@B").unwrap(), "a@B");
    }

    #[test]
    fn invalid_rule_is_reported() {
        for broken_rule in ["RULE:[1:$2]", "RULE:[1:$1]s/a/$1/"] {
            let rules = NameRules::parse(&format!("{broken_rule} RULE:[1:$1]")).unwrap();
            assert!(rules.rules[0].find_error().is_some(), "{broken_rule}");
            assert!(rules.shorten_name("a@R").is_err(), "{broken_rule}");
        }
        for invalid in ["RULE:[1:$1]s/(?=a/b/", "RULE:[1:$1]s/[b-a]/b/", "RULE:[1:$1](a", "default"]
        {
            let error =
                NameRules::parse(&format!("DEFAULT {invalid}")).err().expect(invalid).to_string();
            assert!(error.contains(invalid), "{error}");
        }
    }

    proptest! {
        #![proptest_config(crate::wire::test_config::create_seeded_config())]

        #[test]
        fn short_name_has_no_host_or_realm(
            rule in r"RULE:\[[0-3]:(\$[0-3]|[a@é]){0,3}\](\([a.*@]{0,3}\))?(s/[a.*@]{0,3}/[a$1\\]{0,3}/g?)?",
            principal in "[aé/@]{0,5}@[aé]",
        ) {
            if let Ok(rules) = NameRules::parse(&rule) && let Ok(short) = rules.shorten_name(&principal) {
                prop_assert!(!short.is_empty() && !short.contains(['@', '/']));
            }
        }
    }
}
