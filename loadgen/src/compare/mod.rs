//! Statistical comparison of run groups with a baseline.

mod breakdown;
pub mod comparison;
mod json;
pub mod limit;
pub mod metric;
mod render;
mod row;
pub mod run_group;
pub mod statistics;
pub mod subset;
mod tables;
#[cfg(test)]
mod tests;
