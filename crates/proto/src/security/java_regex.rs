//! Translates the syntax of `java.util.regex.Pattern`, in which Hadoop's settings are written.
//!
//! The dialects share groups, quantifiers and anchors, which are copied. They differ in escapes,
//! character classes and case folding, so every literal is emitted as a code point.

use std::ops::RangeInclusive;

use fancy_regex::Regex;

/// Java's `\p{...}` names that Unicode lacks or defines differently. The POSIX ones are ASCII only.
const PROPERTIES: [(&str, &str); 20] = [
    ("Lower", "a-z"),
    ("Upper", "A-Z"),
    ("ASCII", "[:ascii:]"),
    ("Alpha", "[:alpha:]"),
    ("Digit", "0-9"),
    ("Alnum", "[:alnum:]"),
    ("Punct", "[:punct:]"),
    ("Graph", "[:graph:]"),
    ("Print", "[:print:]"),
    ("Blank", "[:blank:]"),
    ("Cntrl", "[:cntrl:]"),
    ("XDigit", "[:xdigit:]"),
    ("Space", "[:space:]"),
    ("javaLowerCase", r"\p{Lowercase}"),
    ("javaUpperCase", r"\p{Uppercase}"),
    ("javaDigit", r"\p{Nd}"),
    ("javaLetter", r"\p{L}"),
    ("javaLetterOrDigit", r"\p{L}\p{Nd}"),
    ("javaAlphabetic", r"\p{Alphabetic}"),
    ("IsDigit", r"\p{Nd}"),
];

#[derive(Debug, thiserror::Error)]
pub(super) enum RegexError {
    #[error("the pattern ends inside an escape, a group or a character class")]
    UnexpectedEnd,
    #[error("the pattern has an invalid or unsupported {0}")]
    Unsupported(String),
    #[error(transparent)]
    Compile(#[from] fancy_regex::Error),
}

/// Compiles `pattern` for searching, as `Matcher.find` does.
pub(super) fn compile(pattern: &str) -> Result<Regex, RegexError> {
    Ok(Regex::new(&translate(pattern)?)?)
}

/// Compiles `pattern` to match the whole input, as `Matcher.matches` does.
pub(super) fn compile_anchored(pattern: &str) -> Result<Regex, RegexError> {
    Ok(Regex::new(&format!(r"\A(?:{})\z", translate(pattern)?))?)
}

fn translate(pattern: &str) -> Result<String, RegexError> {
    let pattern = expand_quotes(pattern);
    let mut translator =
        Translator { rest: &pattern, output: String::new(), flags: Flags::default() };
    translator.translate_sequence()?;
    if translator.rest.is_empty() {
        Ok(translator.output)
    } else {
        Err(RegexError::Unsupported("closing parenthesis".into()))
    }
}

/// Replaces each `\Q...\E` with escaped characters.
fn expand_quotes(pattern: &str) -> String {
    let mut expanded = String::new();
    let mut rest = pattern;
    while let Some((before, after)) = rest.split_once('\\') {
        expanded.push_str(before);
        if let Some(quoted) = after.strip_prefix('Q') {
            let literal;
            (literal, rest) = quoted.split_once(r"\E").unwrap_or((quoted, ""));
            expanded.extend(literal.chars().map(escape_character));
        } else {
            let mut characters = after.chars();
            expanded.push('\\');
            expanded.extend(characters.next());
            rest = characters.as_str();
        }
    }
    expanded + rest
}

fn escape_character(character: char) -> String {
    format!(r"\x{{{:x}}}", u32::from(character))
}

/// The inline flags that the translator applies itself.
#[derive(Clone, Copy, Default)]
struct Flags {
    /// `(?i)`, which folds only ASCII letters unless `folds_unicode` is set too.
    ignores_case: bool,
    /// `(?u)`.
    folds_unicode: bool,
    /// `(?x)`.
    ignores_whitespace: bool,
}

enum Atom {
    Literal(char),
    /// A bracketed character class, already translated.
    Class(String),
}

struct Translator<'a> {
    rest: &'a str,
    output: String,
    flags: Flags,
}

