//! `ringcall gateway` in front of mocks and of ringcall's own servers. `tests/cluster` has it in
//! front of Hadoop's.

mod harness;
mod mock_upstream;

mod failover;
mod fairness;
mod monitoring;
mod observers;
mod startup;
mod tokens;
mod transparency;
