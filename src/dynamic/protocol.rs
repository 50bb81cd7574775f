//! Resolves a protocol's name to its methods, from a built-in schema or from the user's files.

use std::path::PathBuf;

use prost_reflect::ServiceDescriptor;

use super::error::Error;
use super::method::ProtoMethod;
use super::protos::{Protos, find_method};
use crate::hadoop::{self, CLIENT_PROTOCOL, HA_PROTOCOL};

const SCHEMAS: [(&str, &str); 3] = [
    ("ha.proto", include_str!("../../proto/ha.proto")),
    ("hdfs.proto", include_str!("../../proto/hdfs.proto")),
    ("hdfs_types.proto", include_str!("../../proto/hdfs_types.proto")),
];

/// The files that describe a protocol. With the feature `args`, these are clap options.
#[derive(Clone, Debug, Default)]
#[cfg_attr(feature = "args", derive(clap::Args))]
#[cfg_attr(feature = "args", command(about = None, long_about = None))]
#[cfg_attr(feature = "args", group(id = "schema", args = ["proto", "protoset"], multiple = true))]
pub struct ProtoFiles {
    /// A .proto file that describes the protocol, or - for stdin
    #[cfg_attr(feature = "args", arg(long, value_name = "FILE"))]
    pub proto: Vec<PathBuf>,

    /// A directory to search for .proto files and their imports
    #[cfg_attr(feature = "args", arg(short = 'I', long, value_name = "DIR", requires = "schema"))]
    pub include: Vec<PathBuf>,

    /// A descriptor set, as `protoc --descriptor_set_out` writes it, or - for stdin
    #[cfg_attr(feature = "args", arg(long, value_name = "FILE"))]
    pub protoset: Vec<PathBuf>,
}

impl ProtoFiles {
    /// Returns whether there is neither a `.proto` file nor a descriptor set.
    pub fn is_empty(&self) -> bool {
        self.proto.is_empty() && self.protoset.is_empty()
    }

    /// Returns how many of the files are `-`, which stands for standard input.
    pub fn count_stdin_uses(&self) -> usize {
        self.proto.iter().chain(&self.protoset).filter(|path| *path == "-").count()
    }

    /// Reads the files and their imports.
    pub fn load(&self) -> Result<Protos, Error> {
        if self.count_stdin_uses() > 1 {
            return Err(Error("only one file can be read from stdin".into()));
        }
        Protos::from_loaded(ringcall_build::load(&self.proto, &self.include, &self.protoset))
    }
}

/// A protobuf protocol: its name on the wire, and its methods.
#[derive(Clone, Debug)]
pub struct ProtoProtocol {
    name: String,
    protos: Protos,
    /// The service that the protocol's name identifies, if any.
    service: Option<ServiceDescriptor>,
    is_built_in: bool,
}

impl ProtoProtocol {
    /// The short name and the wire name of each protocol that needs no files.
    pub const BUILT_IN: [(&str, &str); 2] = [("hdfs", CLIENT_PROTOCOL), ("ha", HA_PROTOCOL)];

    /// Finds the protocol `name`, which is a wire name or a short name of [`Self::BUILT_IN`].
    ///
    /// Unless `files` is empty, they describe the protocol, also a built-in one. Returns `None` if
    /// `files` is empty and the protocol is not built in.
    pub fn resolve(name: &str, files: &ProtoFiles) -> Result<Option<Self>, Error> {
        let built_in =
            Self::BUILT_IN.into_iter().find(|&(short, wire)| name == short || name == wire);
        let name = built_in.map_or(name, |(_, wire_name)| wire_name).to_owned();
        if !files.is_empty() {
            let protos = files.load()?;
            let service = protos.0.pool.get_service_by_name(&name);
            return Ok(Some(Self { name, protos, service, is_built_in: false }));
        }
        let Some((short_name, _)) = built_in else { return Ok(None) };
        let root = format!("{short_name}.proto");
        let protos = Protos::from_loaded(ringcall_build::load_texts(&root, &SCHEMAS))?;
        let service = protos.services().pop();
        Ok(Some(Self { name, protos, service, is_built_in: true }))
    }

    /// Returns the protocol's name on the wire.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Returns the service whose full name is the protocol's, or else [`Protos::services`].
    pub fn services(&self) -> Vec<ServiceDescriptor> {
        self.service.clone().map_or_else(|| self.protos.services(), |service| vec![service])
    }

    /// Finds `method` or `Service.method`.
    pub fn method(&self, name: &str) -> Result<ProtoMethod, Error> {
        let found = find_method(&self.services(), name);
        if !self.is_built_in {
            return found.or_else(|_| self.protos.method(name));
        }
        if found.is_err() && hadoop::find_method(&self.name, name).is_some() {
            return Err(Error(format!(
                "the built-in schema lacks {name}; give Hadoop's ClientNamenodeProtocol.proto with --proto"
            )));
        }
        found
    }
}
