//! A remote object called like a local one, with an interceptor on each side.
//!
//!     cargo run --example calculator

use std::process::ExitCode;
use std::time::Instant;

use ringcall::{Call, Client, Error, Interceptor, RemoteException, Server, logging};

/// The attribute adds `CalculatorServer` and `CalculatorProxy`.
#[ringcall::writable(name = "org.example.Calculator", version = 1)]
trait Calculator {
    fn add(&self, a: i32, b: i32) -> Result<i32, RemoteException>;
    fn divide(&self, a: i32, b: i32) -> Result<i32, RemoteException>;
}

struct Arithmetic;

impl Calculator for Arithmetic {
    fn add(&self, a: i32, b: i32) -> Result<i32, RemoteException> {
        Ok(a.wrapping_add(b))
    }

    fn divide(&self, a: i32, b: i32) -> Result<i32, RemoteException> {
        let arithmetic_exception =
            || RemoteException::new("java.lang.ArithmeticException", format!("{a} / {b}"));
        a.checked_div(b).ok_or_else(arithmetic_exception)
    }
}

/// Prints each call as it begins and ends, under the name of its side. Unlike `println!`,
/// `write_stdout` cannot block a server thread.
struct TraceInterceptor(&'static str);

impl Interceptor for TraceInterceptor {
    type State = Instant;

    fn before(&self, call: &mut Call) -> Result<Instant, RemoteException> {
        logging::write_stdout(format_args!(
            "{}: before {} for {}",
            self.0,
            call.method(),
            call.user()
        ));
        Ok(Instant::now())
    }

    fn after(&self, call: &Call, start_time: Instant, outcome: Result<(), &Error>) {
        let outcome = if outcome.is_ok() { "ok" } else { "failed" };
        logging::write_stdout(format_args!(
            "{}: after {}: {outcome} in {:?}",
            self.0,
            call.method(),
            start_time.elapsed()
        ));
    }
}

fn main() -> ExitCode {
    logging::run(call_calculator)
}

fn call_calculator() -> Result<(), Box<dyn std::error::Error>> {
    let server = Server::builder()
        .protocol(CalculatorServer::new(Arithmetic))
        .intercept(TraceInterceptor("server"))
        .start("127.0.0.1:0")?;

    let client = Client::builder()
        .user("alice")
        .intercept(TraceInterceptor("client"))
        .connect(server.local_addr())?;
    let calculator = CalculatorProxy::new(&client);

    // In async code, `.await` replaces `.wait()`.
    logging::write_stdout(format_args!("1 + 2 = {}", calculator.add(1, 2).wait()?));
    if let Err(error) = calculator.divide(1, 0).wait() {
        logging::write_stdout(format_args!("1 / 0 fails with {error}"));
    }
    Ok(())
}
