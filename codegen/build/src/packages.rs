//! Combines the messages, their schemas and the services in one module tree.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use proc_macro2::{Ident, TokenStream};
use prost_build::{Config, Module};
use prost_reflect::{FileDescriptor, Kind};
use quote::quote;

use crate::error::Error;
use crate::load::Sources;
use crate::plan::Service;
use crate::types::TypeSettings;
use crate::{comments, names, schemas, service};

/// Returns the code that `include_protos!` includes, by package name.
pub(crate) fn generate(
    sources: &Sources,
    services: &[Service],
    type_settings: &TypeSettings,
) -> Result<BTreeMap<String, String>, Error> {
    let pool = &sources.pool;
    let files = select_files(sources);
    for enumeration in pool.all_enums().filter(|item| files.contains(&item.parent_file())) {
        names::check_enum_variants(&enumeration)?;
    }
    let mut tree = ModuleTree::default();
    let mut config = Config::new();
    let paths = type_settings.apply(pool, &mut config)?;
    let mut messages = generate_messages(&files, config)?;
    for package in files.iter().map(FileDescriptor::package_name) {
        let code = messages.remove(&Module::from_protobuf_package_name(package));
        let code: TokenStream =
            code.unwrap_or_default().parse().map_err(Error::unsupported_input)?;
        tree.get_or_insert_module(package).items.extend(code);
    }
    let comments = comments::Comments::new(pool);
    for service in services {
        tree.get_or_insert_module(service.descriptor.package_name())
            .items
            .extend(service::generate(service, &paths, &comments));
    }
    let messages: Vec<_> =
        pool.all_messages().filter(|message| files.contains(&message.parent_file())).collect();
    for message in messages.iter().filter(|message| !paths.is_extern(message)) {
        names::check_field_names(message)?;
    }
    let tree = tree.into_tokens();
    let schemas = schemas::generate(&messages, &paths);
    let root = quote! {
        /// Code generated from `.proto` files, in a module for each package.
        #[allow(
            async_fn_in_trait, dead_code, deprecated, missing_debug_implementations, missing_docs,
            unreachable_pub, unused, unused_qualifications, clippy::all, clippy::pedantic,
            rustdoc::all
        )]
        pub mod packages {
            #tree
            mod ringcall_schemas { #schemas }
        }
    };
    let root = prettyplease::unparse(&syn::parse2(root).map_err(Error::unsupported_input)?);
    let packages: BTreeSet<_> = files.iter().map(FileDescriptor::package_name).collect();
    let code_by_package = packages.into_iter().map(|package| {
        let path = names::to_module_path(package);
        let export = quote!(#[allow(unused_imports)] pub use self::packages::#(#path::)* *;);
        (package.to_owned(), format!("{root}{export}\n"))
    });
    Ok(code_by_package.collect())
}

/// Returns every file except the `google.protobuf` files that are imported only for options.
///
/// The files of built-in types are included. prost-build emits no code for those types, but it
/// needs their descriptors to decide whether a containing message derives `Copy` and `Eq`.
fn select_files(Sources { pool, roots, .. }: &Sources) -> Vec<FileDescriptor> {
    let mut files: Vec<_> = pool
        .files()
        .filter(|file| file.package_name() != "google.protobuf" || roots.contains(file))
        .collect();
    let mut index = 0;
    while let Some(file) = files.get(index).cloned() {
        let mut field_kinds = Vec::new();
        for message in pool.all_messages().filter(|message| message.parent_file() == file) {
            field_kinds.extend(message.fields().map(|field| field.kind()));
        }
        for service in file.services() {
            let bodies = service.methods().flat_map(|method| [method.input(), method.output()]);
            field_kinds.extend(bodies.map(Kind::Message));
        }
        for kind in field_kinds {
            let defining_file = match kind {
                Kind::Message(message) => message.parent_file(),
                Kind::Enum(enumeration) => enumeration.parent_file(),
                _ => continue,
            };
            if !files.contains(&defining_file) {
                files.push(defining_file);
            }
        }
        index += 1;
    }
    files
}

fn generate_messages(
    files: &[FileDescriptor],
    mut config: Config,
) -> Result<HashMap<Module, String>, Error> {
    config
        .prost_path("::ringcall::protobuf::runtime")
        .bytes(["."])
        .compile_well_known_types()
        .format(false);
    let requests = files.iter().map(|file| {
        (Module::from_protobuf_package_name(file.package_name()), comments::sanitize_file(file))
    });
    config.generate(requests.collect()).map_err(Error::unsupported_input)
}

#[derive(Default)]
struct ModuleTree {
    items: TokenStream,
    children: BTreeMap<Ident, ModuleTree>,
}

impl ModuleTree {
    fn get_or_insert_module(&mut self, package: &str) -> &mut Self {
        let path = names::to_module_path(package).into_iter();
        path.fold(self, |tree, name| tree.children.entry(name).or_default())
    }

    fn into_tokens(self) -> TokenStream {
        let Self { mut items, children } = self;
        for (name, child) in children {
            let child = child.into_tokens();
            items.extend(quote!(pub mod #name { #child }));
        }
        items
    }
}