impl<'a> Translator<'a> {
    /// Translates up to an unmatched `)` or the end of the pattern.
    fn translate_sequence(&mut self) -> Result<(), RegexError> {
        while !self.rest.is_empty() && !self.rest.starts_with(')') {
            match self.read_character()? {
                '(' => self.translate_group()?,
                '[' => {
                    let class = self.read_class()?;
                    self.push_atom(Atom::Class(class));
                }
                '{' => {
                    let bounds = self.read_until('}')?;
                    if !bounds.starts_with(|first: char| first.is_ascii_digit()) {
                        return Err(RegexError::Unsupported(format!("repetition {{{bounds}}}")));
                    }
                    self.output.extend(["{", bounds, "}"]);
                }
                '\\' => self.translate_escape()?,
                operator @ ('.' | '*' | '+' | '?' | '|' | '^' | '$') => self.output.push(operator),
                '#' if self.flags.ignores_whitespace => {
                    self.rest = self.rest.split_once('\n').map_or("", |(_, rest)| rest);
                }
                space if space.is_ascii_whitespace() && self.flags.ignores_whitespace => {}
                literal => self.push_atom(Atom::Literal(literal)),
            }
        }
        Ok(())
    }

    fn translate_group(&mut self) -> Result<(), RegexError> {
        let outer_flags = self.flags;
        let prefixes = ["?=", "?!", "?<=", "?<!", "?>"];
        if let Some(prefix) = prefixes.into_iter().find(|prefix| self.skip_prefix(prefix)) {
            self.output.extend(["(", prefix]);
        } else if self.skip_prefix("?<") {
            let name = self.read_until('>')?;
            self.output.extend(["(?<", name, ">"]);
        } else if self.skip_prefix("?") {
            let copied_flags = self.read_flags()?;
            if self.skip_prefix(")") {
                // The flags apply to the remainder of the enclosing group.
                self.output.push_str(&copied_flags);
                return Ok(());
            }
            self.read_character()?;
            self.output.extend(["(?:", &copied_flags]);
        } else {
            self.output.push('(');
        }
        self.translate_sequence()?;
        let closing_parenthesis = self.read_character()?;
        self.output.push(closing_parenthesis);
        self.flags = outer_flags;
        Ok(())
    }

    /// Updates `self.flags`, and returns the flags that both dialects share as flag groups.
    fn read_flags(&mut self) -> Result<String, RegexError> {
        let mut copied_flags = String::new();
        let mut is_enabled = true;
        while !self.rest.starts_with([':', ')']) {
            match self.read_character()? {
                '-' => is_enabled = false,
                'i' => self.flags.ignores_case = is_enabled,
                'u' => self.flags.folds_unicode = is_enabled,
                'x' => self.flags.ignores_whitespace = is_enabled,
                'd' => {}
                flag @ ('s' | 'm') => {
                    let sign = if is_enabled { "" } else { "-" };
                    copied_flags.push_str(&format!("(?{sign}{flag})"));
                }
                flag => return Err(RegexError::Unsupported(format!("flag {flag:?}"))),
            }
        }
        Ok(copied_flags)
    }

    /// Translates what follows a backslash outside a character class.
    fn translate_escape(&mut self) -> Result<(), RegexError> {
        match self.read_character()? {
            anchor @ ('A' | 'z' | 'b' | 'B' | 'G' | 'R') => self.output.extend(['\\', anchor]),
            'Z' => self.output.push_str(r"(?=\n?\z)"),
            group @ '1'..='9' => self.push_backreference(&format!(r"\{group}")),
            'k' => {
                let name = self.read_until('>')?;
                self.push_backreference(&format!(r"\k{name}>"));
            }
            other => {
                let atom = self.read_escaped_atom(other)?;
                self.push_atom(atom);
            }
        }
        Ok(())
    }

    /// Reads an escape that is valid inside and outside a character class.
    fn read_escaped_atom(&mut self, letter: char) -> Result<Atom, RegexError> {
        let members = match letter.to_ascii_lowercase() {
            'd' => "0-9".to_owned(),
            'w' => "0-9A-Za-z_".to_owned(),
            's' => "[:space:]".to_owned(),
            'h' => r"\t\p{Zs}\x{180e}".to_owned(),
            'v' => r"\n-\r\x{85}\x{2028}\x{2029}".to_owned(),
            'p' => self.read_property()?,
            _ => return self.read_escaped_literal(letter).map(Atom::Literal),
        };
        let negation = if letter.is_ascii_uppercase() { "^" } else { "" };
        Ok(Atom::Class(format!("[{negation}{members}]")))
    }

    fn read_property(&mut self) -> Result<String, RegexError> {
        let mut name = if self.skip_prefix("{") {
            self.read_until('}')?.to_owned()
        } else {
            self.read_character()?.to_string()
        };
        if self.flags.ignores_case && matches!(&*name, "Lower" | "Upper") {
            name = "Alpha".into();
        }
        Ok(match PROPERTIES.iter().find(|(known, _)| *known == name) {
            Some((_, members)) => (*members).into(),
            None => format!(r"\p{{{}}}", name.strip_prefix("Is").unwrap_or(&name)),
        })
    }

