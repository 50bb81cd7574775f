//! Searches the graph of messages and their fields.

use std::collections::BTreeSet;

use prost_reflect::{FieldDescriptor, MessageDescriptor};

/// Returns whether `predicate` holds for a field that is reachable from `root`. Only fields that
/// `follow` accepts are visited.
pub(crate) fn any_reachable_field(
    root: &MessageDescriptor,
    follow: &dyn Fn(&FieldDescriptor) -> bool,
    predicate: &dyn Fn(&FieldDescriptor) -> bool,
) -> bool {
    let mut pending = vec![root.clone()];
    let mut visited = BTreeSet::new();
    while let Some(message) = pending.pop() {
        if !visited.insert(message.full_name().to_owned()) {
            continue;
        }
        for field in message.fields().filter(follow) {
            if predicate(&field) {
                return true;
            }
            pending.extend(field.kind().as_message().cloned());
        }
    }
    false
}
