//! The options in `#[writable(...)]`.

use proc_macro2::{Span, TokenStream};
use syn::parse::Parser;
use syn::punctuated::Punctuated;
use syn::spanned::Spanned;
use syn::{Attribute, Error, Expr, ExprLit, Lit, Meta, MetaNameValue, Result, Token};

/// A validated option list: every key is known and occurs once.
pub(crate) struct Options(Vec<Meta>);

pub(crate) fn is_writable_attribute(attribute: &Attribute) -> bool {
    attribute.path().is_ident("writable")
}

impl Options {
    /// Parses every `#[writable(...)]` in `attributes`. `known` lists the valid keys.
    pub(crate) fn from_attributes(attributes: &[Attribute], known: &[&str]) -> Result<Self> {
        let mut options = Self(Vec::new());
        for attribute in attributes.iter().filter(|attribute| is_writable_attribute(attribute)) {
            options.add(attribute.meta.require_list()?.tokens.clone(), known)?;
        }
        Ok(options)
    }

    /// Parses the tokens between the parentheses of an attribute.
    pub(crate) fn parse(list: TokenStream, known: &[&str]) -> Result<Self> {
        let mut options = Self(Vec::new());
        options.add(list, known)?;
        Ok(options)
    }

    fn add(&mut self, list: TokenStream, known: &[&str]) -> Result<()> {
        for option in Punctuated::<Meta, Token![,]>::parse_terminated.parse2(list)? {
            let Some(key) = known.iter().find(|key| option.path().is_ident(key)) else {
                let text = match known {
                    [] => "no option applies here".to_owned(),
                    _ => format!("unknown option; expected one of: {}", known.join(", ")),
                };
                return Err(Error::new_spanned(option.path(), text));
            };
            if self.find(key).is_some() {
                return Err(Error::new_spanned(option, format!("`{key}` is given twice")));
            }
            self.0.push(option);
        }
        Ok(())
    }

    /// Returns whether the valueless option `key` is present.
    pub(crate) fn get_flag(&self, key: &str) -> Result<bool> {
        match self.find(key) {
            None => Ok(false),
            Some(Meta::Path(_)) => Ok(true),
            Some(other) => Err(Error::new_spanned(other, format!("`{key}` takes no value"))),
        }
    }

    /// Returns the value of `key = "..."`, which must be a Java name.
    pub(crate) fn get_name(&self, key: &str) -> Result<Option<String>> {
        self.get_literal(key, "\"a Java name\"", |literal| match literal {
            Lit::Str(text) => Some(text.value()).filter(|name| is_java_name(name)),
            _ => None,
        })
    }

    /// Returns the value of `key = N`, which must fit a Java `long`.
    pub(crate) fn get_number(&self, key: &str) -> Result<Option<u64>> {
        self.get_literal(key, "a number from 0 to 2^63-1", |literal| match literal {
            Lit::Int(number) => number.base10_parse::<i64>().ok()?.try_into().ok(),
            _ => None,
        })
    }

    fn get_literal<T>(
        &self,
        key: &str,
        expected: &str,
        convert: impl Fn(&Lit) -> Option<T>,
    ) -> Result<Option<T>> {
        let Some(option) = self.find(key) else { return Ok(None) };
        let value = match option {
            Meta::NameValue(MetaNameValue { value, .. }) => {
                extract_literal(value).and_then(convert)
            }
            _ => None,
        };
        value
            .map(Some)
            .ok_or_else(|| Error::new(option.span(), format!("expected {key} = {expected}")))
    }

    fn find(&self, key: &str) -> Option<&Meta> {
        self.0.iter().find(|option| option.path().is_ident(key))
    }
}

/// Unwraps a mandatory option. The error message includes `example`.
pub(crate) fn require_option<T>(value: Option<T>, example: &str) -> Result<T> {
    value.ok_or_else(|| Error::new(Span::call_site(), format!("missing {example}")))
}

fn extract_literal(expression: &Expr) -> Option<&Lit> {
    match expression {
        Expr::Lit(ExprLit { lit, .. }) => Some(lit),
        // A `macro_rules!` fragment arrives in an invisible group.
        Expr::Group(group) => extract_literal(&group.expr),
        _ => None,
    }
}

fn is_java_name(name: &str) -> bool {
    !name.is_empty() && !name.contains(char::is_whitespace)
}
