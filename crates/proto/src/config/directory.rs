//! Selects and loads the files of a configuration directory.

use std::io::ErrorKind;
use std::path::Path;
use std::{env, fs};

use super::configuration::Configuration;
use super::error::Error;
use super::keys;

const POLICY_FILE: &str = "hadoop-policy.xml";
/// In load order. Files of other programs, such as `hive-site.xml`, are never opened.
const SERVER_FILES: &[&str] = &["core-site.xml", "hdfs-site.xml", POLICY_FILE, "ringcall-site.xml"];
const CLIENT_FILES: &[&str] = &["core-site.xml", "hdfs-site.xml", "ringcall-site.xml"];

/// Determines which files of a directory are loaded.
#[derive(Clone, Copy)]
pub(super) enum Role {
    Server,
    Client,
}

impl Configuration {
    /// Calls [`Self::from_dir`] on `$HADOOP_CONF_DIR`. Returns the defaults if it is not set.
    pub fn from_env() -> Result<Self, Error> {
        load_from_env(Role::Server)
    }

    /// Like [`Self::from_env`], but does not open `hadoop-policy.xml`.
    pub fn from_env_for_client() -> Result<Self, Error> {
        load_from_env(Role::Client)
    }

    /// Loads `core-site.xml`, `hdfs-site.xml`, `hadoop-policy.xml` and `ringcall-site.xml`, in
    /// that order. A directory that contains none of them is an error.
    pub fn from_dir(directory: impl AsRef<Path>) -> Result<Self, Error> {
        load_directory(directory.as_ref(), Role::Server)
    }

    /// Like [`Self::from_dir`], but does not open `hadoop-policy.xml`.
    pub fn from_dir_for_client(directory: impl AsRef<Path>) -> Result<Self, Error> {
        load_directory(directory.as_ref(), Role::Client)
    }
}

pub(super) fn load_from_env(role: Role) -> Result<Configuration, Error> {
    match env::var_os("HADOOP_CONF_DIR") {
        Some(directory) if !directory.is_empty() => load_directory(directory.as_ref(), role),
        _ => Ok(Configuration::new()),
    }
}

pub(super) fn load_directory(directory: &Path, role: Role) -> Result<Configuration, Error> {
    let file_names = match role {
        Role::Server => SERVER_FILES,
        Role::Client => CLIENT_FILES,
    };
    fs::metadata(directory).map_err(|error| Error::in_file(directory, error))?;
    let mut conf = Configuration::new();
    for file_name in file_names {
        let path = directory.join(file_name);
        // A dangling symbolic link counts as present, so that loading it fails.
        if fs::symlink_metadata(&path).is_err_and(|error| error.kind() == ErrorKind::NotFound) {
            conf.files.missing.insert(path);
            continue;
        }
        let previous = conf.clone();
        conf.add_file(&path)?;
        check_security_overrides(&previous, &conf, file_name)?;
    }
    // With the defaults, a mistyped directory would start a server without security.
    if conf.files.loaded.is_empty() {
        let reason = format!("the directory contains none of {}", file_names.join(", "));
        return Err(Error::in_file(directory, reason));
    }
    Ok(conf)
}

/// Logs each security key of `previous` that loading `file_name` has changed in `current`.
fn check_security_overrides(
    previous: &Configuration,
    current: &Configuration,
    file_name: &str,
) -> Result<(), Error> {
    for key in current.keys("").filter(|key| keys::is_security_key(key)) {
        // White space is significant only in an ACL, where it separates users from groups.
        let [old_value, new_value] = [previous, current].map(|conf| {
            conf.get_raw(key).map(|raw| if key.contains(".acl") { raw } else { raw.trim() })
        });
        if old_value == new_value {
            continue;
        }
        if file_name == POLICY_FILE && !key.starts_with(keys::POLICY_PREFIX) {
            let reason = "Hadoop applies only the security.* keys of this file; \
                          move the key to core-site.xml";
            return Err(current.invalid(key, reason));
        }
        if old_value.is_some() {
            let reason = format!("overrides the value at {}", previous.origin(key));
            tracing::warn!("{}", current.invalid(key, reason));
        }
    }
    Ok(())
}
