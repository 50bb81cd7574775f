//! Parses a trait as a Java interface, and rejects constructs that have no Java equivalent.

use heck::ToLowerCamelCase;
use proc_macro2::{Ident, Span, TokenStream};
use quote::ToTokens;
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{
    Attribute, Error, FnArg, GenericArgument, ItemTrait, Pat, PatType, PathArguments, PathSegment,
    Result, ReturnType, Signature, TraitItem, TraitItemFn, Type, parse_quote_spanned,
};

use crate::options::{self, Options, require_option};

pub(crate) struct Interface {
    /// The user's trait without its `#[writable]` attributes.
    pub(crate) item: ItemTrait,
    pub(crate) name: String,
    pub(crate) version: u64,
    pub(crate) java_interface: Option<String>,
    pub(crate) methods: Vec<Method>,
}

pub(crate) struct Method {
    pub(crate) ident: Ident,
    pub(crate) java_name: String,
    pub(crate) docs: Vec<Attribute>,
    pub(crate) takes_call: bool,
    pub(crate) parameters: Vec<(Ident, Type)>,
    pub(crate) result: Type,
    pub(crate) mode: ExecutionMode,
    pub(crate) flags: MethodFlags,
    pub(crate) idempotent: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ExecutionMode {
    Queued,
    Deferred,
    Inline,
    Asynchronous,
    Spawned,
}

/// The flags that the server reads before it decodes the arguments. All overloads must agree on
/// them.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct MethodFlags {
    pub(crate) needs_uring: bool,
    pub(crate) at_most_once: bool,
    pub(crate) read_only: bool,
}

impl Interface {
    pub(crate) fn parse(options: TokenStream, item: TokenStream) -> Result<Self> {
        let options = Options::parse(options, &["name", "version", "interface"])?;
        let syn::Item::Trait(mut item) = syn::parse2(item)? else {
            return Err(Error::new(
                Span::call_site(),
                "#[ringcall::writable] applies only to a trait",
            ));
        };
        reject_if(
            !item.generics.params.is_empty(),
            &item.generics,
            "a protocol cannot be generic",
        )?;

        let mut methods: Vec<Method> = Vec::new();
        for member in &mut item.items {
            let TraitItem::Fn(function) = member else {
                return Err(Error::new_spanned(
                    member,
                    "a protocol trait can contain only methods",
                ));
            };
            let method = Method::parse(function)?;
            if let Some(first) = methods.iter().find(|first| first.java_name == method.java_name) {
                method.check_overload_of(first)?;
            }
            methods.push(method);
            function.attrs.retain(|attribute| !options::is_writable_attribute(attribute));
        }
        Ok(Self {
            item,
            name: require_option(
                options.get_name("name")?,
                "the protocol's name: name = \"org.example.Name\"",
            )?,
            version: require_option(
                options.get_number("version")?,
                "the protocol's version: version = 1",
            )?,
            java_interface: options.get_name("interface")?,
            methods,
        })
    }
}

