//! Maps the admin port's paths to their responses.

use std::borrow::Cow;
use std::io;
use std::net::TcpListener;
use std::sync::Arc;

use http::{Response, StatusCode, Uri};

use super::http::{HttpServer, create_response, create_text_response};
use super::jmx::JmxRenderer;
use super::monitor::Monitor;
use super::snapshot::{Snapshot, wait_for_uncounted_responses};
use crate::server::policy::ha::State;

/// `service` and `rpc_port` are parts of the JMX beans' names.
pub(crate) fn start_admin_server(
    listener: TcpListener,
    monitor: Monitor,
    service: String,
    rpc_port: u16,
) -> io::Result<HttpServer> {
    let jmx = JmxRenderer::new(service, rpc_port);
    let handle_request = move |uri: &Uri| match uri.path() {
        "/metrics" => {
            wait_for_uncounted_responses(&monitor.core_set);
            create_response(Monitor::METRICS_CONTENT_TYPE, monitor.render_metrics())
        }
        "/jmx" => {
            wait_for_uncounted_responses(&monitor.core_set);
            let pattern = get_parameter(uri, "qry");
            let body = jmx.render_beans(&Snapshot::take(&monitor.core_set), pattern.as_deref());
            create_response("application/json; charset=utf-8", body)
        }
        #[cfg(feature = "cli")]
        "/" if let snapshot = Snapshot::take(&monitor.core_set)
            && let Some(gateway) = &snapshot.gateway =>
        {
            let page = super::gateway_page::render_page(&snapshot, gateway);
            create_response("text/html; charset=utf-8", page)
        }
        "/healthz" => report_health(&monitor, get_parameter(uri, "active").is_some()),
        _ => {
            create_text_response(StatusCode::NOT_FOUND, "the pages are /metrics, /jmx and /healthz")
        }
    };
    HttpServer::start(listener, Arc::new(handle_request))
}

fn get_parameter<'a>(uri: &'a Uri, name: &str) -> Option<Cow<'a, str>> {
    let mut parameters = form_urlencoded::parse(uri.query()?.as_bytes());
    parameters.find_map(|(key, value)| (key == name).then_some(value))
}

fn report_health(monitor: &Monitor, must_be_active: bool) -> Response<String> {
    let unavailable = StatusCode::SERVICE_UNAVAILABLE;
    let has_active_upstream = (monitor.core_set.gateway.as_ref())
        .is_none_or(|gateway| gateway.upstreams.get_routing().active_index.is_some());
    match (monitor.check_health(), monitor.core_set.settings.ha.as_ref().map(|ha| ha.state())) {
        (Err(error), _) => create_text_response(unavailable, &error.to_string()),
        (Ok(()), None) if must_be_active && !has_active_upstream => {
            create_text_response(unavailable, "no upstream is active")
        }
        (Ok(()), None) => create_text_response(StatusCode::OK, "ok"),
        (Ok(()), Some(state)) if must_be_active && state != State::Active => {
            create_text_response(unavailable, &state.to_string())
        }
        (Ok(()), Some(state)) => create_text_response(StatusCode::OK, &state.to_string()),
    }
}
