//! tarpc over TCP, with bincode.

use std::net::SocketAddr;

use anyhow::Result;
use bytes::Bytes;
use futures_util::StreamExt;
use tarpc::context::{self, Context};
use tarpc::serde_transport;
use tarpc::server::{BaseChannel, Channel};
use tarpc::tokio_serde::formats::Bincode;
use tarpc::tokio_util::codec::{Framed, LengthDelimitedCodec};
use tokio::net::{TcpListener, TcpStream};

use crate::hdfs::DirectoryListing;
use crate::listing::create_listing;
use crate::{Baseline, ListDirectory, MAX_MESSAGE_BYTES};

#[tarpc::service]
pub trait Bench {
    async fn echo(payload: Bytes) -> Bytes;
    async fn list(path: String) -> Option<DirectoryListing>;
}

#[derive(Clone)]
struct Echo;

impl Bench for Echo {
    async fn echo(self, _: Context, payload: Bytes) -> Bytes {
        payload
    }

    async fn list(self, _: Context, path: String) -> Option<DirectoryListing> {
        create_listing(&path)
    }
}

impl Baseline for BenchClient {
    async fn serve(listener: TcpListener) -> Result<()> {
        loop {
            let (stream, _) = listener.accept().await?;
            let transport = serde_transport::new(framed(stream)?, Bincode::default());
            let channel = BaseChannel::with_defaults(transport);
            tokio::spawn(channel.execute(Echo.serve()).for_each(|call| async {
                tokio::spawn(call);
            }));
        }
    }

    async fn connect(address: SocketAddr) -> Result<Self> {
        let stream = TcpStream::connect(address).await?;
        let transport = serde_transport::new(framed(stream)?, Bincode::default());
        Ok(Self::new(tarpc::client::Config::default(), transport).spawn())
    }

    async fn call(&mut self, payload: Bytes) -> Result<Bytes> {
        Ok(self.echo(context::current(), payload).await?)
    }
}

impl ListDirectory for BenchClient {
    async fn list_directory(&mut self, path: String) -> Result<DirectoryListing> {
        Ok(self.list(context::current(), path).await?.unwrap_or_default())
    }
}

fn framed(stream: TcpStream) -> Result<Framed<TcpStream, LengthDelimitedCodec>> {
    stream.set_nodelay(true)?;
    Ok(LengthDelimitedCodec::builder().max_frame_length(MAX_MESSAGE_BYTES).new_framed(stream))
}