impl Method {
    fn parse(function: &TraitItemFn) -> Result<Self> {
        let known = [
            "name",
            "inline",
            "deferred",
            "spawned",
            "needs_uring",
            "idempotent",
            "at_most_once",
            "read_only",
        ];
        let options = Options::from_attributes(&function.attrs, &known)?;
        let signature = &function.sig;
        let ident = signature.ident.clone();
        validate_signature(function)?;

        let is_spawned = options.get_flag("spawned")?;
        reject_if(
            is_spawned && signature.asyncness.is_none(),
            &ident,
            "`spawned` requires an `async fn`",
        )?;
        let mode = match (
            signature.asyncness.is_some(),
            options.get_flag("inline")?,
            options.get_flag("deferred")?,
        ) {
            (false, false, false) => ExecutionMode::Queued,
            (true, false, false) if is_spawned => ExecutionMode::Spawned,
            (true, false, false) => ExecutionMode::Asynchronous,
            (false, true, false) => ExecutionMode::Inline,
            (false, false, true) => ExecutionMode::Deferred,
            _ => {
                return Err(Error::new_spanned(
                    ident,
                    "choose one of `async`, `inline` and `deferred`",
                ));
            }
        };
        let flags = MethodFlags {
            needs_uring: options.get_flag("needs_uring")?,
            at_most_once: options.get_flag("at_most_once")?,
            read_only: options.get_flag("read_only")?,
        };
        let idempotent = options.get_flag("idempotent")? || flags.read_only;
        reject_if(
            flags.needs_uring && mode != ExecutionMode::Asynchronous,
            &ident,
            "`needs_uring` requires an `async fn` that is not `spawned`",
        )?;
        reject_if(
            idempotent && flags.at_most_once,
            &ident,
            "`at_most_once` requires a method that is neither `idempotent` nor `read_only`",
        )?;

        let mut inputs = Vec::from_iter(signature.inputs.iter().filter_map(|input| match input {
            FnArg::Typed(typed) => Some(typed),
            FnArg::Receiver(_) => None,
        }));
        let result = match mode {
            ExecutionMode::Deferred => parse_reply_type(signature, inputs.pop())?,
            _ => parse_return_type(signature)?,
        };
        let takes_call = inputs.first().is_some_and(|first| is_call(&first.ty));
        reject_if(
            takes_call && mode == ExecutionMode::Deferred,
            &ident,
            "a deferred method gets its call from `reply.call()`",
        )?;
        let parameters =
            inputs.into_iter().skip(takes_call.into()).enumerate().map(parse_parameter);

        Ok(Self {
            java_name: options.get_name("name")?.unwrap_or_else(|| to_java_name(&ident)),
            docs: function.attrs.iter().filter(|doc| doc.path().is_ident("doc")).cloned().collect(),
            parameters: parameters.collect::<Result<_>>()?,
            ident,
            takes_call,
            result,
            mode,
            flags,
            idempotent,
        })
    }

    fn check_overload_of(&self, first: &Self) -> Result<()> {
        // Deferred and queued methods both start on a Handler thread.
        let dispatch_mode =
            |mode| if mode == ExecutionMode::Deferred { ExecutionMode::Queued } else { mode };
        let format_mismatch = |requirement| {
            format!("`{}` overloads `{}`, so both need {requirement}", self.ident, first.ident)
        };
        reject_if(
            dispatch_mode(self.mode) != dispatch_mode(first.mode),
            &self.ident,
            &format_mismatch(
                "the same execution mode: `async`, `spawned`, `inline` or none of them",
            ),
        )?;
        reject_if(
            self.flags != first.flags,
            &self.ident,
            &format_mismatch("the same `needs_uring`, `at_most_once` and `read_only`"),
        )
    }
}

fn validate_signature(TraitItemFn { attrs, sig, .. }: &TraitItemFn) -> Result<()> {
    let takes_ref_self = sig
        .receiver()
        .is_some_and(|receiver| matches!(receiver.kind, syn::ReceiverKind::Reference(_, _, None)));
    let condition = attrs.iter().find(|attribute| attribute.path().is_ident("cfg"));
    reject_if(
        !takes_ref_self,
        &sig.ident,
        "a method must take `&self`, because threads call it concurrently",
    )?;
    reject_if(!sig.generics.params.is_empty(), &sig.generics, "a method cannot be generic")?;
    reject_if(
        matches!(sig.safety, syn::Safety::Unsafe(_)),
        &sig.safety,
        "a method cannot be unsafe",
    )?;
    reject_if(
        condition.is_some(),
        condition,
        "#[cfg] is supported on the trait, but not on one method",
    )?;
    reject_if(
        sig.ident == "new",
        &sig.ident,
        "`new` is the proxy's constructor; rename this and add #[writable(name = \"new\")]",
    )
}

