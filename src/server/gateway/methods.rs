//! The methods that have their own metrics. Clients choose the names, so their number is bounded.

use parking_lot::Mutex;
use ringcall_proto::{Engine, Target};

use crate::hadoop::{CLIENT_METHODS, find_method};
use crate::server::types::{RouteId, UNKNOWN_ROUTE};

/// The route of the wrapped frames of token connections.
pub(crate) const WRAPPED_ROUTE: RouteId = 1;
/// The number of routes, which includes one for each of `ClientProtocol`'s methods.
pub(crate) const ROUTE_COUNT: usize = 256;

/// The protocol and method of each [`RouteId`].
pub(crate) struct MethodRegistry(Mutex<Vec<(String, String)>>);

/// What the wrapped frames of token connections are counted and logged as.
pub(crate) fn create_wrapped_target() -> Target {
    Target {
        engine: Engine::Protobuf,
        protocol: "token".into(),
        version: 0,
        method: "wrapped".into(),
    }
}

impl MethodRegistry {
    pub(crate) fn new() -> Self {
        let Target { protocol, method, .. } = create_wrapped_target();
        Self(Mutex::new(vec![("unknown".into(), "unknown".into()), (protocol, method)]))
    }

    /// Returns [`UNKNOWN_ROUTE`] if the method has no route. One of `ClientProtocol` always gets a
    /// route. Any other gets one, while there are free ones, once a call of it `has_succeeded`.
    pub(crate) fn find_route(&self, target: &Target, has_succeeded: bool) -> RouteId {
        let Target { protocol, method, .. } = target;
        let mut names = self.0.lock();
        // A client may use the names of the wrapped route, but its calls must not take that route.
        let is_match = |&route: &RouteId| (&names[route].0, &names[route].1) == (protocol, method);
        if let Some(route) = (WRAPPED_ROUTE + 1..names.len()).find(is_match) {
            return route;
        }
        let count_others = || names.iter().filter(|name| find_method(&name.0, &name.1).is_none());
        if find_method(protocol, method).is_none()
            && !(has_succeeded && count_others().count() + CLIENT_METHODS.len() < ROUTE_COUNT)
        {
            return UNKNOWN_ROUTE;
        }
        names.push((protocol.clone(), method.clone()));
        names.len() - 1
    }

    pub(crate) fn list_names(&self) -> Vec<(String, String)> {
        self.0.lock().clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hadoop::CLIENT_PROTOCOL;

    #[test]
    fn other_methods_cannot_take_the_routes_of_client_protocol() {
        let registry = MethodRegistry::new();
        let find_route = |protocol: &str, method: String, has_succeeded| {
            let target = Target { protocol: protocol.into(), method, ..create_wrapped_target() };
            registry.find_route(&target, has_succeeded)
        };
        assert_eq!(find_route("Other", "failing".into(), false), UNKNOWN_ROUTE);
        assert_eq!(find_route("token", "wrapped".into(), false), UNKNOWN_ROUTE);
        for index in 0..1000 {
            find_route("Other", index.to_string(), true);
        }
        for info in CLIENT_METHODS {
            assert_ne!(find_route(CLIENT_PROTOCOL, info.name.into(), false), UNKNOWN_ROUTE);
        }
        assert_eq!(registry.list_names().len(), ROUTE_COUNT);
    }
}
