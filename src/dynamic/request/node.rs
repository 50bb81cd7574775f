//! A request as it was written, before its schema is applied.

use super::field_error::FieldError;

/// The maximum nesting of a request, which is also that of protobuf's decoders.
pub(super) const MAX_DEPTH: usize = 100;

/// How much of a rejected value an error repeats.
const MAX_DISPLAYED_BYTES: usize = 60;

/// Members keep their order and their duplicates.
pub(super) type Members = Vec<(String, Node)>;

#[derive(Debug)]
pub(super) enum Node {
    Null,
    Bool(bool),
    /// A JSON number as written, so that no digit is lost.
    Number(String),
    String(String),
    /// The value of a `FIELD=VALUE` argument, whose type is that of its field.
    Text(String),
    List(Vec<Node>),
    Object(Members),
}

impl Node {
    /// Returns the error for a value that is not `expected`.
    pub(super) fn reject(&self, expected: &str) -> FieldError {
        let found = match self {
            Self::Null => "null".to_owned(),
            Self::Bool(value) => value.to_string(),
            Self::Number(text) => abbreviate(text),
            Self::String(text) | Self::Text(text) => format!("{:?}", abbreviate(text)),
            Self::List(_) => "a list".to_owned(),
            Self::Object(_) => "an object".to_owned(),
        };
        FieldError::new(format!("expected {expected}, found {found}"))
    }
}

pub(super) fn check_depth(depth: usize) -> Result<(), FieldError> {
    if depth > MAX_DEPTH {
        return Err(FieldError::new(format!("nested more than {MAX_DEPTH} levels deep")));
    }
    Ok(())
}

fn abbreviate(text: &str) -> String {
    match text.split_at(text.floor_char_boundary(MAX_DISPLAYED_BYTES)) {
        (_, "") => text.to_owned(),
        (start, _) => format!("{start}..."),
    }
}
