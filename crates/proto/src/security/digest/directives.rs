//! The `name=value,name="value"` lists that DIGEST-MD5's messages consist of.

use std::borrow::Cow;

use super::error::DigestError;

/// RFC 2831 defines a dozen.
const MAX_DIRECTIVES: usize = 32;

pub(super) struct Directives<'a>(Vec<(&'a str, Cow<'a, str>)>);

impl<'a> Directives<'a> {
    pub(super) fn parse(bytes: &'a [u8]) -> Result<Self, DigestError> {
        let mut rest = str::from_utf8(bytes).map_err(|_| DigestError::NotUtf8)?;
        let mut directives = Self(Vec::new());
        loop {
            rest = rest.trim_start_matches(|c: char| c == ',' || c.is_ascii_whitespace());
            if rest.is_empty() {
                return Ok(directives);
            }
            let (name, after) = rest.split_once('=').ok_or(DigestError::MissingValue)?;

            let name = parse_name(name)?;
            let (value, after) = split_value(after.trim_ascii_start())?;
            rest = after;
            if directives.get(name).is_some() {
                return Err(DigestError::DuplicateDirective);
            }
            if directives.0.len() == MAX_DIRECTIVES {
                return Err(DigestError::TooManyDirectives);
            }
            directives.0.push((name, value));
        }
    }

    pub(super) fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| &**value)
    }

    pub(super) fn get_required(&self, name: &'static str) -> Result<&str, DigestError> {
        self.get(name).ok_or(DigestError::MissingDirective(name))
    }

    /// Returns the items of a comma-separated value.
    pub(super) fn get_list(&self, name: &str) -> Option<impl Iterator<Item = &str>> {
        Some(self.get(name)?.split(',').map(str::trim_ascii))
    }
}

/// Escapes `value` for use between double quotes.
pub(super) fn escape_value(value: &str) -> String {
    value.replace('\\', r"\\").replace('"', "\\\"")
}

fn parse_name(text: &str) -> Result<&str, DigestError> {
    let name = text.trim_ascii_end();
    let is_token = name.bytes().all(|byte| byte.is_ascii_graphic() && !b",\"".contains(&byte));
    if is_token && !name.is_empty() { Ok(name) } else { Err(DigestError::MissingName) }
}

fn split_value(text: &str) -> Result<(Cow<'_, str>, &str), DigestError> {
    let Some(quoted) = text.strip_prefix('"') else {
        let (value, rest) = text.split_once(',').unwrap_or((text, ""));
        return Ok((value.trim_ascii_end().into(), rest));
    };
    let mut value = String::new();
    let mut characters = quoted.chars();
    while let Some(character) = characters.next() {
        match character {
            '"' => return Ok((value.into(), characters.as_str())),
            '\\' => value.extend(characters.next()),
            _ => value.push(character),
        }
    }
    Err(DigestError::UnterminatedQuote)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn unquoted_and_quoted_values_are_parsed() {
        let directives = Directives::parse(br#" nc = 01 ,,QOP="auth, auth-int",empty="""#).unwrap();
        assert_eq!((directives.get("nc"), directives.get("empty")), (Some("01"), Some("")));
        assert_eq!(directives.get_list("qop").unwrap().collect::<Vec<_>>(), ["auth", "auth-int"]);
    }

    #[test]
    fn ambiguous_messages_are_rejected() {
        for invalid in ["qop=auth,QOP=auth-conf", "a=\"open", "a=\"open\\\"", "a", "a,b=1", "=1"] {
            assert!(Directives::parse(invalid.as_bytes()).is_err(), "{invalid}");
        }
    }

    proptest! {
        #![proptest_config(crate::wire::test_config::create_seeded_config())]

        #[test]
        fn escaped_values_round_trip(value in r#"[a-z\\",= é]*"#) {
            let message = format!("a=\"{}\",b=1", escape_value(&value));
            let directives = Directives::parse(message.as_bytes()).unwrap();
            prop_assert_eq!((directives.get("a"), directives.get("b")), (Some(&*value), Some("1")));
        }
    }
}
