//! Resolves the build script's service settings against the services in the `.proto` files.

use std::collections::HashMap;

use prost_reflect::{DescriptorPool, MethodDescriptor, ServiceDescriptor};

use crate::error::Error;
use crate::load::Sources;
use crate::names;
use crate::options::{ExecutionMode, MethodOption};

/// The method name that selects every method of a service.
const WILDCARD: &str = "*";

/// The build script's service settings, with service and method names not yet resolved.
#[derive(Clone, Debug, Default)]
pub(crate) struct ServiceSettings {
    /// Service name, protocol name and protocol version.
    pub(crate) protocols: Vec<(String, String, u64)>,
    /// Service name and Java class name.
    pub(crate) java_interfaces: Vec<(String, String)>,
    /// Service name, method name and option.
    pub(crate) method_options: Vec<(String, String, MethodOption)>,
}

pub(crate) struct Service {
    pub(crate) descriptor: ServiceDescriptor,
    pub(crate) protocol: String,
    pub(crate) version: u64,
    pub(crate) java_interface: Option<String>,
    pub(crate) methods: Vec<Method>,
}

pub(crate) struct Method {
    pub(crate) descriptor: MethodDescriptor,
    /// The options of the lists that name this method.
    named_options: Vec<MethodOption>,
    /// The options of the lists that contain the wildcard. They are the same for a whole service.
    wildcard_options: Vec<MethodOption>,
}

impl ServiceSettings {
    /// Returns the services of the root files, and the imported services that a setting names.
    pub(crate) fn resolve_services(&self, sources: &Sources) -> Result<Vec<Service>, Error> {
        let mut services: Vec<_> = sources.pool.services().map(Service::new).collect();
        let mut is_selected: Vec<_> = (sources.pool.services())
            .map(|service| sources.roots.contains(&service.parent_file()))
            .collect();
        let mut select_service =
            |name| find_service(&sources.pool, name).inspect(|&index| is_selected[index] = true);
        for (service, protocol, version) in &self.protocols {
            let service = &mut services[select_service(service)?];
            service.protocol = protocol.clone();
            service.version = *version;
        }
        for (service, class) in &self.java_interfaces {
            services[select_service(service)?].java_interface = Some(class.clone());
        }
        for (service, method, option) in &self.method_options {
            let service = &mut services[select_service(service)?];
            if method == WILDCARD {
                for Method { descriptor, wildcard_options, .. } in &mut service.methods {
                    add_option(descriptor, wildcard_options, *option)?;
                }
            } else {
                let Method { descriptor, named_options, .. } = service.find_method(method)?;
                add_option(descriptor, named_options, *option)?;
            }
        }
        services.retain(|service| is_selected[service.descriptor.index()]);
        for service in &services {
            service.validate_methods()?;
        }
        Ok(services)
    }
}

/// Returns the index in `pool` of the only service whose simple or full name is `name`.
fn find_service(pool: &DescriptorPool, name: &str) -> Result<usize, Error> {
    let has_name =
        |service: &ServiceDescriptor| [service.name(), service.full_name()].contains(&name);
    let matches: Vec<_> = pool.services().filter(has_name).collect();
    if let [service] = &matches[..] {
        return Ok(service.index());
    }
    let subject = if matches.is_empty() { "no service is" } else { "several services are" };
    let defined: Vec<_> = pool.services().map(|service| service.full_name().to_owned()).collect();
    Err(Error::new(format!("{subject} named {name}; the files define [{}]", defined.join(", "))))
}

impl Service {
    fn new(descriptor: ServiceDescriptor) -> Self {
        let protocol = descriptor.full_name().to_owned();
        let methods = descriptor
            .methods()
            .map(|descriptor| Method {
                descriptor,
                named_options: vec![],
                wildcard_options: vec![],
            })
            .collect();
        Self { descriptor, protocol, version: 1, java_interface: None, methods }
    }

    fn find_method(&mut self, name: &str) -> Result<&mut Method, Error> {
        let service = &self.descriptor;
        self.methods.iter_mut().find(|method| method.descriptor.name() == name).ok_or_else(|| {
            let defined: Vec<_> =
                service.methods().map(|method| method.name().to_owned()).collect();
            Error::new(format!(
                "service {} has no method {name}; it has [{}]",
                service.full_name(),
                defined.join(", ")
            ))
        })
    }

    /// Rejects streaming methods, and methods whose Rust names collide.
    fn validate_methods(&self) -> Result<(), Error> {
        let mut names_by_identifier = HashMap::new();
        for Method { descriptor, .. } in &self.methods {
            let name = descriptor.full_name();
            if descriptor.is_client_streaming() || descriptor.is_server_streaming() {
                return Err(Error::new(format!(
                    "{name} is a streaming method, which Hadoop RPC does not support"
                )));
            }
            let identifier = names::to_method_name(descriptor);
            if let Some(earlier) = names_by_identifier.insert(identifier.clone(), name) {
                return Err(Error::new(format!(
                    "{earlier} and {name} both map to the Rust method `{identifier}`"
                )));
            }
        }
        Ok(())
    }
}

impl Method {
    /// Returns whether `option` is set, directly or by implication.
    pub(crate) fn has_option(&self, option: MethodOption) -> bool {
        self.iter_options().any(|other| other == option || other.get_implied() == option)
    }

    pub(crate) fn get_execution_mode(&self) -> ExecutionMode {
        let mode = self.iter_options().find_map(|option| match option.get_implied() {
            MethodOption::Mode(mode) => Some(mode),
            _ => None,
        });
        mode.unwrap_or(ExecutionMode::Queued)
    }

    /// Iterates over the effective options. A named option overrides a conflicting wildcard option.
    fn iter_options(&self) -> impl Iterator<Item = MethodOption> {
        let defaults = self.wildcard_options.iter().filter(|&&default| {
            !self.named_options.iter().any(|named| named.conflicts_with(default))
        });
        self.named_options.iter().chain(defaults).copied()
    }
}

/// Adds `option` to `options` of `method`, or fails if it conflicts with one of them.
fn add_option(
    method: &MethodDescriptor,
    options: &mut Vec<MethodOption>,
    option: MethodOption,
) -> Result<(), Error> {
    if let Some(earlier) = options.iter().find(|earlier| earlier.conflicts_with(option)) {
        let name = method.full_name();
        return Err(Error::new(format!("{name} cannot be both `{earlier}` and `{option}`")));
    }
    options.push(option);
    Ok(())
}
