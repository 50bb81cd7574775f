//! The HTML report: a single file with no scripts and no external resources.

mod chart;
mod charts;
pub mod page;
