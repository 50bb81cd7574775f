//! The set of keys, with typed accessors.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::RangeInclusive;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::error::Error;
use super::keys::{self, BlankPolicy};
use super::loader::{Loader, SourceFiles};
use super::property::{Origin, Property, Setting};
use super::value::{self, Value};
use super::variables;

/// A set of keys and values, each with its origin.
///
/// It records which keys were read, and [`Self::settings`] lists them. Clones share that record.
#[derive(Clone, Default)]
pub struct Configuration {
    properties: BTreeMap<String, Property>,
    pub(super) files: SourceFiles,
    accessed_settings: Arc<Mutex<BTreeMap<String, Setting>>>,
}

impl Configuration {
    /// A configuration in which every key has its default.
    pub fn new() -> Self {
        Self::default()
    }

    /// Returns these keys overridden by those of `later`, with the precedence of a later file or
    /// a later [`Self::set`]. The result shares `later`'s record of the keys that were read.
    pub fn merged(&self, later: &Self) -> Self {
        let mut merged = later.clone();
        merged.files.extend(&self.files);
        for (key, old) in &self.properties {
            let is_replaced = later.properties.get(key).is_some_and(|new| {
                new.value.is_some() && (!old.is_final || new.origin == Origin::Override)
            });
            if !is_replaced {
                merged.properties.insert(key.clone(), old.clone());
            }
        }
        merged
    }

    /// Reads one XML file. Its values replace those of earlier files, unless they are final.
    pub fn add_file(&mut self, path: impl AsRef<Path>) -> Result<&mut Self, Error> {
        let Loader { properties, files, .. } = Loader::load(path.as_ref())?;
        for (key, property) in &properties {
            keys::validate_key(key, &property.origin)?;
        }
        self.files.extend(&files);
        for (key, new) in properties {
            let key = keys::resolve_deprecated_key(&key).to_owned();
            match self.properties.get_mut(&key) {
                Some(old) if old.is_final => {
                    if new.value.is_some() && new.value != old.value {
                        tracing::warn!("ignoring {key} ({}): {} is final", new.origin, old.origin);
                    }
                }
                // As in Hadoop, an empty `<value>` keeps the previous value.
                Some(old) if new.value.is_none() => old.is_final = new.is_final,
                _ => drop(self.properties.insert(key, new)),
            }
        }
        Ok(self)
    }

    /// Sets a key, as `-D` does. As in Hadoop, this overrides every file, final or not.
    pub fn set(&mut self, key: &str, value: impl ToString) -> Result<&mut Self, Error> {
        let key = keys::resolve_deprecated_key(key.trim());
        let origin = Origin::Override;
        keys::validate_key(key, &origin)?;
        let property = Property { value: Some(value.to_string()), origin, is_final: true };
        self.properties.insert(key.to_owned(), property);
        Ok(self)
    }

    /// Fails if a file that `previous` loaded was missing when this configuration was loaded. A
    /// reload calls this, so that deleting or replacing a file cannot reset its keys to defaults.
    #[doc(hidden)]
    pub fn require_files_of(&self, previous: &Self) -> Result<(), Error> {
        match self.files.missing.intersection(&previous.files.loaded).next() {
            Some(path) => Err(Error::in_file(
                path,
                "the file was loaded before and is now missing; restore it, or restart without it",
            )),
            None => Ok(()),
        }
    }

    /// Whether the key has a value. This does not record the key as read.
    pub fn contains(&self, key: &str) -> bool {
        self.get_raw(key).is_some()
    }

    /// Returns the key's value untrimmed, because white space is significant in an ACL.
    pub fn text(&self, key: &str) -> Result<Option<String>, Error> {
        debug_assert!(
            keys::validate_key(key, &Origin::Default).is_ok(),
            "add {key} to config/keys.rs"
        );
        let value = self.expand_value(key)?;
        // Read as a literal name, the variable would block nobody.
        if keys::is_block_list(key)
            && let Some((_, name)) = value.as_deref().and_then(variables::find_variable)
        {
            return Err(self.invalid(key, format!("the variable {name:?} has no value")));
        }
        self.record_access(key, value.clone(), self.origin(key));
        Ok(value)
    }

    /// Returns the key's value as [`Self::parse`] does, with the syntax of `T`.
    pub fn get<T: Value>(&self, key: &str) -> Result<Option<T>, Error> {
        self.parse(key, T::parse)
    }

    /// Returns the key's value, or `default` if it has none.
    pub fn get_or<T: Value>(&self, key: &str, default: T) -> Result<T, Error> {
        Ok(self.get(key)?.unwrap_or_else(|| {
            self.record_access(key, Some(default.show()), Origin::Default);
            default
        }))
    }

    /// Like [`Self::get_or`], but a value outside `range` is an error.
    pub fn get_within<T: Value + PartialOrd>(
        &self,
        key: &str,
        default: T,
        range: RangeInclusive<T>,
    ) -> Result<T, Error> {
        let value = self.get_or(key, default)?;
        if range.contains(&value) {
            return Ok(value);
        }
        let minimum = range.start().show();
        let maximum = range.end().show();
        Err(self.invalid(key, format!("{} is not between {minimum} and {maximum}", value.show())))
    }

