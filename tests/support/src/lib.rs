//! The harness of ringcall's integration tests.
//!
//! It does not depend on ringcall, so a bug in an encoder cannot be masked by the same bug in the
//! decoder. Functions panic with the cause instead of returning an error, and every wait is bounded
//! by [`TEST_TIMEOUT`].

mod environment;
pub mod fields;
mod live_object_counter;
mod port;
mod wait;

mod process;
pub mod raw;

pub mod capture;
pub mod http;
mod programs;
mod terminal;

pub mod kdc;

pub mod hdfs;

pub use environment::{io_backend, repository_root, select_cores};
pub use live_object_counter::LiveObjectCounter;
pub use port::PortReservation;
pub use process::{
    BackgroundProcess, ServerProcess, capture_output, capture_output_with_stdin, capture_stdout,
};
pub use programs::{binary, example, hadoop_server, java, jvm, python, ringcall_serve};
pub use terminal::capture_terminal;
pub use wait::{TEST_TIMEOUT, wait_until};
