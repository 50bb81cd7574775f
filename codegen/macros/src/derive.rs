//! `#[derive(Writable)]`.

use heck::ToShoutySnakeCase;
use proc_macro2::{Ident, TokenStream};
use quote::{quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{Data, DataEnum, DeriveInput, Error, Fields, Result, parse_quote};

use crate::interface::reject_if;
use crate::options::{Options, require_option};
use crate::service::generate_class;

/// The method bodies of a `Writable` implementation. They refer to `self`, `output` and `input`.
#[derive(Default)]
struct Codec {
    write: TokenStream,
    read: TokenStream,
    /// The code that writes and reads the bytes after an object's declared class. `None` selects
    /// the trait's default, which repeats the class name.
    object: Option<(TokenStream, TokenStream)>,
    /// Compile-time assertions.
    checks: TokenStream,
}

impl Codec {
    /// Creates the codec of a type whose field encoding directly follows the declared class.
    fn after_declared_class(write: TokenStream, read: TokenStream) -> Self {
        Self { object: Some((write.clone(), read.clone())), write, read, ..Self::default() }
    }
}

pub(crate) fn generate(item: TokenStream) -> Result<TokenStream> {
    let DeriveInput { attrs, ident, mut generics, data, .. } = syn::parse2(item)?;
    let options = Options::from_attributes(&attrs, &["class", "protobuf"])?;
    let class =
        require_option(options.get_name("class")?, "#[writable(class = \"org.example.Name\")]")?;
    let Codec { write, read, object, checks } = match &data {
        _ if options.get_flag("protobuf")? => generate_protobuf_codec(&ident, &data)?,
        Data::Struct(data) => generate_struct_codec(&data.fields)?,
        Data::Enum(data) if data.variants.iter().all(|variant| variant.fields.is_empty()) => {
            generate_enum_codec(&ident, data)?
        }
        Data::Enum(data) => generate_interface_codec(data)?,
        Data::Union(_) => return Err(Error::new_spanned(ident, "a union cannot be a Writable")),
    };

    let write_signature = quote!((&self, output: &mut ::ringcall::codec::Output)
        -> ::core::result::Result<(), ::ringcall::codec::EncodeError>);
    let read_signature = quote!((input: &mut ::ringcall::codec::Input<'_>)
        -> ::core::result::Result<Self, ::ringcall::codec::DecodeError>);
    let self_class = generate_self_class();
    let object = object.map(|(write, read)| {
        quote! {
            fn write_object #write_signature { #self_class.write(output); #write }
            fn read_object #read_signature { #self_class.read(input)?; #read }
        }
    });
    for parameter in generics.type_params_mut() {
        parameter.bounds.push(parse_quote!(::ringcall::writable::Writable));
    }
    let (parameters, arguments, bounds) = generics.split_for_impl();
    Ok(quote! {
        #[automatically_derived]
        impl #parameters ::ringcall::writable::Writable for #ident #arguments #bounds {
            const CLASS: ::ringcall::writable::Class = {
                #checks
                ::ringcall::writable::Class::named(#class)
            };
            fn write #write_signature { #write }
            fn read #read_signature { #read }
            #object
        }
    })
}

fn generate_self_class() -> TokenStream {
    quote!(<Self as ::ringcall::writable::Writable>::CLASS)
}

fn generate_struct_codec(fields: &Fields) -> Result<Codec> {
    for field in fields {
        Options::from_attributes(&field.attrs, &[])?;
    }
    let members = Vec::from_iter(fields.members());
    let types = fields.iter().map(|field| {
        let ty = &field.ty;
        quote_spanned!(ty.span()=> <#ty as ::ringcall::writable::Writable>)
    });
    let types = Vec::from_iter(types);
    Ok(Codec {
        write: quote! {
            #(#types::write(&self.#members, output)?;)*
            ::core::result::Result::Ok(())
        },
        read: quote!(::core::result::Result::Ok(Self { #(#members: #types::read(input)?),* })),
        ..Codec::default()
    })
}

fn generate_protobuf_codec(ident: &Ident, data: &Data) -> Result<Codec> {
    let (member, ty) = match data {
        Data::Struct(data) if data.fields.len() == 1 => {
            data.fields.members().zip(&data.fields).next()
        }
        _ => None,
    }
    .map(|(member, field)| (member, &field.ty))
    .ok_or_else(|| {
        Error::new_spanned(ident, "`protobuf` requires a struct whose only field is a message")
    })?;
    Ok(Codec::after_declared_class(
        quote!(<#ty as ::ringcall::codec::Encode>::encode(&self.#member, output)),
        quote!(<#ty as ::ringcall::codec::Decode>::decode(input).map(|message| Self { #member: message })),
    ))
}

fn generate_enum_codec(ident: &Ident, data: &DataEnum) -> Result<Codec> {
    reject_if(data.variants.is_empty(), ident, "an enum needs at least one variant")?;
    let mut names = Vec::new();
    for variant in &data.variants {
        let name = Options::from_attributes(&variant.attrs, &["name"])?.get_name("name")?;
        let name = name.unwrap_or_else(|| variant.ident.unraw().to_string().to_shouty_snake_case());
        reject_if(
            names.contains(&name),
            &variant.ident,
            &format!("two variants are `{name}` in Java"),
        )?;
        names.push(name);
    }
    let variants = Vec::from_iter(data.variants.iter().map(|variant| &variant.ident));
    let self_class = generate_self_class();
    let by_name = |write: TokenStream, read: TokenStream| {
        let name = quote!(match self { #(Self::#variants {} => #names),* });
        let write = quote!(::ringcall::writable::generated::#write(#name, output));
        let read = quote! {
            match &*::ringcall::writable::generated::#read(input)? {
                #(#names => ::core::result::Result::Ok(Self::#variants {}),)*
                other => ::core::result::Result::Err(
                    ::ringcall::writable::generated::unknown_constant_error(other, #self_class),
                ),
            }
        };
        (write, read)
    };
    let (write, read) = by_name(quote!(write_text), quote!(read_text));
    let object = Some(by_name(quote!(write_string), quote!(read_string)));
    Ok(Codec { write, read, object, ..Codec::default() })
}

fn generate_interface_codec(data: &DataEnum) -> Result<Codec> {
    let mut variants = Vec::new();
    let mut classes = Vec::new();
    for variant in &data.variants {
        Options::from_attributes(&variant.attrs, &[])?;
        let fields = match &variant.fields {
            Fields::Unnamed(fields) if fields.unnamed.len() == 1 => fields,
            _ => {
                let text = "either no variant has fields, as in a Java enum, or each holds one \
                        Writable, as in `Circle(Circle)` for a Java interface";
                return Err(Error::new_spanned(&variant.ident, text));
            }
        };
        variants.push(&variant.ident);
        classes.push(generate_class(&fields.unnamed[0].ty));
    }
    let self_class = generate_self_class();
    let write = quote! {
        match self {
            #(Self::#variants(instance) => {
                #classes.write(output);
                ::ringcall::writable::Writable::write(instance, output)
            })*
        }
    };
    let read = quote! {
        match ::ringcall::writable::generated::read_name(input)? {
            #(name if #classes.is(name) => {
                ::ringcall::writable::Writable::read(input).map(Self::#variants)
            })*
            name => ::core::result::Result::Err(
                ::ringcall::writable::generated::unexpected_instance_error(name, #self_class),
            ),
        }
    };
    let checks = quote!(::ringcall::writable::generated::check_implementations(&[#(#classes),*]););
    Ok(Codec { checks, ..Codec::after_declared_class(write, read) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn invalid_derive_input_returns_descriptive_error() {
        for (options, item, expected) in [
            ("", "struct A;", "missing #[writable(class = "),
            ("class = A", "struct A;", "expected class = \"a Java name\""),
            (r#"name = "A""#, "struct A;", "expected one of: class, protobuf"),
            (r#"class = "A""#, "struct A(#[writable(skip)] i32);", "no option applies here"),
            (r#"class = "A""#, "union A { a: i32 }", "a union cannot be"),
            (r#"class = "A""#, "enum A {}", "at least one variant"),
            (r#"class = "A""#, "enum A { B, C(Text) }", "either no variant has fields"),
            (r#"class = "A""#, "enum A { B(Text, Text) }", "each holds one Writable"),
            (
                r#"class = "A""#,
                r#"enum A { DarkRed, #[writable(name = "DARK_RED")] B }"#,
                "two variants",
            ),
            (r#"class = "A", protobuf"#, "struct A(B, C);", "only field is a message"),
        ] {
            let item = format!("#[writable({options})] {item}");
            let text = generate(item.parse().unwrap()).expect_err(&item).to_string();
            assert!(text.contains(expected), "{item}: {text}");
        }
    }
}
