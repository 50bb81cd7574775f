//! The measurements of a run and their file formats.

pub mod hdr;
pub mod histogram;
pub mod host;
mod import;
pub mod input;
pub mod run;
pub mod settings;
pub mod sum;
pub mod sweep;
