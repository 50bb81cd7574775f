//! Generates a service's trait, server and proxy.

use proc_macro2::{Ident, TokenStream};
use quote::{format_ident, quote};

use crate::comments::Comments;
use crate::options::{MethodOption, SignatureKind};
use crate::plan::{Method, Service};
use crate::types::MessagePaths;
use crate::{java, names};

/// Generates the items of `service`, which belong in the module of its package.
pub(crate) fn generate(
    service: &Service,
    paths: &MessagePaths,
    comments: &Comments<'_>,
) -> TokenStream {
    let name = names::to_type_name(service.descriptor.name());
    let depth = names::to_module_path(service.descriptor.package_name()).len();
    let generator = ServiceGenerator { service, paths, comments, name, depth };
    [generator.generate_trait(), generator.generate_server(), generator.generate_proxy()]
        .into_iter()
        .collect()
}

struct ServiceGenerator<'a> {
    service: &'a Service,
    paths: &'a MessagePaths,
    comments: &'a Comments<'a>,
    name: Ident,
    /// The number of modules between the root of the generated code and the package's items.
    depth: usize,
}

impl ServiceGenerator<'_> {
    fn generate_trait(&self) -> TokenStream {
        let Service { descriptor, protocol, version, methods, .. } = self.service;
        let name = &self.name;
        let docs = self.comments.generate_docs(&descriptor.parent_file(), descriptor.path());
        let doc = format!(
            " Protocol `{protocol}`, version {version}. An unimplemented method fails with \"no such method\"."
        );
        let methods = methods.iter().map(|method| self.generate_trait_method(method));
        quote! {
            #docs
            #[doc = ""]
            #[doc = #doc]
            pub trait #name: ::core::marker::Send + ::core::marker::Sync + 'static {
                #(#methods)*
            }
        }
    }

    /// Generates a trait method whose default body fails with `RpcNoSuchMethodException`.
    fn generate_trait_method(&self, method: &Method) -> TokenStream {
        let (docs, name, request, response) = self.get_signature(method);
        let parameters = quote!(&self, call: &::ringcall::Call, request: #request);
        let result = quote!(::core::result::Result<#response, ::ringcall::RemoteException>);
        let error =
            quote!(::core::result::Result::Err(::ringcall::RemoteException::no_such_method(call)));
        let function = match method.get_execution_mode().get_definition().1 {
            SignatureKind::Sync => quote!(fn #name(#parameters) -> #result { #error }),
            SignatureKind::Async => quote!(async fn #name(#parameters) -> #result { #error }),
            SignatureKind::SendFuture => quote! {
                fn #name(#parameters)
                    -> impl ::core::future::Future<Output = #result> + ::core::marker::Send
                {
                    ::core::future::ready(#error)
                }
            },
            SignatureKind::Deferred => quote! {
                fn #name(&self, request: #request, reply: ::ringcall::Reply<#response>) {
                    let call = reply.call();
                    let result = #error;
                    reply.send(result);
                }
            },
        };
        quote!(#docs #function)
    }

    fn generate_server(&self) -> TokenStream {
        let Service { protocol, version, methods, .. } = self.service;
        let name = &self.name;
        let server = format_ident!("{name}Server");
        let doc = format!(" Serves a [`{name}`]: pass it to the server builder's `protocol`.");
        let registrations = methods.iter().map(|method| self.generate_registration(method));
        let java_interface = self.service.java_interface.iter();
        let controller = java::get_controller_class();
        let signatures = methods.iter().map(|Method { descriptor, .. }| {
            let name = java::get_method_name(descriptor);
            let [request, response] = [descriptor.input(), descriptor.output()]
                .map(|message| java::get_class_name(&message));
            quote!([#name, #request, #response])
        });
        quote! {
            #[doc = #doc]
            pub struct #server<S__: ?::core::marker::Sized>(::std::sync::Arc<S__>);

            impl<S__: #name> #server<S__> {
                /// Serves `service`.
                pub fn new(service: S__) -> Self {
                    Self(::std::sync::Arc::new(service))
                }
            }

            impl<S__: #name + ?::core::marker::Sized> #server<S__> {
                /// Serves a shared `service`, which may be a trait object.
                pub fn shared(service: ::std::sync::Arc<S__>) -> Self {
                    Self(service)
                }
            }

            impl<S__: #name + ?::core::marker::Sized> ::core::convert::From<#server<S__>>
                for ::ringcall::Protocol
            {
                fn from(server: #server<S__>) -> Self {
                    const JAVA_METHODS: &[[&str; 3]] = &[#(#signatures),*];
                    let hashes = JAVA_METHODS.iter().map(|&[name, request, response]| {
                        ::ringcall::writable::method_hash(name, response, &[#controller, request])
                    });
                    let mut protocol = Self::new(::ringcall::Engine::Protobuf, #protocol, #version);
                    #(#registrations)*
                    protocol.method_hashes(hashes) #(.java_interface(#java_interface))*
                }
            }
        }
    }

    /// Generates the statements that add `method` to the variable `protocol`.
    fn generate_registration(&self, method: &Method) -> TokenStream {
        let service_trait = &self.name;
        let wire_name = method.descriptor.name();
        let name = names::to_method_name(&method.descriptor);
        let function = quote!(<S__ as #service_trait>::#name);
        let (constructor, signature_kind) = method.get_execution_mode().get_definition();
        let constructor = format_ident!("{constructor}");
        let sync_closure =
            quote!(move |call: &::ringcall::Call, request| #function(&*service, call, request));
        let definition = match signature_kind {
            SignatureKind::Sync => quote!(#constructor(#wire_name, #sync_closure)),
            SignatureKind::Async => quote!(#constructor(#wire_name, async #sync_closure.await)),
            SignatureKind::SendFuture => quote! {
                spawned_on(#wire_name, service, |service, request, reply| async move {
                    (#function(&***service, reply.call(), request).await, reply)
                })
            },
            SignatureKind::Deferred => quote! {
                #constructor(#wire_name, move |request, reply| #function(&*service, request, reply))
            },
        };
        let flags = generate_flags(
            method,
            &[MethodOption::NeedsUring, MethodOption::AtMostOnce, MethodOption::ReadOnly],
        );
        quote! {
            let service = ::std::sync::Arc::clone(&server.0);
            protocol = protocol.method(::ringcall::Method::#definition #flags);
        }
    }

    fn generate_proxy(&self) -> TokenStream {
        let Service { protocol, version, methods, .. } = self.service;
        let proxy = format_ident!("{}Proxy", self.name);
        let doc = format!(" Calls `{protocol}`. Await a method's result, or `wait` for it.");
        let remote_methods = methods.iter().map(|method| {
            let name = method.descriptor.name();
            let flags =
                generate_flags(method, &[MethodOption::Idempotent, MethodOption::AtMostOnce]);
            quote!(::ringcall::client::RemoteMethod::new(#name) #flags)
        });
        let methods = methods.iter().enumerate().map(|(index, method)| {
            let (docs, name, request, response) = self.get_signature(method);
            quote! {
                #docs
                pub fn #name(&self, request: impl ::core::borrow::Borrow<#request>)
                    -> ::ringcall::client::ResponseFuture<#response>
                {
                    self.0.call::<#request, #response>(#index, ::core::borrow::Borrow::borrow(&request))
                }
            }
        });
        quote! {
            #[doc = #doc]
            #[derive(Clone)]
            pub struct #proxy(::ringcall::client::Stub);

            impl #proxy {
                /// Creates a proxy that calls through `client`.
                pub fn new(client: &::ringcall::Client) -> Self {
                    static PROTOCOL: ::ringcall::client::RemoteProtocol =
                        ::ringcall::client::RemoteProtocol::new(
                            ::ringcall::Engine::Protobuf, #protocol, #version, &[#(#remote_methods),*],
                        );
                    Self(::ringcall::client::Stub::new(client, &PROTOCOL))
                }

                #(#methods)*
            }
        }
    }

    /// Returns the doc attributes, name, request type and response type of `method`.
    fn get_signature(&self, method: &Method) -> (TokenStream, Ident, TokenStream, TokenStream) {
        let method = &method.descriptor;
        (
            self.comments.generate_docs(&method.parent_file(), method.path()),
            names::to_method_name(method),
            self.paths.resolve(&method.input(), self.depth),
            self.paths.resolve(&method.output(), self.depth),
        )
    }
}

/// Generates a builder call, such as `.read_only()`, for each of `options` that `method` has.
fn generate_flags(method: &Method, options: &[MethodOption]) -> TokenStream {
    let enabled = options.iter().filter(|&&option| method.has_option(option));
    let names = enabled.map(|option| format_ident!("{}", option.to_string()));
    quote!(#(.#names())*)
}
