//! The exact check of `required` fields, for messages that the pre-scan could not prove complete.
//!
//! The occurrences of a singular message merge into one, and a oneof keeps only its last member, so
//! a required field is known to be missing only after the whole message has been read.

use super::schema::{FieldKind, FieldRule, MessageSchema};
use crate::buffer::DecodeError;

/// Fails with the path of a missing field, if there is one. The pre-scan has bounded the depth.
#[cold]
pub(super) fn check_required_fields(
    schema: &MessageSchema,
    bytes: &[u8],
) -> Result<(), DecodeError> {
    match find_missing(schema, bytes)? {
        None => Ok(()),
        Some(path) => Err(DecodeError::malformed(format_args!(
            "{} lacks the required field {path}",
            schema.name
        ))),
    }
}

fn find_missing(schema: &MessageSchema, bytes: &[u8]) -> Result<Option<String>, DecodeError> {
    let mut present = PresentFields::default();
    present.merge(schema, bytes)?;
    Ok(present.find_first_missing(schema))
}

/// The fields of one message that have been read so far.
#[derive(Default)]
struct PresentFields {
    /// The singular fields, each with its index in the message's schema.
    fields: Vec<(usize, PresentFields)>,
    /// The path of the first field that is missing from an element of a repeated field.
    missing_in_list: Option<String>,
}

impl PresentFields {
    fn merge(&mut self, schema: &MessageSchema, bytes: &[u8]) -> Result<(), DecodeError> {
        schema.visit_fields(bytes, 0, |index, field, contents| {
            if let FieldRule::OneOf(_) = field.rule {
                let get_rule = |index: usize| schema.fields[index].rule;
                self.fields.retain(|&(other, _)| other == index || get_rule(other) != field.rule);
            }
            match (field.rule, field.kind) {
                (FieldRule::Repeated, FieldKind::Message(inner))
                    if self.missing_in_list.is_none() =>
                {
                    let path = find_missing(inner, contents)?;
                    self.missing_in_list = path.map(|path| format!("{}[].{path}", field.name));
                }
                (FieldRule::Repeated, _) => {}
                (_, FieldKind::Message(inner)) => {
                    self.get_or_insert_field(index).merge(inner, contents)?
                }
                _ => _ = self.get_or_insert_field(index),
            }
            Ok(())
        })?;
        Ok(())
    }

    fn get_or_insert_field(&mut self, index: usize) -> &mut Self {
        let slot = self.find_slot(index).unwrap_or_else(|| {
            self.fields.push((index, Self::default()));
            self.fields.len() - 1
        });
        &mut self.fields[slot].1
    }

    fn find_slot(&self, index: usize) -> Option<usize> {
        self.fields.iter().position(|&(other, _)| other == index)
    }

    fn find_first_missing(&self, schema: &MessageSchema) -> Option<String> {
        let mut fields = schema.fields.iter().enumerate();
        let missing = fields.find_map(|(index, field)| match (self.find_slot(index), field.kind) {
            (None, _) if field.rule == FieldRule::Required => Some(field.name.to_owned()),
            (Some(slot), FieldKind::Message(inner)) => {
                let path = self.fields[slot].1.find_first_missing(inner)?;
                Some(format!("{}.{path}", field.name))
            }
            _ => None,
        });
        missing.or_else(|| self.missing_in_list.clone())
    }
}
