//! Carries a token client's SASL exchange to the active upstream, on a thread of the blocking pool.

use std::io::{self, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use bytes::BufMut;
use ringcall_proto::RemoteException;
use ringcall_proto::buffer::Output;
use ringcall_proto::security::relay::{SaslChannel, TokenRelay};
use ringcall_proto::security::{HANDSHAKE_FRAME_BYTES, decode_server_message};
use ringcall_proto::wire::sasl::{Endpoint, SaslMessage, SaslState};
use ringcall_proto::wire::{AuthProtocol, encode_preamble};

use super::upstreams::Upstreams;

/// For connecting, and for the upstream's offers. After it the active upstream is looked up again.
const NEGOTIATION_TIMEOUT: Duration = Duration::from_secs(3);
const RETRY_DELAY: Duration = Duration::from_millis(100);

pub(crate) struct UpstreamTokenRelay {
    pub(crate) upstreams: Arc<Upstreams>,
    /// For each of the two steps.
    pub(crate) timeout: Duration,
}

/// A blocking connection to an upstream. An event loop takes it over after the exchange.
pub(crate) struct UpstreamChannel {
    pub(crate) stream: TcpStream,
    pub(crate) upstream_index: usize,
    pub(crate) address: SocketAddr,
    local_address: IpAddr,
}

impl TokenRelay for UpstreamTokenRelay {
    fn negotiate(&self) -> Result<(SaslMessage, Box<dyn SaslChannel>), RemoteException> {
        let deadline = Instant::now() + self.timeout;
        loop {
            let result = match self.upstreams.wait_for_active(deadline) {
                Some((index, address)) => self.request_offers(index, address),
                None => Err(io::Error::other("none is active")),
            };
            match result {
                Ok((frame, channel)) => {
                    return Ok((decode_server_message(&frame)?, Box::new(channel)));
                }
                Err(error) if Instant::now() >= deadline => return Err(describe_failure(&error)),
                Err(_) => self.upstreams.request_probes(),
            }
            thread::sleep(RETRY_DELAY);
        }
    }
}

impl UpstreamTokenRelay {
    fn request_offers(
        &self,
        upstream_index: usize,
        address: SocketAddr,
    ) -> io::Result<(Vec<u8>, UpstreamChannel)> {
        let stream = TcpStream::connect_timeout(&address, NEGOTIATION_TIMEOUT)?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(NEGOTIATION_TIMEOUT))?;
        stream.set_write_timeout(Some(NEGOTIATION_TIMEOUT))?;
        let local_address = stream.local_addr()?.ip().to_canonical();
        let mut channel = UpstreamChannel { stream, upstream_index, address, local_address };
        let mut output = Output::new();
        output.put_slice(&encode_preamble(AuthProtocol::Sasl));
        let frame =
            channel.exchange_frames(output, &SaslMessage::new(SaslState::Negotiate, None))?;
        channel.stream.set_read_timeout(Some(self.timeout))?;
        Ok((frame, channel))
    }
}

impl UpstreamChannel {
    /// Sends `output` and `message`, and returns the next frame without its length prefix.
    fn exchange_frames(
        &mut self,
        mut output: Output,
        message: &SaslMessage,
    ) -> io::Result<Vec<u8>> {
        message.put_frame(Endpoint::Client, &mut output);
        self.stream.write_all(&output.into_bytes())?;
        let mut length = [0; 4];
        self.stream.read_exact(&mut length)?;
        let len @ ..=HANDSHAKE_FRAME_BYTES = u32::from_be_bytes(length) as usize else {
            return Err(io::Error::other("its response is not a frame of Hadoop IPC"));
        };
        let mut frame = vec![0; len];
        self.stream.read_exact(&mut frame)?;
        Ok(frame)
    }
}

impl SaslChannel for UpstreamChannel {
    fn exchange_message(&mut self, message: &SaslMessage) -> Result<SaslMessage, RemoteException> {
        let frame = self.exchange_frames(Output::new(), message);
        decode_server_message(&frame.map_err(|error| describe_failure(&error))?)
    }

    fn get_local_address(&self) -> IpAddr {
        self.local_address
    }
}

/// An HA client tries its next server after this exception.
fn describe_failure(error: &io::Error) -> RemoteException {
    RemoteException::standby(format!("the gateway cannot reach its upstream: {error}"))
}
