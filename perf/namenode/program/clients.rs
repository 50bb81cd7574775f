//! The clients that the load generator drives. Each validates a response itself, and then returns
//! the payload.

use std::net::SocketAddr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Result, ensure};
use ringcall::client::{RemoteMethod, RemoteProtocol, Stub};
use ringcall::codec::{Encode, Output};
use ringcall::hadoop::CLIENT_PROTOCOL;
use ringcall::hadoop::hdfs::*;
use ringcall::{Bytes, CallerContext, Client, Configuration, Engine, Raw};

use super::listing::format_directory_path;

static METHODS: [RemoteMethod; 4] = [
    RemoteMethod::new("getFileInfo"),
    RemoteMethod::new("getBlockLocations"),
    RemoteMethod::new("getListing"),
    RemoteMethod::new("create"),
];
static PROTOCOL: RemoteProtocol =
    RemoteProtocol::new(Engine::Protobuf, CLIENT_PROTOCOL, 1, &METHODS);
/// The repeated sequence of calls, as indices into `METHODS`.
const SEQUENCE: [usize; 10] = [0, 1, 0, 2, 0, 1, 0, 3, 0, 1];
const LISTING_ENTRIES: usize = 10;
/// Every response of the mix contains a file's status or its blocks, and so is at least this long.
const MIN_RESPONSE_BYTES: usize = 50;

static MIX: OnceLock<Mix> = OnceLock::new();

/// The client operations that the load generator requires.
pub trait Baseline: Clone + Send + 'static {
    async fn connect(address: SocketAddr) -> Result<Self>;
    fn call(&mut self, payload: Bytes) -> impl Future<Output = Result<Bytes>> + Send;
}

/// Lists a directory with one entry for each byte of the payload.
#[derive(Clone)]
pub struct ListingClient(ClientProtocolProxy);

impl Baseline for ListingClient {
    async fn connect(address: SocketAddr) -> Result<Self> {
        Ok(Self(ClientProtocolProxy::new(&Client::builder().user("load").connect(address)?)))
    }

    async fn call(&mut self, payload: Bytes) -> Result<Bytes> {
        let response = self.0.get_listing(create_listing_request(payload.len())).await?;
        let entry_count = response.dir_list.map(|listing| listing.partial_listing.len());
        ensure!(entry_count == Some(payload.len()), "a listing has {entry_count:?} entries");
        Ok(payload)
    }
}

struct Mix {
    conf: Configuration,
    impersonates: bool,
    /// The encoded request of each of `METHODS`.
    requests: [Raw; 4],
}

/// Must be called before a [`MixClient`] connects.
pub fn configure_mix(conf: Configuration, impersonates: bool) {
    let src = String::from("/warehouse/events/day=2026-01-01/part-00000.parquet");
    let create = CreateRequest {
        src: src.clone(),
        masked: FsPermission { perm: 0o644 },
        client_name: "DFSClient_NONMAPREDUCE_1234567890_1".into(),
        create_flag: 3,
        create_parent: true,
        replication: 3,
        block_size: 128 << 20,
        crypto_protocol_version: vec![CryptoProtocolVersion::EncryptionZones.into()],
        ..CreateRequest::default()
    };
    let requests = [
        encode_request(&GetFileInfoRequest { src: src.clone() }),
        encode_request(&GetBlockLocationsRequest { src, offset: 0, length: 1280 << 20 }),
        encode_request(&create_listing_request(LISTING_ENTRIES)),
        encode_request(&create),
    ];
    MIX.get_or_init(|| Mix { conf, impersonates, requests });
}

/// Sends the calls of `SEQUENCE`. It does not decode the responses, so that it can saturate a
/// server.
#[derive(Clone)]
pub struct MixClient(Stub);

impl Baseline for MixClient {
    async fn connect(address: SocketAddr) -> Result<Self> {
        static CLIENT: OnceLock<std::io::Result<Client>> = OnceLock::new();
        static CONNECTION_COUNT: AtomicUsize = AtomicUsize::new(0);
        let mix = MIX.wait();
        let builder = Client::builder().configuration(&mix.conf)?;
        let client = CLIENT.get_or_init(|| builder.connect(address)).as_ref()?;
        // A client opens one connection per user.
        let index = CONNECTION_COUNT.fetch_add(1, Ordering::Relaxed);
        let user = format!("user{index}");
        let client = if mix.impersonates {
            let context = format!("SPARK_TASK_application_1700000000000_{index:04}_JId_1_SId_2");
            let context = CallerContext { context, signature: None };
            client.on_behalf_of(user).with_caller_context(context)
        } else {
            client.as_user(user)
        };
        // The first call completes the handshake before the load starts.
        let mut connection = Self(Stub::new(&client, &PROTOCOL));
        connection.call(Bytes::new()).await?;
        Ok(connection)
    }

    async fn call(&mut self, payload: Bytes) -> Result<Bytes> {
        static CALL_COUNT: AtomicUsize = AtomicUsize::new(0);
        let method = SEQUENCE[CALL_COUNT.fetch_add(1, Ordering::Relaxed) % SEQUENCE.len()];
        let Raw(response) = self.0.call(method, &MIX.wait().requests[method]).await?;
        ensure!(response.len() >= MIN_RESPONSE_BYTES, "a response has {} bytes", response.len());
        Ok(payload)
    }
}

fn create_listing_request(entry_count: usize) -> GetListingRequest {
    GetListingRequest { src: format_directory_path(entry_count), ..GetListingRequest::default() }
}

fn encode_request(request: &impl Encode) -> Raw {
    let mut output = Output::new();
    request.encode(&mut output).expect("a protobuf message always encodes");
    Raw(output.into_bytes())
}
