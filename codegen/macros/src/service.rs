//! Generates an interface's trait, server and proxy.

use proc_macro2::{Ident, Span, TokenStream};
use quote::{format_ident, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{ReturnType, TraitItem, TraitItemFn, Type, parse_quote};

use crate::interface::{ExecutionMode, Interface, Method};

pub(crate) fn generate(interface: &Interface) -> TokenStream {
    let name = &interface.item.ident;
    let generator = Generator {
        interface,
        server: format_ident!("{name}Server"),
        proxy: format_ident!("{name}Proxy"),
    };
    [
        generator.generate_trait(),
        generator.generate_signatures(),
        generator.generate_server(),
        generator.generate_proxy(),
    ]
    .into_iter()
    .collect()
}

struct Generator<'a> {
    interface: &'a Interface,
    server: Ident,
    proxy: Ident,
}

impl Generator<'_> {
    fn generate_trait(&self) -> TokenStream {
        let mut item = self.interface.item.clone();
        item.colon_token.get_or_insert_default();
        item.supertraits.push(parse_quote!(::core::marker::Send));
        item.supertraits.push(parse_quote!(::core::marker::Sync));
        item.supertraits.push(parse_quote!('static));
        for (member, method) in item.items.iter_mut().zip(&self.interface.methods) {
            if let (TraitItem::Fn(function), ExecutionMode::Spawned) = (member, method.mode) {
                require_send_future(function);
            }
        }
        // The future of any other async method runs on one thread, so it needs no `Send` bound.
        quote!(#[allow(async_fn_in_trait)] #item)
    }

    /// Generates the table of Java signatures and the assertions that they are distinct. The
    /// assertions run at compile time, because a macro cannot resolve Rust types to Java classes.
    fn generate_signatures(&self) -> TokenStream {
        let proxy = &self.proxy;
        let methods = &self.interface.methods;
        let signatures = methods.iter().map(|Method { java_name, parameters, result, .. }| {
            let parameters = parameters.iter().map(|(_, ty)| generate_class(ty));
            let result = generate_class(result);
            quote!(::ringcall::writable::generated::Signature {
                name: #java_name,
                result: #result,
                parameters: &[#(#parameters),*],
            })
        });
        let table = self.generate_table_path();
        let checks = methods.iter().enumerate().map(|(index, Method { ident, .. })| {
            let text =
                format!("`{ident}` has the same Java name and parameters as an earlier method");
            quote_spanned! {ident.span()=>
                const _: () = ::core::assert!(
                    !::ringcall::writable::generated::is_duplicate(#table, #index), #text
                );
            }
        });
        quote! {
            impl ::ringcall::writable::generated::Interface for #proxy {
                const METHODS: &'static [::ringcall::writable::generated::Signature] =
                    &[#(#signatures),*];
            }
            #(#checks)*
        }
    }

    fn generate_table_path(&self) -> TokenStream {
        let proxy = &self.proxy;
        quote!(<#proxy as ::ringcall::writable::generated::Interface>::METHODS)
    }

    fn generate_server(&self) -> TokenStream {
        let Interface { item, name, version, java_interface, methods } = self.interface;
        let visibility = &item.vis;
        let service = &item.ident;
        let server = &self.server;
        let doc = format!(" Serves a [`{service}`]: pass it to the server builder's `protocol`.");
        let registrations = (0..methods.len()).map(|index| self.generate_registration(index));
        let java_interface = java_interface.iter();
        // A `where` clause on a method, such as `Self: Sized`, may not hold for a trait object.
        let has_where_clause = item.items.iter().any(|member| match member {
            TraitItem::Fn(function) => function.sig.generics.where_clause.is_some(),
            _ => false,
        });
        let maybe_sized = (!has_where_clause).then(|| quote!(+ ?::core::marker::Sized));
        let table = self.generate_table_path();
        quote! {
            #[doc = #doc]
            #visibility struct #server<S__: ?::core::marker::Sized>(::std::sync::Arc<S__>);

            // A program may use only the server or only the proxy.
            #[allow(dead_code)]
            impl<S__: #service> #server<S__> {
                /// Serves `service`.
                pub fn new(service: S__) -> Self {
                    Self(::std::sync::Arc::new(service))
                }
            }

            #[allow(dead_code)]
            impl<S__: #service #maybe_sized> #server<S__> {
                /// Serves a shared `service`, which may be a trait object.
                pub fn shared(service: ::std::sync::Arc<S__>) -> Self {
                    Self(service)
                }
            }

            impl<S__: #service #maybe_sized> ::core::convert::From<#server<S__>>
                for ::ringcall::Protocol
            {
                fn from(server: #server<S__>) -> Self {
                    Self::new(::ringcall::Engine::Writable, #name, #version)
                        #(.java_interface(#java_interface))*
                        #(.method(#registrations))*
                        .method_hashes(::ringcall::writable::generated::method_hashes(#table))
                }
            }
        }
    }

    fn generate_registration(&self, index: usize) -> TokenStream {
        let methods = &self.interface.methods;
        let Method { ident, java_name, parameters, takes_call, mode, flags, .. } = &methods[index];
        let service_trait = &self.interface.item.ident;
        let proxy = &self.proxy;

        let is_last = methods[index + 1..].iter().all(|later| later.java_name != *java_name);
        let types = nest_pairs(parameters.iter().map(|(_, ty)| quote!(#ty)));
        let request =
            quote!(request: ::ringcall::writable::generated::Arguments<#types, #proxy, #is_last>);
        let names =
            Vec::from_iter((0..parameters.len()).map(|index| format_ident!("argument{index}")));
        let pattern = nest_pairs(names.iter().map(|name| quote!(#name)));
        let function = quote!(<S__ as #service_trait>::#ident);
        let returned = quote!(::ringcall::writable::generated::Returned);

        let call = takes_call.then(|| quote!(_call,));
        let awaited = matches!(mode, ExecutionMode::Asynchronous | ExecutionMode::Spawned)
            .then(|| quote!(.await));
        let body = quote!({
            let #pattern = request.0;
            #function(&*service, #call #(#names),*) #awaited
                .map(#returned)
                .map_err(::core::convert::Into::<::ringcall::RemoteException>::into)
        });
        let closure = quote!(move |_call: &::ringcall::Call, #request| #body);
        let entry = match mode {
            ExecutionMode::Queued => quote!(queued(#java_name, #closure)),
            ExecutionMode::Inline => quote!(inline(#java_name, #closure)),
            ExecutionMode::Asynchronous => quote!(asynchronous(#java_name, async #closure)),
            ExecutionMode::Spawned => quote! {
                spawned_on(#java_name, service, |service, #request, reply| async move {
                    let service = &***service;
                    let _call = reply.call();
                    let result = #body;
                    (result, reply)
                })
            },
            ExecutionMode::Deferred => quote! {
                deferred(#java_name, move |#request, reply: ::ringcall::Reply<_>| {
                    let #pattern = request.0;
                    #function(&*service, #(#names,)* reply.map(#returned))
                })
            },
        };
        let needs_uring = flags.needs_uring.then(|| quote!(.needs_uring()));
        let at_most_once = flags.at_most_once.then(|| quote!(.at_most_once()));
        let read_only = flags.read_only.then(|| quote!(.read_only()));
        quote!({
            let service = ::std::sync::Arc::clone(&server.0);
            ::ringcall::Method::#entry #needs_uring #at_most_once #read_only
        })
    }

    fn generate_proxy(&self) -> TokenStream {
        let Interface { item, name, version, methods, .. } = self.interface;
        let visibility = &item.vis;
        let proxy = &self.proxy;
        let doc = format!(" Calls a remote [`{}`]. Clones share the connection.", item.ident);
        let remote_methods =
            methods.iter().map(|Method { java_name, idempotent, flags, .. }| {
                let idempotent = idempotent.then(|| quote!(.idempotent()));
                let at_most_once = flags.at_most_once.then(|| quote!(.at_most_once()));
                quote!(::ringcall::client::RemoteMethod::new(#java_name) #idempotent #at_most_once)
            });
        let functions = methods.iter().enumerate().map(generate_proxy_method);
        let table = self.generate_table_path();
        quote! {
            #[doc = #doc]
            #[derive(Clone, Debug)]
            #visibility struct #proxy {
                stub: ::ringcall::client::Stub,
                fingerprint: i32,
            }

            #[allow(dead_code, clippy::too_many_arguments)]
            impl #proxy {
                /// Creates a proxy that calls through `client`.
                pub fn new(client: &::ringcall::client::Client) -> Self {
                    static PROTOCOL: ::ringcall::client::RemoteProtocol =
                        ::ringcall::client::RemoteProtocol::new(
                            ::ringcall::Engine::Writable, #name, #version, &[#(#remote_methods),*],
                        );
                    static FINGERPRINT: ::std::sync::LazyLock<i32> = ::std::sync::LazyLock::new(|| {
                        let hashes = ::ringcall::writable::generated::method_hashes(#table);
                        ::ringcall::writable::generated::fingerprint(hashes)
                    });
                    Self {
                        stub: ::ringcall::client::Stub::new(client, &PROTOCOL),
                        fingerprint: *FINGERPRINT,
                    }
                }

                #(#functions)*
            }
        }
    }
}

/// Rewrites an `async fn` as a function that returns `impl Future + Send`. An implementation can
/// still be an `async fn`.
fn require_send_future(function: &mut TraitItemFn) {
    function.sig.asyncness = None;
    if let ReturnType::Type(_, output) = &mut function.sig.output {
        **output =
            parse_quote!(impl ::core::future::Future<Output = #output> + ::core::marker::Send);
    }
    if let Some(body) = &mut function.default {
        function.attrs.push(parse_quote!(#[allow(clippy::manual_async_fn)]));
        *body = parse_quote!({ async move #body });
    }
}

fn generate_proxy_method((index, method): (usize, &Method)) -> TokenStream {
    let Method { ident, docs, parameters, result, .. } = method;
    let arguments = nest_pairs(parameters.iter().map(|(name, _)| quote!(#name)));
    let parameters = parameters.iter().map(|(name, ty)| quote!(#name: #ty));
    let request = Ident::new("request", Span::mixed_site());
    quote! {
        #(#docs)*
        pub fn #ident(&self, #(#parameters),*) -> ::ringcall::client::ResponseFuture<#result> {
            let #request = ::ringcall::writable::generated::Invocation {
                fingerprint: self.fingerprint,
                arguments: #arguments,
            };
            self.stub.call_with(#index, &#request, ::ringcall::writable::Writable::read_object)
        }
    }
}

/// Generates the `CLASS` of `ty`, with the span of `ty` so that errors point to the user's code.
pub(crate) fn generate_class(ty: &Type) -> TokenStream {
    quote_spanned!(ty.span()=> <#ty as ::ringcall::writable::Writable>::CLASS)
}

/// Generates `(a, (b, ()))` from `items`, for use as a type, a pattern or a value.
fn nest_pairs(items: impl DoubleEndedIterator<Item = TokenStream>) -> TokenStream {
    items.rfold(quote!(()), |rest, item| quote!((#item, #rest)))
}