fn parse_return_type(signature: &Signature) -> Result<Type> {
    let result = match &signature.output {
        ReturnType::Type(_, returned) => Some(get_success_type(returned)),
        ReturnType::Default => None,
    };
    let text = "a method returns `Result<T, RemoteException>`, unless it is #[writable(deferred)]";
    result.ok_or_else(|| Error::new_spanned(&signature.ident, text))
}

/// Returns the `T` of the return type `Result<T, E>`. A macro cannot expand a type alias, so for
/// any other spelling the compiler resolves `T` through a trait.
fn get_success_type(returned: &Type) -> Type {
    get_first_type_argument(returned, "Result").unwrap_or_else(|| {
        parse_quote_spanned! {returned.span()=>
            <#returned as ::ringcall::writable::generated::MethodResult>::Success
        }
    })
}

fn parse_reply_type(signature: &Signature, last: Option<&PatType>) -> Result<Type> {
    let text = "a deferred method takes a last parameter `Reply<T>` and returns nothing";
    last.and_then(|last| get_first_type_argument(&last.ty, "Reply"))
        .filter(|_| matches!(signature.output, ReturnType::Default))
        .ok_or_else(|| Error::new_spanned(&signature.ident, text))
}

fn parse_parameter((index, input): (usize, &PatType)) -> Result<(Ident, Type)> {
    let ty = strip_group(&input.ty);
    reject_if(is_call(ty), ty, "`&Call` must directly follow `&self`")?;
    reject_if(
        matches!(ty, Type::Reference(_) | Type::ImplTrait(_)),
        ty,
        "a parameter must have an owned, named type, such as `String` or `Vec<T>`",
    )?;
    reject_if(matches!(ty, Type::Tuple(_)), ty, "Java has no tuples and no `void` arguments")?;
    let name = match &*input.pat {
        Pat::Ident(pattern) => pattern.ident.clone(),
        _ => Ident::new(&format!("argument{index}"), Span::mixed_site()),
    };
    Ok((name, ty.clone()))
}

fn to_java_name(ident: &Ident) -> String {
    let name = ident.unraw().to_string();
    if name.contains('_') { name.to_lower_camel_case() } else { name }
}

fn is_call(ty: &Type) -> bool {
    matches!(strip_group(ty), Type::Reference(to) if get_last_segment(&to.elem, "Call").is_some())
}

/// Returns `T` if `ty` is `name<T, ...>`.
fn get_first_type_argument(ty: &Type, name: &str) -> Option<Type> {
    match &get_last_segment(ty, name)?.arguments {
        PathArguments::AngleBracketed(list) => match list.args.first()? {
            GenericArgument::Type(first) => Some(first.clone()),
            _ => None,
        },
        _ => None,
    }
}

fn get_last_segment<'a>(ty: &'a Type, name: &str) -> Option<&'a PathSegment> {
    let Type::Path(path) = strip_group(ty) else { return None };
    path.path.segments.last().filter(|segment| segment.ident == name)
}

/// Removes the invisible group around a `macro_rules!` fragment.
fn strip_group(ty: &Type) -> &Type {
    match ty {
        Type::Group(group) => strip_group(&group.elem),
        other => other,
    }
}

