//! Finds the methods that a set of `.proto` files defines.

use std::path::PathBuf;

use prost_reflect::{MethodDescriptor, ServiceDescriptor};
use ringcall_build::Sources;

use super::error::Error;
use super::method::ProtoMethod;

/// The services of some `.proto` files.
#[derive(Clone, Debug)]
pub struct Protos(pub(super) Sources);

impl Protos {
    /// Parses `files`. Imports are searched in `includes`, then in the directories of `files`.
    pub fn load(files: &[PathBuf], includes: &[PathBuf]) -> Result<Self, Error> {
        Self::from_loaded(ringcall_build::load(files, includes, &[]))
    }

    pub(super) fn from_loaded(
        result: Result<Sources, ringcall_build::Error>,
    ) -> Result<Self, Error> {
        result.map(Self).map_err(|error| Error(error.to_string()))
    }

    /// Returns the services of the loaded files, or if they have none, those of their imports.
    pub fn services(&self) -> Vec<ServiceDescriptor> {
        let own: Vec<_> = self.0.roots.iter().flat_map(|file| file.services()).collect();
        if own.is_empty() { self.0.pool.services().collect() } else { own }
    }

    /// Finds `method`, `Service.method` or `package.Service.method`. Imported files are searched
    /// only if the loaded files themselves have no match.
    pub fn method(&self, name: &str) -> Result<ProtoMethod, Error> {
        find_method(&self.services(), name)
            .or_else(|_| find_method(&Vec::from_iter(self.0.pool.services()), name))
    }
}

pub(super) fn find_method(
    services: &[ServiceDescriptor],
    name: &str,
) -> Result<ProtoMethod, Error> {
    let all: Vec<_> = services.iter().flat_map(ServiceDescriptor::methods).collect();
    let suffix = format!(".{name}");
    let found: Vec<_> = (all.iter())
        .filter(|method| method.full_name() == name || method.full_name().ends_with(&suffix))
        .collect();
    match found[..] {
        [method] if method.is_client_streaming() || method.is_server_streaming() => {
            Err(Error(format!("{name} is a streaming method, which Hadoop RPC does not support")))
        }
        [method] => Ok(ProtoMethod(method.clone())),
        [] if all.is_empty() => Err(Error("the .proto files define no service method".into())),
        [] => {
            let known: Vec<_> = all.iter().map(MethodDescriptor::name).collect();
            Err(Error(format!("no service has a method {name}; there are {}", known.join(", "))))
        }
        _ => {
            let names: Vec<_> = found.iter().map(|method| method.full_name()).collect();
            Err(Error(format!("{name} is ambiguous; write one of {}", names.join(", "))))
        }
    }
}
