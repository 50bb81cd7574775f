//! `ringcall.Bench`: the protocol for benchmarks.

use std::thread;
use std::time::Duration;

use cpu_time::ThreadTime;
use ringcall::protobuf::{BytesValue, UInt32Value};
use ringcall::{Call, Protocol, RemoteException, class};

ringcall::include_protos!("ringcall");

/// The longest that one call may occupy a Handler.
const MAX_DURATION: Duration = Duration::from_secs(10);

pub fn create_protocol() -> Protocol {
    BenchServer::new(Workloads).into()
}

struct Workloads;

impl Bench for Workloads {
    fn echo(&self, _: &Call, request: BytesValue) -> Result<BytesValue, RemoteException> {
        Ok(request)
    }

    async fn echo_async(
        &self,
        _: &Call,
        request: BytesValue,
    ) -> Result<BytesValue, RemoteException> {
        Ok(request)
    }

    async fn echo_spawned(
        &self,
        _: &Call,
        request: BytesValue,
    ) -> Result<BytesValue, RemoteException> {
        Ok(request)
    }

    fn echo_inline(&self, _: &Call, request: BytesValue) -> Result<BytesValue, RemoteException> {
        Ok(request)
    }

    fn sleep(&self, _: &Call, micros: UInt32Value) -> Result<UInt32Value, RemoteException> {
        thread::sleep(validate_duration(micros)?);
        Ok(micros)
    }

    fn spin(&self, _: &Call, micros: UInt32Value) -> Result<UInt32Value, RemoteException> {
        let duration = validate_duration(micros)?;
        let start_time = ThreadTime::try_now()?;
        while start_time.try_elapsed()? < duration {}
        Ok(micros)
    }

    fn fail(&self, _: &Call, text: BytesValue) -> Result<BytesValue, RemoteException> {
        Err(RemoteException::io(String::from_utf8_lossy(&text.value)))
    }
}

fn validate_duration(micros: UInt32Value) -> Result<Duration, RemoteException> {
    let duration = Duration::from_micros(micros.value.into());
    if duration > MAX_DURATION {
        let text = format!("{duration:?} is over the limit of {MAX_DURATION:?}");
        return Err(RemoteException::new(class::ILLEGAL_ARGUMENT, text));
    }
    Ok(duration)
}
