//! An async method that appends to a file through io_uring, and responds once the bytes are on disk.
//!
//! ```sh
//! cargo run --example append -- --file journal.log
//! ```
//!
//! The protocol is `ringcall.Journal`, version 1, with `Empty append(BytesValue)`.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Context;
use clap::Parser;
use ringcall::protobuf::{BytesValue, Empty};
use ringcall::{Bytes, Call, Engine, IoMode, Method, Protocol, Server, logging};
use tokio_uring::fs::OpenOptions;

#[derive(Parser)]
struct Args {
    /// Where to accept calls.
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:9009")]
    listen: String,
    /// The file to append to. It is created if it does not exist.
    #[arg(long)]
    file: PathBuf,
    /// auto, uring or epoll. Under epoll the server refuses to start.
    #[arg(long, default_value_t)]
    io: IoMode,
}

fn main() -> ExitCode {
    logging::run(serve)
}

fn serve() -> anyhow::Result<()> {
    let Args { listen, file, io } = Args::parse();
    create_file(&file).with_context(|| format!("cannot create {}", file.display()))?;

    let method = Method::asynchronous("append", async move |_: &Call, record: BytesValue| {
        append_record(&file, record.value).await?;
        Ok(Empty {})
    });
    let journal = Protocol::new(Engine::Protobuf, "ringcall.Journal", 1);
    let server = Server::builder()
        .io_mode(io)
        .protocol(journal.method(method.needs_uring()))
        .start(listen)?;
    logging::write_stdout(format_args!("listening on {}", server.local_addr()));
    loop {
        std::thread::park();
    }
}

/// A new file survives a crash only once its directory is synced too.
fn create_file(path: &Path) -> io::Result<()> {
    File::options().create(true).append(true).open(path)?;
    let path = path.canonicalize()?;
    File::open(path.parent().unwrap_or(&path))?.sync_all()
}

/// A tokio-uring file belongs to one core's runtime, so each call opens its own. In append mode the
/// kernel ignores the offset, and keeps the records of concurrent calls apart.
async fn append_record(path: &Path, record: Bytes) -> io::Result<()> {
    let file = OpenOptions::new().append(true).open(path).await?;
    let (written, _) = file.write_all_at(Vec::from(record), 0).await;
    written?;
    file.sync_data().await?;
    file.close().await
}
