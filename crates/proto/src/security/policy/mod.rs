//! Determines the user that a connection's calls run as, and the protocols that it may call.

mod groups;
mod lists;
mod names;

mod administrators;
mod services;

mod authorization;

#[cfg(test)]
mod tests;

pub use authorization::{AuthorizationState, Caller, Policy};
pub(crate) use authorization::{Identity, UnauthorizedCaller};
pub use groups::GroupResolver;
pub(super) use names::NameRules;
