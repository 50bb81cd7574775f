//! The build script's settings for message and enum types, and the Rust paths of those types.

use std::collections::BTreeMap;

use proc_macro2::TokenStream;
use prost_build::Config;
use prost_reflect::{DescriptorPool, MessageDescriptor};
use quote::{ToTokens, quote};

use crate::error::Error;
use crate::names;

/// The `google.protobuf` messages that `ringcall::protobuf` defines.
const BUILT_IN: [&str; 10] = [
    "BoolValue",
    "BytesValue",
    "DoubleValue",
    "Empty",
    "FloatValue",
    "Int32Value",
    "Int64Value",
    "StringValue",
    "UInt32Value",
    "UInt64Value",
];

/// The settings that have the same name and meaning in prost-build.
#[derive(Clone, Debug, Default)]
pub(crate) struct TypeSettings {
    /// Protobuf path and attribute.
    pub(crate) attributes: Vec<(String, String)>,
    /// Protobuf path and Rust path.
    pub(crate) extern_paths: Vec<(String, String)>,
    /// Protobuf paths.
    pub(crate) skip_debug: Vec<String>,
}

impl TypeSettings {
    /// Validates the settings, applies them to `config`, and returns the resulting message paths.
    pub(crate) fn apply(
        &self,
        pool: &DescriptorPool,
        config: &mut Config,
    ) -> Result<MessagePaths, Error> {
        for (proto_path, attribute) in &self.attributes {
            let item = format!("{attribute}\nstruct S;");
            syn::parse_str::<syn::DeriveInput>(&item).map_err(|error| {
                Error::new(format!(
                    "type_attribute for {proto_path}: `{attribute}` is not an attribute: {error}"
                ))
            })?;
            config.type_attribute(proto_path, attribute);
        }
        config.skip_debug(&self.skip_debug);

        let mut extern_paths = self.extern_paths.clone();
        for (proto_path, rust_path) in &extern_paths {
            // Generated code refers to a type from modules of different depths.
            if !rust_path.starts_with("::") && rust_path.split("::").next() != Some("crate") {
                return Err(Error::new(format!(
                    "extern_path for {proto_path}: `{rust_path}` must start with `::` or `crate`"
                )));
            }
        }
        // The built-in types are defaults, which the build script's paths override.
        for name in BUILT_IN {
            let proto_path = format!(".google.protobuf.{name}");
            if resolve_extern_path(&extern_paths, &proto_path).is_none() {
                extern_paths.push((proto_path, format!("::ringcall::protobuf::{name}")));
            }
        }
        for (proto_path, rust_path) in &extern_paths {
            config.extern_path(proto_path, rust_path);
        }

        let mut extern_messages = BTreeMap::new();
        for message in pool.all_messages() {
            let proto_path = format!(".{}", message.full_name());
            if let Some(rust_path) = resolve_extern_path(&extern_paths, &proto_path) {
                let path = syn::parse_str::<syn::Type>(&rust_path).map_err(|error| {
                    Error::new(format!(
                        "extern_path for {proto_path}: `{rust_path}` is not a type: {error}"
                    ))
                })?;
                extern_messages.insert(message.full_name().to_owned(), path.into_token_stream());
            }
        }
        Ok(MessagePaths { extern_messages })
    }
}

/// Resolves messages to Rust paths.
pub(crate) struct MessagePaths {
    /// The absolute path of each message that is defined outside the generated code, by full name.
    extern_messages: BTreeMap<String, TokenStream>,
}

impl MessagePaths {
    pub(crate) fn is_extern(&self, message: &MessageDescriptor) -> bool {
        self.extern_messages.contains_key(message.full_name())
    }

    /// Returns the path of `message` as seen from a module `depth` levels below the root module.
    pub(crate) fn resolve(&self, message: &MessageDescriptor, depth: usize) -> TokenStream {
        if let Some(path) = self.extern_messages.get(message.full_name()) {
            return path.clone();
        }
        let parents = (0..depth).map(|_| quote!(super));
        let path = to_relative_path(message.full_name());
        quote!(#(#parents::)* #path)
    }
}

/// Returns the Rust path of `proto_path` under its longest prefix in `extern_paths`, by the same
/// rules as prost-build.
fn resolve_extern_path(extern_paths: &[(String, String)], proto_path: &str) -> Option<String> {
    let matches = extern_paths.iter().filter_map(|(prefix, rust_path)| {
        let suffix = proto_path.strip_prefix(prefix.as_str())?;
        (suffix.is_empty() || suffix.starts_with('.')).then_some((suffix, rust_path))
    });
    let (suffix, rust_path) = matches.min_by_key(|(suffix, _)| suffix.len())?;
    if suffix.is_empty() {
        return Some(rust_path.clone());
    }
    // If the prefix is a message, its nested types are in the module of its snake-case name.
    let (root, modules) = rust_path.split_once("::").unwrap_or((rust_path, ""));
    let modules = names::to_module_path(&modules.replace("r#", "").replace("::", "."));
    let path = to_relative_path(suffix);
    Some(format!("{root}{}", quote!(#(::#modules)* ::#path)))
}

/// Converts `package.Outer.Inner` to `package::outer::Inner`.
fn to_relative_path(dotted_name: &str) -> TokenStream {
    let (parent, name) = dotted_name.rsplit_once('.').unwrap_or(("", dotted_name));
    let modules = names::to_module_path(parent);
    let name = names::to_type_name(name);
    quote!(#(#modules::)* #name)
}
