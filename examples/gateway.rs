//! A gateway that forwards any protocol of both engines to one service, as the calling user.
//!
//! ```sh
//! cargo run --example gateway -- --listen 127.0.0.1:8021 --upstream 127.0.0.1:8020
//! ```

use std::process::ExitCode;

use clap::Parser;
use ringcall::{Client, Error, IoMode, Raw, Reply, Server, logging};

#[derive(Parser)]
struct Args {
    /// Where to accept calls.
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:9010")]
    listen: String,
    /// The server to forward them to.
    #[arg(long, value_name = "ADDR")]
    upstream: String,
    /// auto, uring or epoll.
    #[arg(long, default_value_t)]
    io: IoMode,
}

fn main() -> ExitCode {
    logging::run(serve)
}

fn serve() -> anyhow::Result<()> {
    let args = Args::parse();
    let upstream = Client::builder().user("gateway").io_mode(args.io).connect(args.upstream)?;

    // No thread waits for a call: the client's I/O thread sends each reply. Every user gets
    // connections of their own, which close after the idle timeout. `forward` keeps the caller's
    // IDs and state ID, so that retry caches and observer reads work as without a gateway.
    let forward = move |request: Raw, reply: Reply<Raw>| {
        let call = reply.call();
        let response = upstream.as_user(call.user()).forward(call, request);
        response.on_completion(move |result| reply.send(result.map_err(Error::pass_through)));
    };

    let server = Server::builder().io_mode(args.io).fallback(forward).start(args.listen)?;
    logging::write_stdout(format_args!("listening on {}", server.local_addr()));
    loop {
        std::thread::park();
    }
}