    /// Returns a duration such as `10s` or `5m`. A number without a suffix is a multiple of
    /// `unit`, such as [`MILLISECONDS`](super::MILLISECONDS).
    pub fn duration_or(
        &self,
        key: &str,
        unit: Duration,
        default: Duration,
    ) -> Result<Duration, Error> {
        Ok(self.parse(key, |text| value::parse_duration(text, unit))?.unwrap_or_else(|| {
            self.record_access(key, Some(value::format_duration(default)), Origin::Default);
            default
        }))
    }

    /// Applies `parse` to the key's trimmed value. Returns `None` if the key is unset or blank,
    /// except that a blank value is an error where the default would weaken security.
    pub fn parse<T, E: fmt::Display>(
        &self,
        key: &str,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<Option<T>, Error> {
        let Some(text) = self.text(key)? else { return Ok(None) };
        let text = keys::resolve_special_value(key, text.trim());
        if text.is_empty() {
            let raw = self.get_raw(key).unwrap_or_default();
            match keys::get_blank_policy(key, raw) {
                BlankPolicy::UseDefault => return Ok(None),
                BlankPolicy::ParseAsEmpty => {}
                BlankPolicy::Reject => {
                    let reason = format!("{raw:?} expands to a blank value; set or remove the key");
                    return Err(self.invalid(key, reason));
                }
            }
        }
        self.record_access(key, Some(text.to_owned()), self.origin(key));
        parse(text)
            .map(Some)
            .map_err(|reason| self.invalid(key, format!("bad value {text:?}: {reason}")))
    }

    /// Returns the key that supplies the call queue setting `name`: `ipc.<port>.<name>` if it is
    /// set, or else `ipc.<name>`. Under each prefix, a deprecated name takes precedence.
    #[doc(hidden)]
    pub fn port_key(&self, port: u16, name: &str) -> String {
        for prefix in [format!("ipc.{port}."), "ipc.".to_owned()] {
            let key = format!("{prefix}{name}");
            if let Some(deprecated_name) = keys::find_deprecated_queue_key(name) {
                let deprecated_key = format!("{prefix}{deprecated_name}");
                let is_unset = self.expand_value(&deprecated_key).is_ok_and(|value| {
                    value.is_none_or(|text| matches!(text.trim(), "" | "0" | "0.0"))
                });
                if !is_unset {
                    return deprecated_key;
                }
            }
            if self.contains(&key) {
                return key;
            }
        }
        format!("ipc.{name}")
    }

    /// Returns the full names of the keys that start with `prefix` and have a value, sorted.
    pub fn keys<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = &'a str> {
        let candidates = self.properties.range(prefix.to_owned()..);
        let matching = candidates.take_while(move |(key, _)| key.starts_with(prefix));
        matching.filter(|(_, property)| property.value.is_some()).map(|(key, _)| key.as_str())
    }

    /// Returns those of [`Self::keys`] that have not been read.
    #[doc(hidden)]
    pub fn unread<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = &'a str> {
        self.keys(prefix).filter(|key| !self.lock_accessed_settings().contains_key(*key))
    }

    /// Returns every key that has been read, sorted.
    pub fn settings(&self) -> Vec<Setting> {
        self.lock_accessed_settings().values().cloned().collect()
    }

    /// Creates an error that names the key and its origin.
    pub fn invalid(&self, key: &str, problem: impl fmt::Display) -> Error {
        Error::Key { key: key.to_owned(), origin: self.origin(key), problem: problem.to_string() }
    }

    /// Where the key was set.
    pub fn origin(&self, key: &str) -> Origin {
        let property = self.get_property(key).filter(|property| property.value.is_some());
        property.map_or(Origin::Default, |property| property.origin.clone())
    }

    fn get_property(&self, key: &str) -> Option<&Property> {
        self.properties.get(keys::resolve_deprecated_key(key))
    }

    pub(super) fn get_raw(&self, key: &str) -> Option<&str> {
        self.get_property(key)?.value.as_deref()
    }

    fn expand_value(&self, key: &str) -> Result<Option<String>, Error> {
        let Some(raw) = self.get_raw(key) else { return Ok(None) };
        variables::expand_variables(raw, |name| self.get_raw(name))
            .map(Some)
            .map_err(|error| self.invalid(key, error))
    }

    fn record_access(&self, key: &str, value: Option<String>, origin: Origin) {
        self.lock_accessed_settings()
            .insert(key.to_owned(), Setting { key: key.to_owned(), value, origin });
    }

    fn lock_accessed_settings(&self) -> MutexGuard<'_, BTreeMap<String, Setting>> {
        self.accessed_settings.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Omits the values, because configuration files contain passwords.
impl fmt::Debug for Configuration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.properties.keys()).finish()
    }
}