    fn read_escaped_literal(&mut self, letter: char) -> Result<char, RegexError> {
        let code_point = match letter {
            't' => Some(0x09),
            'n' => Some(0x0a),
            'r' => Some(0x0d),
            'f' => Some(0x0c),
            'a' => Some(0x07),
            'e' => Some(0x1b),
            'c' => Some(u32::from(self.read_character()?) ^ 0x40),
            '0' => self.read_number(8, 1..=if self.rest < "4" { 3 } else { 2 }),
            'x' if self.skip_prefix("{") => u32::from_str_radix(self.read_until('}')?, 16).ok(),
            'x' => self.read_number(16, 2..=2),
            'u' => self.read_number(16, 4..=4),
            _ => (!letter.is_ascii_alphanumeric()).then_some(letter.into()),
        };
        let literal = code_point.and_then(char::from_u32);
        literal.ok_or_else(|| RegexError::Unsupported(format!(r"escape \{letter}")))
    }

    fn read_number(&mut self, radix: u32, digit_counts: RangeInclusive<usize>) -> Option<u32> {
        let digits = self.rest.chars().take_while(|digit| digit.is_digit(radix));
        let digit_count = digits.take(*digit_counts.end()).count();
        let number;
        (number, self.rest) = self.rest.split_at(digit_count);
        u32::from_str_radix(number, radix).ok().filter(|_| digit_counts.contains(&digit_count))
    }

    /// Reads what follows `[`, up to and including the matching `]`.
    fn read_class(&mut self) -> Result<String, RegexError> {
        let negation = if self.skip_prefix("^") { "^" } else { "" };
        let mut members = String::new();
        // A `]` in first position is a literal.
        while members.is_empty() || !self.skip_prefix("]") {
            if self.skip_prefix("&&") {
                members.push_str("&&");
                continue;
            }
            let first = match self.read_class_atom()? {
                Atom::Literal(first) => first,
                Atom::Class(class) => {
                    members.push_str(&class);
                    continue;
                }
            };
            let mut last = first;
            // A `-` that does not stand between two literals is a literal.
            if !self.rest.starts_with("-]") && !self.rest.starts_with("-[") && self.skip_prefix("-")
            {
                last = match self.read_class_atom()? {
                    Atom::Literal(last) if first <= last => last,
                    _ => return Err(RegexError::Unsupported(format!("range from {first:?}"))),
                };
            }
            members.push_str(&self.format_range(first, last));
        }
        Ok(format!("[{negation}{members}]"))
    }

    fn read_class_atom(&mut self) -> Result<Atom, RegexError> {
        match self.read_character()? {
            '[' => self.read_class().map(Atom::Class),
            '\\' => {
                let letter = self.read_character()?;
                self.read_escaped_atom(letter)
            }
            literal => Ok(Atom::Literal(literal)),
        }
    }

    /// The class members for `first..=last`, with both cases of its ASCII letters under `(?i)`.
    fn format_range(&self, first: char, last: char) -> String {
        let mut members = format!("{}-{}", escape_character(first), escape_character(last));
        if self.flags.ignores_case {
            for letter in (first..=last.min('z')).filter(char::is_ascii_alphabetic) {
                members.extend([letter.to_ascii_lowercase(), letter.to_ascii_uppercase()]);
            }
        }
        members
    }

    fn push_atom(&mut self, atom: Atom) {
        let class = match atom {
            Atom::Literal(literal) => format!("[{}]", self.format_range(literal, literal)),
            Atom::Class(class) => class,
        };
        if self.flags.ignores_case && self.flags.folds_unicode {
            self.output.extend(["(?i:", &class, ")"]);
        } else {
            self.output.push_str(&class);
        }
    }

    fn push_backreference(&mut self, reference: &str) {
        let prefix = if self.flags.ignores_case { "(?i:" } else { "(?:" };
        self.output.extend([prefix, reference, ")"]);
    }

    fn read_character(&mut self) -> Result<char, RegexError> {
        let mut characters = self.rest.chars();
        let character = characters.next().ok_or(RegexError::UnexpectedEnd)?;
        self.rest = characters.as_str();
        Ok(character)
    }

    fn read_until(&mut self, delimiter: char) -> Result<&'a str, RegexError> {
        let before;
        (before, self.rest) = self.rest.split_once(delimiter).ok_or(RegexError::UnexpectedEnd)?;
        Ok(before)
    }

    fn skip_prefix(&mut self, prefix: &str) -> bool {
        self.rest.strip_prefix(prefix).map(|rest| self.rest = rest).is_some()
    }
}
