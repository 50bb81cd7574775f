//! A server's settings: as they are configured, and as its threads read them.

pub(crate) mod options;

pub(crate) mod reloadable;

pub(crate) mod settings;
