//! The Java names that protoc generates. `isMethodSupported` compares their hashes.

use prost_reflect::{FileDescriptor, MessageDescriptor, MethodDescriptor};

/// The package to which Hadoop relocates protobuf's classes.
const PROTOBUF_PACKAGE: &str = "org.apache.hadoop.thirdparty.protobuf";

const KEYWORDS: &str = "abstract assert boolean break byte case catch char class const continue \
    default do double else enum extends false final finally float for goto if implements import \
    instanceof int interface long native new null package private protected public return short \
    static strictfp super switch synchronized this throw throws transient true try void volatile \
    while";

/// Returns the class name of every Java method's first parameter.
pub(crate) fn get_controller_class() -> String {
    format!("{PROTOBUF_PACKAGE}.RpcController")
}

pub(crate) fn get_method_name(method: &MethodDescriptor) -> String {
    let name = to_camel_case(method.name(), false);
    if KEYWORDS.split(' ').any(|keyword| keyword == name) { name + "_" } else { name }
}

/// Returns the value of `Class.getName()` for the Java class of `message`.
pub(crate) fn get_class_name(message: &MessageDescriptor) -> String {
    if let Some(parent) = message.parent_message() {
        return format!("{}${}", get_class_name(&parent), message.name());
    }
    let file = message.parent_file();
    let options = file.file_descriptor_proto().options.clone().unwrap_or_default();
    let package = match options.java_package.as_deref() {
        Some("com.google.protobuf") => PROTOBUF_PACKAGE,
        Some(package) => package,
        None => file.package_name(),
    };
    let dot = if package.is_empty() { "" } else { "." };
    if options.java_multiple_files() {
        return format!("{package}{dot}{}", message.name());
    }
    let outer = options.java_outer_classname.clone().unwrap_or_else(|| get_outer_class_name(&file));
    format!("{package}{dot}{outer}${}", message.name())
}

fn get_outer_class_name(file: &FileDescriptor) -> String {
    let base = file.name().rsplit('/').next().unwrap_or_default();
    let name = to_camel_case(base.trim_end_matches(".proto"), true);
    let pool = file.parent_pool();
    let has_conflict = file.services().any(|item| item.name() == name)
        || pool.all_messages().any(|item| item.name() == name && item.parent_file() == *file)
        || pool.all_enums().any(|item| item.name() == name && item.parent_file() == *file);
    if has_conflict { name + "OuterClass" } else { name }
}

/// Removes punctuation and capitalizes each letter that follows a non-letter. `capitalize_first`
/// sets the case of the first letter.
fn to_camel_case(name: &str, capitalize_first: bool) -> String {
    let mut camel = String::new();
    let mut capitalize = capitalize_first;
    for (index, character) in name.chars().enumerate() {
        match character {
            _ if !character.is_ascii_alphanumeric() => {}
            _ if capitalize => camel.push(character.to_ascii_uppercase()),
            _ if index == 0 => camel.push(character.to_ascii_lowercase()),
            _ => camel.push(character),
        }
        capitalize = !character.is_ascii_alphabetic();
    }
    camel
}
