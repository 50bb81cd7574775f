//! The two protocols through which Hadoop's clients ask a server what it serves.

use std::sync::Arc;

use super::method::{Method, Protocol};
use crate::call::Call;
use ringcall_proto::wire::protobuf;
use ringcall_proto::wire::writable::ProtocolSignature;
use ringcall_proto::wire::writable::generated::{Arguments, Returned, fingerprint};
use ringcall_proto::{Engine, ErrorCode, RemoteException, class};

const META_INFO: &str = "org.apache.hadoop.ipc.ProtocolMetaInfoPB";
const VERSIONED: &str = "org.apache.hadoop.ipc.VersionedProtocol";

/// Hadoop's `RPC.RpcKind`.
const RPC_KINDS: [(&str, Option<Engine>); 3] = [
    ("RPC_BUILTIN", None),
    ("RPC_WRITABLE", Some(Engine::Writable)),
    ("RPC_PROTOCOL_BUFFER", Some(Engine::Protobuf)),
];

/// The protocols that describe those `registered`. One that would describe nothing is left out, so
/// that a gateway forwards its calls; so is one that the user serves.
pub(crate) fn create_meta_protocols(registered: &[Protocol]) -> Vec<Protocol> {
    let catalog = Arc::new(Catalog::new(registered));
    let has_writable = registered.iter().any(|protocol| protocol.engine == Engine::Writable);
    let meta_info = (!registered.is_empty()).then(|| create_meta_info_protocol(&catalog));
    let versioned = has_writable.then(|| create_versioned_protocol(&catalog));
    let is_registered = |meta: &Protocol| registered.iter().any(|other| other.name == meta.name);
    meta_info.into_iter().chain(versioned).filter(|meta| !is_registered(meta)).collect()
}

fn create_meta_info_protocol(catalog: &Arc<Catalog>) -> Protocol {
    let versions = catalog.clone();
    let signatures = catalog.clone();
    Protocol::new(Engine::Protobuf, META_INFO, 1)
        .method(
            Method::inline("getProtocolVersions", move |_, query| versions.list_versions(query))
                .read_only(),
        )
        .method(
            Method::inline("getProtocolSignature", move |_, query| {
                signatures.list_signatures(query)
            })
            .read_only(),
        )
}

type SignatureArguments = (String, (i64, (i32, ())));

fn create_versioned_protocol(catalog: &Arc<Catalog>) -> Protocol {
    let versions = catalog.clone();
    let signatures = catalog.clone();
    let version = move |call: &Call, _: Arguments<(String, (i64, ()))>| {
        Ok(Returned(versions.get_connection_protocol(call)?.version.cast_signed()))
    };
    let signature = move |call: &Call, request: Arguments<SignatureArguments>| {
        let (_protocol, (_version, (client_fingerprint, ()))) = request.0;
        let entry = signatures.get_connection_protocol(call)?;
        let methods = (client_fingerprint != entry.fingerprint).then(|| entry.hashes.clone());
        Ok(Returned(ProtocolSignature { version: entry.version.cast_signed(), methods }))
    };
    Protocol::new(Engine::Writable, VERSIONED, 0)
        .method(Method::inline("getProtocolVersion", version).read_only())
        .method(Method::inline("getProtocolSignature", signature).read_only())
}

/// What the server serves, by rising version.
struct Catalog(Vec<Entry>);

struct Entry {
    engine: Engine,
    name: String,
    java_interface: Option<String>,
    version: u64,
    /// Sorted.
    hashes: Vec<i32>,
    fingerprint: i32,
}

impl Catalog {
    fn new(registered: &[Protocol]) -> Self {
        let mut entries = Vec::from_iter(registered.iter().map(|protocol| {
            let mut hashes = protocol.hashes.clone();
            hashes.sort_unstable();
            Entry {
                engine: protocol.engine,
                name: protocol.name.clone(),
                java_interface: protocol.java_interface.clone(),
                version: protocol.version,
                fingerprint: fingerprint(hashes.iter().copied()),
                hashes,
            }
        }));
        entries.sort_by_key(|entry| entry.version);
        Self(entries)
    }

