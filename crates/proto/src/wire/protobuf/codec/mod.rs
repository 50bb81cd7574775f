//! The runtime of the single-pass codecs that `ringcall-build` generates.
//!
//! The encoder writes prost's bytes, but fills in each length afterwards instead of computing it in
//! advance. The decoder checks the required fields, the depth and the decode budget as it reads. It
//! returns `None` for any input that it cannot prove valid; the pre-scan and prost then decode that
//! input or describe its error.

mod varint;

mod decoder;

mod field_types;

mod nested;

pub use decoder::{Decoder, read_key, skip_unknown_field};
pub(super) use field_types::put_shared_bytes;
pub use field_types::{Delimited, FieldType, Fixed, Varint, ZigZag};
pub use nested::{Codec, Fields, Nested};
pub(super) use varint::put_wide_varint;

pub use crate::buffer::Output;
