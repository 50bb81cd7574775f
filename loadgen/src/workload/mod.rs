//! The methods to call, their requests, and the validation of their responses.

mod echo;
pub mod effect;
mod request_list;
mod steps;
pub mod users;
mod write_preset;

mod encoding;
pub mod scratch_directory;
mod template;

mod capture;

pub mod method;

pub mod caller;
mod method_builder;

pub mod options;
