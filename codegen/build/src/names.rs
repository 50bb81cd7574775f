//! Converts protobuf names to Rust names by the same rules as prost-build.

use std::collections::{HashMap, HashSet};

use heck::{ToSnakeCase, ToUpperCamelCase};
use proc_macro2::Ident;
use prost_reflect::{EnumDescriptor, FieldDescriptor, MessageDescriptor, MethodDescriptor};
use quote::format_ident;

use crate::error::Error;

/// Returns the module names for a package or a fully qualified message name.
pub(crate) fn to_module_path(dotted_name: &str) -> Vec<Ident> {
    let parts = dotted_name.split('.').filter(|part| !part.is_empty());
    parts.map(|part| to_identifier(&part.to_snake_case())).collect()
}

pub(crate) fn to_type_name(name: &str) -> Ident {
    to_identifier(&name.to_upper_camel_case())
}

pub(crate) fn to_field_name(field: &FieldDescriptor) -> Ident {
    to_identifier(&field.name().to_snake_case())
}

pub(crate) fn to_method_name(method: &MethodDescriptor) -> Ident {
    match method.name().to_snake_case().as_str() {
        // `new` would collide with the proxy's constructor.
        "new" => format_ident!("new_"),
        name => to_identifier(name),
    }
}

/// Fails if two values of `enumeration` map to one Rust variant, on which prost-build panics.
pub(crate) fn check_enum_variants(enumeration: &EnumDescriptor) -> Result<(), Error> {
    let prefix = enumeration.name().to_upper_camel_case();
    let mut numbers = HashSet::new();
    let mut names_by_variant = HashMap::new();
    // An alias has the number of an earlier value, and gets no variant.
    let values = &enumeration.enum_descriptor_proto().value;
    for value in values.iter().filter(|value| numbers.insert(value.number())) {
        let camel_case = value.name().to_upper_camel_case();
        let stripped = camel_case.strip_prefix(&prefix);
        let stripped = stripped.filter(|suffix| suffix.starts_with(char::is_uppercase));
        let variant = to_identifier(stripped.unwrap_or(&camel_case));
        if let Some(earlier) = names_by_variant.insert(variant.clone(), value.name()) {
            return Err(Error::new(format!(
                "values {earlier} and {} of enum {} both map to the Rust variant `{variant}`",
                value.name(),
                enumeration.full_name()
            )));
        }
    }
    Ok(())
}

/// Fails if two fields of `message` map to one Rust name, which would not compile.
pub(crate) fn check_field_names(message: &MessageDescriptor) -> Result<(), Error> {
    let mut names_by_key = HashMap::new();
    for field in message.fields() {
        // The members of a oneof are variants of its enum.
        let oneof = field.containing_oneof().filter(|oneof| !oneof.is_synthetic());
        let identifier = to_field_name(&field);
        let key = (oneof.map(|oneof| oneof.name().to_owned()), identifier.clone());
        if let Some(earlier) = names_by_key.insert(key, field.name().to_owned()) {
            return Err(Error::new(format!(
                "fields {earlier} and {} of {} both map to the Rust name `{identifier}`",
                field.name(),
                message.full_name()
            )));
        }
    }
    Ok(())
}

fn to_identifier(name: &str) -> Ident {
    match name {
        "" | "_" | "super" | "self" | "Self" | "extern" | "crate" => format_ident!("{name}_"),
        _ if name.starts_with(char::is_numeric) => format_ident!("_{name}"),
        _ if name == "gen" || syn::parse_str::<Ident>(name).is_err() => format_ident!("r#{name}"),
        _ => format_ident!("{name}"),
    }
}
