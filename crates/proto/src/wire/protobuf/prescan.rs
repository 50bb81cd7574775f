//! An allocation-free pass over an encoded message that predicts the memory use of decoding it.

use super::schema::{FieldKind, FieldRule, MessageSchema};
use crate::buffer::DecodeError;

/// The same limit as in Java and prost.
pub(super) const MAX_DEPTH: u32 = 100;
/// The initial capacity of a list or map, in elements.
pub(super) const INITIAL_CAPACITY: usize = 4;

pub(super) struct PreScan {
    /// The estimated heap size of the lists, maps and boxes.
    pub(super) heap_bytes: usize,
    /// Whether every occurrence of every message has its required fields. If not, the message may
    /// still be complete once its occurrences are merged.
    pub(super) is_complete: bool,
}

#[inline]
pub(super) fn scan_message(schema: &MessageSchema, bytes: &[u8]) -> Result<PreScan, DecodeError> {
    let mut scan = PreScan { heap_bytes: 0, is_complete: true };
    scan.add_message(schema, bytes, 0)?;
    Ok(scan)
}

impl PreScan {
    fn add_message(
        &mut self,
        schema: &MessageSchema,
        bytes: &[u8],
        depth: u32,
    ) -> Result<(), DecodeError> {
        if depth > MAX_DEPTH {
            return Err(depth_limit_error());
        }
        // Fields past index 63 have no bit in `seen`, so the size of their lists is overestimated.
        let mut seen = 0_u64;
        let present =
            schema.visit_fields(bytes, !schema.scanned_mask, |index, field, contents| {
                let bit = 1_u64.unbounded_shl(index as u32);
                let starts_list = field.rule == FieldRule::Repeated && seen & bit == 0;
                let mut value_count = if starts_list { INITIAL_CAPACITY } else { 1 };
                seen |= bit;
                match field.kind {
                    FieldKind::Message(inner) => self.add_message(inner, contents, depth + 1)?,
                    FieldKind::Varints => {
                        value_count += contents.iter().filter(|&&byte| byte < 0x80).count()
                    }
                    FieldKind::Opaque | FieldKind::Enum(_) => {}
                }
                self.heap_bytes += value_count * field.heap_bytes;
                Ok(())
            })?;
        self.is_complete &= schema.required_mask & !present == 0;
        Ok(())
    }
}

#[cold]
fn depth_limit_error() -> DecodeError {
    DecodeError::malformed(format_args!("messages are nested more than {MAX_DEPTH} deep"))
}
