//! One core's event loop thread. It owns the core's connections and is their Reader and Responder;
//! on the first core it is the Listener too. It blocks only to wait for work.

mod call_validator;
mod idle_eviction;
pub(crate) mod listener;
mod maintenance_schedule;
mod method_cache;
mod role;

mod connection;

mod responder;

mod reader;

mod forwarder;

pub(crate) mod core_loop;
