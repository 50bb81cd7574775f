//! A mock NameNode and its clients, for perf/peers, with the system allocator.

mod program;

use program::Baseline;
use ringcall::hadoop::hdfs;

fn main() -> std::process::ExitCode {
    ringcall::logging::run(program::run_role)
}
