//! `ringcall.Calculator`, the Writable protocol that `ringcall serve` serves.

use ringcall::{Protocol, RemoteException};

/// Arithmetic that wraps on overflow, as Java's does.
#[ringcall::writable(name = "ringcall.Calculator", version = 1)]
trait Calculator {
    #[writable(read_only)]
    fn add(&self, a: i32, b: i32) -> Result<i32, RemoteException>;

    #[writable(read_only)]
    fn sub(&self, a: i32, b: i32) -> Result<i32, RemoteException>;
}

struct Arithmetic;

impl Calculator for Arithmetic {
    fn add(&self, a: i32, b: i32) -> Result<i32, RemoteException> {
        Ok(a.wrapping_add(b))
    }

    fn sub(&self, a: i32, b: i32) -> Result<i32, RemoteException> {
        Ok(a.wrapping_sub(b))
    }
}

pub fn create_protocol() -> Protocol {
    CalculatorServer::new(Arithmetic).into()
}
