//! An error in a request's input, with the path of the field.

use std::fmt;

#[derive(Debug)]
pub(super) struct FieldError {
    /// Segments such as `.name` and `[0]`, from the request to the value.
    path: String,
    reason: String,
}

impl FieldError {
    pub(super) fn new(reason: impl fmt::Display) -> Self {
        Self { path: String::new(), reason: reason.to_string() }
    }

    /// Prepends the field or key `name` to the path.
    pub(super) fn in_field(mut self, name: &str) -> Self {
        self.path.insert_str(0, &format!(".{}", name.escape_debug()));
        self
    }

    /// Prepends a list index to the path.
    pub(super) fn in_element(mut self, index: usize) -> Self {
        self.path.insert_str(0, &format!("[{index}]"));
        self
    }
}

impl fmt::Display for FieldError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.path.strip_prefix('.').unwrap_or(&self.path) {
            "" => f.write_str(&self.reason),
            path => write!(f, "{path}: {}", self.reason),
        }
    }
}
