//! Implements `ringcall::protobuf::Message`, with the schemas that validate encoded messages.

use std::collections::BTreeMap;

use proc_macro2::{Ident, TokenStream};
use prost_reflect::{Cardinality, FieldDescriptor, Kind, MessageDescriptor};
use quote::{format_ident, quote};

use crate::codecs::{generate_codec, has_codec};
use crate::reachability::any_reachable_field;
use crate::types::MessagePaths;

/// Generates the items of a module one level below the root of the generated code.
pub(crate) fn generate(messages: &[MessageDescriptor], paths: &MessagePaths) -> TokenStream {
    let checked = messages.iter().filter(|message| needs_schema(message)).enumerate();
    let identifiers = checked
        .map(|(index, message)| (message.full_name(), format_ident!("SCHEMA_{index}")))
        .collect();
    let schemas = SchemaGenerator { identifiers, paths };
    let definitions = messages.iter().filter_map(|message| schemas.generate_schema(message));
    let types =
        messages.iter().filter(|message| !message.is_map_entry() && !paths.is_extern(message));
    let impls = types.map(|message| {
        let path = paths.resolve(message, 1);
        let schema = schemas.identifiers.get(message.full_name()).into_iter();
        let codec = has_codec(message, paths).then(|| generate_codec(message, &path));
        let codec_constant = codec.is_some().then(|| {
            quote!(
                const CODEC: Option<codec::Codec<Self>> = Some(codec::Codec::GENERATED);
            )
        });
        quote! {
            #codec
            impl ::ringcall::protobuf::Message for #path {
                #(const SCHEMA: Option<&'static MessageSchema> = Some(&#schema);)*
                #codec_constant
            }
        }
    });
    quote! {
        use ::ringcall::protobuf::codec::{self, FieldType as _};
        use ::ringcall::protobuf::{FieldKind, FieldRule, FieldSchema, MessageSchema};
        #(#impls)*
        #(#definitions)*
    }
}

struct SchemaGenerator<'a> {
    /// The identifier of each message's static schema, by the message's full name.
    identifiers: BTreeMap<&'a str, Ident>,
    paths: &'a MessagePaths,
}

impl SchemaGenerator<'_> {
    fn generate_schema(&self, message: &MessageDescriptor) -> Option<TokenStream> {
        let (name, schema) = self.identifiers.get_key_value(message.full_name())?;
        // Every member of a oneof is listed if one is, because each clears the others.
        let listed = message.fields().filter(|field| match field.containing_oneof() {
            Some(oneof) => oneof.fields().any(|member| self.is_validated(&member)),
            None => self.is_validated(field),
        });
        let mut fields: Vec<_> = listed.collect();
        fields.sort_by_key(FieldDescriptor::number);
        let bit = |field: &FieldDescriptor| 1_u64.checked_shl(field.number());
        let required = fields.iter().filter(|field| is_required(field));
        let required_mask = required.fold(0, |bits, field| bits | bit(field).unwrap_or(u64::MAX));
        let scanned_mask: u64 =
            fields.iter().filter(|field| self.is_scanned(field)).filter_map(bit).sum();
        let field_schemas = fields.iter().map(|field| self.generate_field_schema(field));
        Some(quote! {
            static #schema: MessageSchema = MessageSchema {
                name: #name, required_mask: #required_mask, scanned_mask: #scanned_mask, fields: &[#(#field_schemas),*]
            };
        })
    }

    fn is_validated(&self, field: &FieldDescriptor) -> bool {
        is_required(field) || self.is_scanned(field)
    }

    /// Returns whether the pre-scan must inspect the value of `field`, beyond noting its presence.
    fn is_scanned(&self, field: &FieldDescriptor) -> bool {
        let is_required_enum = is_required(field) && field.kind().as_enum().is_some();
        is_required_enum || allocates(field) || self.get_nested_schema(field).is_some()
    }

    fn get_nested_schema(&self, field: &FieldDescriptor) -> Option<&Ident> {
        self.identifiers.get(field.kind().as_message()?.full_name())
    }

    fn generate_field_schema(&self, field: &FieldDescriptor) -> TokenStream {
        let (number, name) = (field.number(), field.name());
        let rule = match field.field_descriptor_proto().oneof_index {
            Some(index) => {
                let index = index.unsigned_abs();
                quote!(OneOf(#index))
            }
            None if is_required(field) => quote!(Required),
            None if is_repeated(field) => quote!(Repeated),
            None => quote!(Optional),
        };
        let kind = match (self.get_nested_schema(field), field.kind()) {
            (Some(schema), _) => quote!(Message(&#schema)),
            (_, Kind::Enum(known)) if is_required(field) => {
                let numbers = known.values().map(|value| value.number());
                quote!(Enum(&[#(#numbers),*]))
            }
            (_, Kind::String | Kind::Bytes | Kind::Message(_)) => quote!(Opaque),
            _ if is_repeated(field) => quote!(Varints),
            _ => quote!(Opaque),
        };
        let heap_bytes =
            if allocates(field) { generate_size(&field.kind(), self.paths) } else { quote!(0) };
        quote! {
            FieldSchema {
                number: #number, name: #name, rule: FieldRule::#rule, kind: FieldKind::#kind,
                heap_bytes: #heap_bytes
            }
        }
    }
}

fn needs_schema(message: &MessageDescriptor) -> bool {
    any_reachable_field(message, &|_| true, &|field| is_required(field) || allocates(field))
}

fn is_repeated(field: &FieldDescriptor) -> bool {
    field.cardinality() == Cardinality::Repeated
}

fn is_required(field: &FieldDescriptor) -> bool {
    // A map entry without a value decodes to an empty message, which may lack required fields.
    let cannot_be_empty =
        |value: &MessageDescriptor| value.fields().any(|field| field.is_required());
    field.is_required()
        || field.parent_message().is_map_entry()
            && field.kind().as_message().is_some_and(cannot_be_empty)
}

/// Returns whether a value of `field` can use much more heap memory than its encoded size.
fn allocates(field: &FieldDescriptor) -> bool {
    match field.kind() {
        Kind::Double | Kind::Fixed64 | Kind::Sfixed64 => false,
        Kind::Float | Kind::Fixed32 | Kind::Sfixed32 | Kind::Bool => false,
        // prost boxes a singular field through which a message contains itself.
        Kind::Message(inner) if !is_repeated(field) => {
            any_reachable_field(&inner, &|other| !is_repeated(other), &|other| other == field)
        }
        _ => is_repeated(field),
    }
}

fn generate_size(kind: &Kind, paths: &MessagePaths) -> TokenStream {
    let rust_type = match kind {
        Kind::Message(entry) if entry.is_map_entry() => {
            let parts = entry.fields().map(|field| generate_size(&field.kind(), paths));
            // The load factor of a hash table can be as low as about 50%.
            return quote!(2 * (#(#parts)+*));
        }
        Kind::Message(message) => paths.resolve(message, 1),
        Kind::String => quote!(String),
        Kind::Bytes => quote!(::ringcall::Bytes),
        Kind::Int32 | Kind::Uint32 | Kind::Sint32 | Kind::Enum(_) => quote!(u32),
        _ => quote!(u64),
    };
    quote!(size_of::<#rust_type>())
}
