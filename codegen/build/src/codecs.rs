//! Generates the single-pass codec of a message, over `ringcall::protobuf::codec`.

use proc_macro2::{Literal, TokenStream};
use prost_reflect::{FieldDescriptor, Kind, MessageDescriptor, Syntax};
use quote::quote;

use crate::names;
use crate::reachability::any_reachable_field;
use crate::types::MessagePaths;

const DELIMITED: u64 = 2;

/// Returns whether `message` gets a codec. Maps, oneofs, groups and extern messages are left to
/// prost, and so is every message that contains one at any depth.
pub(crate) fn has_codec(message: &MessageDescriptor, paths: &MessagePaths) -> bool {
    !any_reachable_field(message, &|_| true, &|field| {
        field.is_map()
            || field.is_group()
            || field.containing_oneof().is_some_and(|oneof| !oneof.is_synthetic())
            || field.kind().as_message().is_some_and(|inner| paths.is_extern(inner))
            || list_required_numbers(field.parent_message()).len() > u64::BITS as usize
    })
}

/// Implements `codec::Fields` for `message`, whose Rust type is `path`.
pub(crate) fn generate_codec(message: &MessageDescriptor, path: &TokenStream) -> TokenStream {
    let mut fields: Vec<_> = message.fields().collect();
    fields.sort_by_key(FieldDescriptor::number);
    let required_numbers = list_required_numbers(message);
    let all_required = u64::MAX.unbounded_shr(u64::BITS - required_numbers.len() as u32);
    let writes = fields.iter().map(generate_write);
    let arms = fields.iter().map(|field| {
        let index = required_numbers.iter().position(|&number| number == field.number());
        generate_read_arms(field, index)
    });
    let numbers = fields.iter().map(|field| Literal::u32_unsuffixed(field.number()));
    // `#[inline]` makes the compiler generate code only for the messages that a program uses.
    quote! {
        impl codec::Fields for #path {
            #[inline]
            fn write_fields(&self, output: &mut codec::Output) {
                #(#writes)*
            }

            #[inline]
            fn read_fields(
                &mut self,
                mut bytes: &[u8],
                decoder: &mut codec::Decoder<'_>,
            ) -> Option<()> {
                let mut present = 0_u64;
                while !bytes.is_empty() {
                    match codec::read_key(&mut bytes)? {
                        #(#arms)*
                        key if [#(#numbers),*].contains(&(key >> 3)) => return None,
                        key => bytes = codec::skip_unknown_field(key, bytes)?,
                    }
                }
                (present == #all_required).then_some(())
            }
        }
    }
}

fn list_required_numbers(message: &MessageDescriptor) -> Vec<u32> {
    message.fields().filter(FieldDescriptor::is_required).map(|field| field.number()).collect()
}

fn generate_write(field: &FieldDescriptor) -> TokenStream {
    let name = names::to_field_name(field);
    let (encoding, wire_type) = get_encoding(field);
    let key = make_key(field, wire_type);
    if field.is_list() && wire_type != DELIMITED && is_packed(field) {
        let key = make_key(field, DELIMITED);
        quote!(#encoding::write_packed(#key, &self.#name, output);)
    } else if field.is_list() {
        quote!(for value in &self.#name { #encoding::write(#key, value, output); })
    } else if field.is_required() {
        quote!(#encoding::write(#key, &self.#name, output);)
    } else if field.supports_presence() {
        quote!(if let Some(value) = &self.#name { #encoding::write(#key, value, output); })
    } else {
        quote!(#encoding::write_unless_default(#key, &self.#name, output);)
    }
}

/// `required_index` is the field's bit in `present`, if it is required.
fn generate_read_arms(field: &FieldDescriptor, required_index: Option<usize>) -> TokenStream {
    let name = names::to_field_name(field);
    let (encoding, wire_type) = get_encoding(field);
    let key = make_key(field, wire_type);
    if field.is_list() {
        // A list of numbers is accepted in both forms, whichever the field declares.
        let packed_key = (wire_type != DELIMITED).then(|| make_key(field, DELIMITED)).into_iter();
        return quote! {
            #key => bytes = #encoding::read_elements(#key, &mut self.#name, bytes, decoder)?,
            #(#packed_key => bytes = #encoding::read_packed(&mut self.#name, bytes, decoder)?,)*
        };
    }
    let Some(index) = required_index else {
        let value = if field.supports_presence() {
            quote!(self.#name.get_or_insert_default())
        } else {
            quote!(&mut self.#name)
        };
        return quote!(#key => #encoding::read(#value, &mut bytes, decoder)?,);
    };
    let enum_check = field.kind().as_enum().map(|known| {
        let numbers = known.values().map(|value| value.number());
        quote!(matches!(self.#name, #(#numbers)|*).then_some(())?;)
    });
    quote! {
        #key => {
            #encoding::read(&mut self.#name, &mut bytes, decoder)?;
            #enum_check
            present |= 1 << #index;
        }
    }
}

/// Returns the field's `codec::FieldType`, and the wire type of one value.
fn get_encoding(field: &FieldDescriptor) -> (TokenStream, u64) {
    match field.kind() {
        Kind::Int32 | Kind::Int64 | Kind::Uint32 | Kind::Uint64 | Kind::Bool | Kind::Enum(_) => {
            (quote!(codec::Varint), 0)
        }
        Kind::Sint32 | Kind::Sint64 => (quote!(codec::ZigZag), 0),
        Kind::Double | Kind::Fixed64 | Kind::Sfixed64 => (quote!(codec::Fixed), 1),
        Kind::Float | Kind::Fixed32 | Kind::Sfixed32 => (quote!(codec::Fixed), 5),
        Kind::String | Kind::Bytes => (quote!(codec::Delimited), DELIMITED),
        Kind::Message(_) => (quote!(codec::Nested), DELIMITED),
    }
}

/// This is prost-build's rule. `FieldDescriptor::is_packed` differs from it for a field of proto3
/// that has other options.
fn is_packed(field: &FieldDescriptor) -> bool {
    let options = field.field_descriptor_proto().options.as_ref();
    let is_proto3 = field.parent_file().syntax() == Syntax::Proto3;
    options.and_then(|options| options.packed).unwrap_or(is_proto3)
}

fn make_key(field: &FieldDescriptor, wire_type: u64) -> Literal {
    Literal::u64_unsuffixed(u64::from(field.number()) << 3 | wire_type)
}
