//! Tests of the reactor over loopback sockets. Each runs on both backends.

mod fixture;

mod direct_send;
mod echo;
mod failures;
mod metering;
mod send_events;