pub(crate) fn reject_if(condition: bool, tokens: impl ToTokens, message: &str) -> Result<()> {
    if condition { Err(Error::new_spanned(tokens, message)) } else { Ok(()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(options: &str, item: &str) -> Result<Interface> {
        Interface::parse(options.parse().unwrap(), item.parse().unwrap())
    }

    fn parse_methods(methods: &str) -> Result<Interface> {
        parse(r#"name = "a.B", version = 1"#, &format!("trait B {{ {methods} }}"))
    }

    #[track_caller]
    fn assert_rejected(result: Result<Interface>, expected: &str) {
        let text = result.err().map(|error| error.to_string());
        assert!(
            text.as_ref().is_some_and(|text| text.contains(expected)),
            "{text:?}, not {expected:?}"
        );
    }

    #[test]
    fn java_names_are_camel_case_unless_given() {
        let interface = parse_methods(
            r#"fn get_block_count(&self) -> Result<i32>;
               fn r#type(&self) -> Result<i32>;
               #[writable(name = "getURL")] fn url(&self) -> Result<i32>;"#,
        );
        let names = interface.unwrap().methods.into_iter().map(|method| method.java_name);
        assert_eq!(Vec::from_iter(names), ["getBlockCount", "type", "getURL"]);
    }

    #[test]
    fn invalid_trait_attribute_returns_descriptive_error() {
        for (options, item, expected) in [
            ("version = 1", "trait B {}", "missing the protocol's name"),
            (r#"name = "a.B""#, "trait B {}", "missing the protocol's version"),
            (r#"name = "", version = 1"#, "trait B {}", "expected name = \"a Java name\""),
            (r#"name = "a.B", version = "1""#, "trait B {}", "expected version = a number"),
            (r#"name = "a.B", version = -1"#, "trait B {}", "expected version = a number"),
            ("version = 1, version = 2", "trait B {}", "`version` is given twice"),
            ("nmae = 1", "trait B {}", "expected one of: name, version, interface"),
            ("", "struct B;", "applies only to a trait"),
            ("", "trait B<T> {}", "a protocol cannot be generic"),
            ("", "trait B { type T; }", "can contain only methods"),
        ] {
            assert_rejected(parse(options, item), expected);
        }
    }

    #[test]
    fn invalid_method_returns_descriptive_error() {
        for (method, expected) in [
            ("fn f() -> Result<()>;", "must take `&self`"),
            ("fn f(&mut self) -> Result<()>;", "must take `&self`"),
            ("fn f<T>(&self) -> Result<()>;", "cannot be generic"),
            ("unsafe fn f(&self) -> Result<()>;", "cannot be unsafe"),
            ("#[cfg(test)] fn f(&self) -> Result<()>;", "not on one method"),
            ("fn new(&self) -> Result<()>;", "the proxy's constructor"),
            ("fn f(&self);", "returns `Result<T, RemoteException>`"),
            ("fn f(&self, reply: Reply<i32>);", "unless it is #[writable(deferred)]"),
            ("fn f(&self, a: &str) -> Result<()>;", "an owned, named type"),
            ("fn f(&self, a: ()) -> Result<()>;", "no `void` arguments"),
            ("fn f(&self, a: i32, call: &Call) -> Result<()>;", "directly follow `&self`"),
            ("#[writable(deferred)] fn f(&self, a: i32);", "a last parameter `Reply<T>`"),
            ("#[writable(deferred)] fn f(&self, r: Reply<()>) -> i32;", "returns nothing"),
            ("#[writable(deferred)] fn f(&self, c: &Call, r: Reply<()>);", "`reply.call()`"),
            ("#[writable(inline)] async fn f(&self) -> Result<()>;", "choose one of `async`"),
            ("#[writable(spawned)] fn f(&self) -> Result<()>;", "`spawned` requires an `async fn`"),
            ("#[writable(spawned, needs_uring)] async fn f(&self) -> Result<()>;", "not `spawned`"),
            ("#[writable(inline = true)] fn f(&self) -> Result<()>;", "takes no value"),
            ("#[writable(needs_uring)] fn f(&self) -> Result<()>;", "requires an `async fn`"),
            ("#[writable(idempotent, at_most_once)] fn f(&self) -> Result<()>;", "neither"),
        ] {
            assert_rejected(parse_methods(method), expected);
        }
    }

    #[test]
    fn overloads_must_agree() {
        let overload = |options: &str, rest: &str| {
            parse_methods(&format!(
                r#"fn f(&self) -> Result<()>; #[writable(name = "f", {options})] fn g(&self, {rest};"#
            ))
        };
        let returning = "a: i32) -> Result<()>";
        assert_rejected(
            overload("inline", returning),
            "`g` overloads `f`, so both need the same execution mode",
        );
        assert_rejected(overload("read_only", returning), "`at_most_once` and `read_only`");
        assert!(overload("deferred, idempotent", "a: i32, reply: Reply<()>)").is_ok());
    }
}
