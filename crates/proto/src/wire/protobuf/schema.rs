//! The schemas that `ringcall-build` generates, and the traversal of an encoded message by its
//! schema.

use crate::buffer::DecodeError;
use crate::wire::field::{DELIMITED, END_GROUP, VARINT, read_delimited, read_varint, skip_value};

/// The fields of a message that are required, allocate, or contain such fields.
#[derive(Debug)]
pub struct MessageSchema {
    /// The message's full name.
    pub name: &'static str,
    /// A bit for the number of each required field. All bits are set if a number is above 63.
    pub required_mask: u64,
    /// A bit for each number up to 63 whose field allocates, or has contents to check.
    pub scanned_mask: u64,
    /// The fields, sorted by number.
    pub fields: &'static [FieldSchema],
}

/// One field of a [`MessageSchema`].
#[derive(Debug)]
pub struct FieldSchema {
    /// The field number.
    pub number: u32,
    /// The field name in the `.proto` file.
    pub name: &'static str,
    /// The field's cardinality.
    pub rule: FieldRule,
    /// The field's value type.
    pub kind: FieldKind,
    /// The heap size of each value in a list, a map or a box, or 0 for a value stored inline.
    pub heap_bytes: usize,
}

/// The cardinality of a field.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FieldRule {
    /// The field may be absent.
    Optional,
    /// The field must be present.
    Required,
    /// Each occurrence is another element of a list or a map.
    Repeated,
    /// A member of the oneof with this index. It clears the other members.
    OneOf(u32),
}

/// The value type of a field, as far as validation depends on it.
#[derive(Clone, Copy)]
pub enum FieldKind {
    /// A value whose contents need no validation.
    Opaque,
    /// One varint, or several packed together.
    Varints,
    /// A required enum with these numbers. Java treats any other number as an absent field.
    Enum(&'static [i32]),
    /// A message or a group.
    Message(&'static MessageSchema),
}

/// Does not recurse into [`FieldKind::Message`], because schemas can be cyclic.
impl std::fmt::Debug for FieldKind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Opaque => "Opaque",
            Self::Varints => "Varints",
            Self::Enum(_) => "Enum",
            Self::Message(schema) => schema.name,
        })
    }
}

impl MessageSchema {
    /// Calls `visit` with the index, schema and contents of each listed field in `bytes`, unless
    /// its number has a bit in `ignored`. A varint has empty contents.
    ///
    /// Returns a bit for each number up to 63 that occurred.
    #[inline(always)]
    pub(super) fn visit_fields<'a>(
        &self,
        mut bytes: &'a [u8],
        ignored: u64,
        mut visit: impl FnMut(usize, &FieldSchema, &'a [u8]) -> Result<(), DecodeError>,
    ) -> Result<u64, DecodeError> {
        let mut present = 0;
        while !bytes.is_empty() {
            let key = read_varint(&mut bytes).ok_or_else(|| self.malformed_field_error())?;
            let mut contents: &[u8] = &[];
            let mut varint = 0;
            match key & 7 {
                VARINT => {
                    varint = read_varint(&mut bytes).ok_or_else(|| self.malformed_field_error())?
                }
                DELIMITED => {
                    contents =
                        read_delimited(&mut bytes).ok_or_else(|| self.malformed_field_error())?
                }
                // This key ends a group's contents. prost rejects it in any other position.
                END_GROUP => break,
                _ => {
                    let rest =
                        skip_value(key, bytes).ok_or_else(|| self.malformed_field_error())?;
                    (contents, bytes) = bytes.split_at(bytes.len() - rest.len());
                }
            }
            let bit = if key >> 3 < 64 { 1 << (key >> 3) } else { 0 };
            present |= bit;
            if ignored & bit != 0 {
                continue;
            }
            match self.find_field(key >> 3) {
                // An unknown value is an error even after a known one, because prost keeps the
                // last.
                Some((_, FieldSchema { kind: FieldKind::Enum(known), name, .. }))
                    if !known.contains(&(varint as i32)) =>
                {
                    let message = self.name;
                    let value = varint as i32;
                    return Err(DecodeError::malformed(format_args!(
                        "{message} lacks the required field {name}: {value} is not one of its values"
                    )));
                }
                Some((index, field)) => visit(index, field, contents)?,
                None => {}
            }
        }
        Ok(present)
    }

    #[inline(always)]
    fn find_field(&self, number: u64) -> Option<(usize, &FieldSchema)> {
        // Most messages number their required fields from 1 without gaps.
        let dense_index = (number as usize).wrapping_sub(1);
        let index = match self.fields.get(dense_index) {
            Some(field) if u64::from(field.number) == number => dense_index,
            _ => self.fields.binary_search_by_key(&number, |field| field.number.into()).ok()?,
        };
        Some((index, self.fields.get(index)?))
    }

    #[cold]
    fn malformed_field_error(&self) -> DecodeError {
        DecodeError::malformed(format_args!("a field of {} is truncated or invalid", self.name))
    }
}
