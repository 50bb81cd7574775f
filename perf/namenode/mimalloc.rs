//! A mock NameNode and its clients, for perf/peers, with the allocator of the baselines.

mod program;

use program::Baseline;
use ringcall::hadoop::hdfs;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    ringcall::logging::run(program::run_role)
}
