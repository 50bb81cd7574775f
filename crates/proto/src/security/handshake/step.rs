//! The output of both handshake state machines.

use crate::blocking_task::BlockingTask;
use crate::exception::RemoteException;
use crate::security::layer::Layer;
use crate::wire::sasl::SaslMessage;

/// The size limit for frames from an unauthenticated peer. A Kerberos ticket with a long list of
/// groups takes half of it.
pub const HANDSHAKE_FRAME_BYTES: usize = 128 << 10;

/// What the driver of a `Handshake` must do next.
pub enum SaslStep<Handshake, Identity> {
    /// Send the message, and pass the peer's response to the handshake.
    Continue(Handshake, SaslMessage),
    /// Run the task outside the event loop, and continue with its result.
    Blocking(BlockingTask<Result<Self, RemoteException>>),
    /// The handshake has succeeded.
    Done {
        /// A message that must still be sent, unwrapped.
        final_message: Option<SaslMessage>,
        /// The authenticated client on a server, or the negotiated method on a client.
        identity: Identity,
        /// Wraps and unwraps all later frames, if integrity or privacy was negotiated.
        layer: Option<Layer>,
    },
}

impl<Handshake: Send + 'static, Identity: Send + 'static> SaslStep<Handshake, Identity> {
    /// Runs blocking tasks on the calling thread until another kind of step results.
    pub(in crate::security) fn run_blocking_tasks(self) -> Result<Self, RemoteException> {
        match self {
            Self::Blocking(task) => task.run()?.run_blocking_tasks(),
            step => Ok(step),
        }
    }
}
