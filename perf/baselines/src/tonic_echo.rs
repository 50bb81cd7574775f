//! gRPC with tonic and prost.

use std::net::SocketAddr;

use anyhow::Result;
use bytes::Bytes;
use tokio::net::TcpListener;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Channel, Endpoint, Server};
use tonic::{Request, Response, Status};

use crate::hdfs::DirectoryListing;
use crate::listing::create_listing;
use crate::{Baseline, ListDirectory, MAX_MESSAGE_BYTES};

include!(concat!(env!("OUT_DIR"), "/baselines.Bench.rs"));

pub type Client = bench_client::BenchClient<Channel>;

// Large enough that HTTP/2 flow control does not delay a large call or split it into many frames.
const WINDOW_BYTES: u32 = 16 << 20;
const FRAME_BYTES: u32 = 1 << 20;

struct Echo;

#[tonic::async_trait]
impl bench_server::Bench for Echo {
    async fn echo(&self, request: Request<Bytes>) -> Result<Response<Bytes>, Status> {
        Ok(Response::new(request.into_inner()))
    }

    async fn list(&self, path: Request<String>) -> Result<Response<DirectoryListing>, Status> {
        Ok(Response::new(create_listing(path.get_ref()).unwrap_or_default()))
    }
}

impl Baseline for Client {
    async fn serve(listener: TcpListener) -> Result<()> {
        let incoming = TcpIncoming::from(listener).with_nodelay(Some(true));
        let server = Server::builder()
            .initial_stream_window_size(WINDOW_BYTES)
            .initial_connection_window_size(WINDOW_BYTES)
            .max_frame_size(FRAME_BYTES);
        let echo =
            bench_server::BenchServer::new(Echo).max_decoding_message_size(MAX_MESSAGE_BYTES);
        Ok(server.serve_with_incoming(echo, incoming).await?)
    }

    async fn connect(address: SocketAddr) -> Result<Self> {
        let endpoint = Endpoint::from_shared(format!("http://{address}"))?
            .tcp_nodelay(true)
            .initial_stream_window_size(WINDOW_BYTES)
            .initial_connection_window_size(WINDOW_BYTES)
            .max_frame_size(FRAME_BYTES);
        Ok(Self::new(endpoint.connect().await?).max_decoding_message_size(MAX_MESSAGE_BYTES))
    }

    async fn call(&mut self, payload: Bytes) -> Result<Bytes> {
        Ok(self.echo(payload).await?.into_inner())
    }
}

impl ListDirectory for Client {
    async fn list_directory(&mut self, path: String) -> Result<DirectoryListing> {
        Ok(self.list(path).await?.into_inner())
    }
}
