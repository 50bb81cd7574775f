//! From a parsed call to its result: finds the method, checks the call's preconditions, runs the
//! interceptors and the method, and returns the call to its event loop.

pub(crate) mod context;

pub(crate) mod completion;

pub(crate) mod body;
pub(crate) mod preconditions;
pub(crate) mod reply;

pub(crate) mod interception;
pub(crate) mod method;

pub(crate) mod ha_protocol;
pub(crate) mod meta_info;
pub(crate) mod router;

pub(crate) mod core;

pub(crate) mod execute;
