//! `HAServiceProtocol`, which Hadoop's failover controller and `haadmin` call.
//!
//! Its messages are declared here, so that a server builds without the `.proto` generator.

use ringcall_io::sys::clock::now_ns;
use ringcall_proto::wire::protobuf::{Empty, Message};
use ringcall_proto::{Engine, RemoteException, class};

use super::method::{Method, Protocol};
use crate::hadoop::HA_PROTOCOL;
use crate::server::policy::ha::{HighAvailability, RequestSource, State};

const HEALTH_CHECK_FAILED: &str = "org.apache.hadoop.ha.HealthCheckFailedException";
const SERVICE_FAILED: &str = "org.apache.hadoop.ha.ServiceFailedException";

#[derive(Clone, PartialEq, prost::Message)]
struct TransitionRequest {
    #[prost(message, optional, tag = "1")]
    info: Option<RequestInfo>,
}

#[derive(Clone, PartialEq, prost::Message)]
struct RequestInfo {
    #[prost(int32, optional, tag = "1")]
    source: Option<i32>,
}

#[derive(Clone, PartialEq, prost::Message)]
struct Status {
    #[prost(int32, required, tag = "1")]
    state: i32,
    #[prost(bool, optional, tag = "2")]
    is_ready: Option<bool>,
    #[prost(string, optional, tag = "3")]
    not_ready_reason: Option<String>,
}

impl Message for TransitionRequest {}
impl Message for Status {}

pub(crate) fn create_ha_protocol(ha: &HighAvailability) -> Protocol {
    Protocol::new(Engine::Protobuf, HA_PROTOCOL, 1)
        .method(create_health_method(ha.clone()))
        .method(create_status_method(ha.clone()))
        .method(create_transition_method(ha.clone(), "transitionToActive", State::Active))
        .method(create_transition_method(ha.clone(), "transitionToStandby", State::Standby))
        .method(create_transition_method(ha.clone(), "transitionToObserver", State::Observer))
}

fn create_health_method(ha: HighAvailability) -> Method {
    Method::urgent("monitorHealth", move |_, _: Empty| match ha.service().check_health() {
        Ok(()) => Ok(Empty {}),
        Err(reason) => Err(RemoteException::new(HEALTH_CHECK_FAILED, reason)),
    })
}

fn create_status_method(ha: HighAvailability) -> Method {
    Method::urgent("getServiceStatus", move |_, _: Empty| {
        let not_ready_reason = ha.service().check_ready().err();
        let is_ready = Some(not_ready_reason.is_none());
        Ok(Status { state: ha.state() as i32, is_ready, not_ready_reason })
    })
}

fn create_transition_method(ha: HighAvailability, name: &str, to: State) -> Method {
    Method::urgent(name, move |call, request: TransitionRequest| {
        call.get_policy()?.check_administrator(&call.connection.caller, now_ns())?;
        let source = match request.info.and_then(|info| info.source) {
            Some(0) => RequestSource::User,
            Some(1) => RequestSource::UserForced,
            Some(2) => RequestSource::Controller,
            _ => {
                let text = "the request lacks its required reqInfo.reqSource";
                return Err(RemoteException::new(class::INVALID_PROTOBUF, text));
            }
        };
        ha.change_state(to, |from| ha.service().transition_for_call(call, from, to, source))
            .map_err(|reason| RemoteException::new(SERVICE_FAILED, reason))?;
        Ok(Empty {})
    })
}
