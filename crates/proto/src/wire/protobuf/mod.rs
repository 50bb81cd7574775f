//! Messages of the protobuf engine.
//!
//! `ringcall-build` implements [`Message`] for each message of a `.proto` file. A message is
//! rejected if it lacks a `required` field, nests more than 100 deep, or would exceed
//! the memory limit for its encoded size.

#[doc(hidden)]
pub mod codec;
mod message;
mod prescan;
mod required;
#[doc(hidden)]
pub mod runtime;
mod schema;
mod wrappers;

pub use message::Message;
#[doc(hidden)]
pub use schema::{FieldKind, FieldRule, FieldSchema, MessageSchema};
pub use wrappers::{
    BoolValue, BytesValue, DoubleValue, Empty, FloatValue, Int32Value, Int64Value, StringValue,
    UInt32Value, UInt64Value,
};
