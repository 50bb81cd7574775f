//! The buffers that messages are read from and written to. Large payloads are not copied.

mod decode_error;
mod output;

mod input;

mod request_buffer;

pub use decode_error::DecodeError;
pub use input::{Input, MAX_SHARED_RATIO};
pub use output::Output;
pub(crate) use output::SPLICE_BYTES;
pub use request_buffer::RequestBuffer;
