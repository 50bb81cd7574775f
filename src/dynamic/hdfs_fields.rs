//! The fields of HDFS's messages whose protobuf type does not tell how people write their values.
//! The rules hold for the built-in schema and for Hadoop's own `.proto` files.

use prost_reflect::FieldDescriptor;

const TEXT_FIELD_NAMES: [&str; 8] = [
    "fullpath",
    "parent_fullpath",
    "path",
    "startAfter",
    "startPath",
    "symlink",
    "targetPath",
    "value",
];

/// Returns whether the integer `field` holds a file mode, which is written in octal.
pub(super) fn is_mode(field: &FieldDescriptor) -> bool {
    field.name() == "perm" && is_in_hdfs(field)
}

/// Returns whether the `bytes` field `field` holds a file name or an extended attribute's value.
pub(super) fn is_text(field: &FieldDescriptor) -> bool {
    TEXT_FIELD_NAMES.contains(&field.name()) && is_in_hdfs(field)
}

fn is_in_hdfs(field: &FieldDescriptor) -> bool {
    field.full_name().starts_with("hadoop.hdfs.")
}