    /// The highest version of the Writable protocol that the call's connection was opened for.
    fn get_connection_protocol(&self, call: &Call) -> Result<&Entry, RemoteException> {
        let name = call.connection_protocol().unwrap_or_default();
        let found =
            self.0.iter().rfind(|entry| entry.engine == Engine::Writable && entry.name == name);
        found.ok_or_else(|| {
            let text = format!(
                "the connection's protocol {name:?} is not a Writable protocol of this server"
            );
            RemoteException::new(class::RPC_SERVER, text).with_code(ErrorCode::RpcServer)
        })
    }

    /// Every version of the protocol requested for. Java asks by the name of its interface.
    fn find_versions(&self, query: &Query) -> Result<Vec<&Entry>, RemoteException> {
        let requested = require_field(&query.protocol, "protocol")?;
        let known = self.0.iter().find(|entry| {
            entry.name == requested || entry.java_interface.as_deref() == Some(requested)
        });
        let known = known
            .ok_or_else(|| RemoteException::new("java.lang.ClassNotFoundException", requested))?;
        Ok(self.0.iter().filter(|entry| entry.name == known.name).collect())
    }

    fn list_versions(&self, query: Query) -> Result<VersionsByKind, RemoteException> {
        let entries = self.find_versions(&query)?;
        let kinds = RPC_KINDS.into_iter().map(|(rpc_kind, engine)| {
            let of_kind = entries.iter().filter(|entry| Some(entry.engine) == engine);
            Versions {
                rpc_kind: rpc_kind.into(),
                versions: of_kind.map(|entry| entry.version).collect(),
            }
        });
        Ok(VersionsByKind { kinds: kinds.filter(|kind| !kind.versions.is_empty()).collect() })
    }

    fn list_signatures(&self, query: Query) -> Result<Signatures, RemoteException> {
        let requested = require_field(&query.rpc_kind, "rpcKind")?;
        let (_, engine) =
            RPC_KINDS.into_iter().find(|(name, _)| *name == requested).ok_or_else(|| {
                RemoteException::new(
                    class::ILLEGAL_ARGUMENT,
                    format!("{requested:?} is not an rpcKind"),
                )
            })?;
        let entries =
            self.find_versions(&query)?.into_iter().filter(|entry| Some(entry.engine) == engine);
        let signatures = entries.map(|entry| Signature {
            version: entry.version,
            methods: entry.hashes.iter().map(|hash| hash.cast_unsigned()).collect(),
        });
        Ok(Signatures { signatures: signatures.collect() })
    }
}

fn require_field<'a>(field: &'a Option<String>, name: &str) -> Result<&'a str, RemoteException> {
    let missing = || RemoteException::new(class::INVALID_PROTOBUF, format!("{name} is missing"));
    field.as_deref().ok_or_else(missing)
}

/// The request of both of `ProtocolMetaInfoPB`'s methods. Only the one for signatures has a kind.
#[derive(prost::Message)]
struct Query {
    #[prost(string, optional, tag = "1")]
    protocol: Option<String>,
    #[prost(string, optional, tag = "2")]
    rpc_kind: Option<String>,
}

#[derive(prost::Message)]
struct VersionsByKind {
    #[prost(message, repeated, tag = "1")]
    kinds: Vec<Versions>,
}

#[derive(prost::Message)]
struct Versions {
    #[prost(string, required, tag = "1")]
    rpc_kind: String,
    #[prost(uint64, repeated, packed = "false", tag = "2")]
    versions: Vec<u64>,
}

#[derive(prost::Message)]
struct Signatures {
    #[prost(message, repeated, tag = "1")]
    signatures: Vec<Signature>,
}

#[derive(prost::Message)]
struct Signature {
    #[prost(uint64, required, tag = "1")]
    version: u64,
    #[prost(uint32, repeated, packed = "false", tag = "2")]
    methods: Vec<u32>,
}

impl protobuf::Message for Query {}
impl protobuf::Message for VersionsByKind {}
impl protobuf::Message for Signatures {}
