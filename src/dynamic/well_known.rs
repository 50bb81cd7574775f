//! The forms that protobuf's JSON mapping gives to the messages of `google.protobuf`.

use prost_reflect::{FieldDescriptor, Kind, MessageDescriptor};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum JsonForm {
    /// An object with a member for each field, as for every message that is not well-known.
    Object,
    /// The value of the message's only field, which has this name.
    Field(&'static str),
    /// A string with a syntax of its own.
    String,
    /// Any JSON value.
    Value,
    /// An object whose member `@type` names the type of the others.
    Any,
}

impl JsonForm {
    pub(super) fn of(message: &MessageDescriptor) -> Self {
        match message.full_name().strip_prefix("google.protobuf.").unwrap_or_default() {
            "BoolValue" | "BytesValue" | "DoubleValue" | "FloatValue" | "Int32Value"
            | "Int64Value" | "StringValue" | "UInt32Value" | "UInt64Value" => Self::Field("value"),
            "Struct" => Self::Field("fields"),
            "ListValue" => Self::Field("values"),
            "Duration" | "FieldMask" | "Timestamp" => Self::String,
            "Value" => Self::Value,
            "Any" => Self::Any,
            _ => Self::Object,
        }
    }
}

/// Returns whether `null` is a value of `field`. Any other field it leaves unset.
pub(super) fn has_null_value(field: &FieldDescriptor) -> bool {
    !field.is_list()
        && match field.kind() {
            Kind::Message(message) => JsonForm::of(&message) == JsonForm::Value,
            Kind::Enum(enumeration) => enumeration.full_name() == "google.protobuf.NullValue",
            _ => false,
        }
}
