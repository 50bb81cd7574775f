//! `ringcall call`: one call to any Hadoop IPC server, described on the command line.

use std::fs;
use std::io::{self, IsTerminal, Read};
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use ringcall::client::ClientBuilder;
use ringcall::codec::{Decode, Encode, Input, Output};
use ringcall::dynamic::{ProtoFiles, ProtoMethod, ProtoProtocol, escape_for_terminal};
use ringcall::writable::{Argument, Value};
use ringcall::{Client, Engine, Raw, config};

use crate::output::{exit_with_usage_error, write_stdout};

const DEFAULT_TOTAL_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(clap::Args)]
pub struct Args {
    /// HOST:PORT, or a nameservice of the configuration; hdfs:// in front is allowed
    #[arg(value_name = "ADDR")]
    address: String,

    /// hdfs, ha, or a protocol's name on the wire, such as ringcall.Calculator
    protocol: String,

    /// The method. With --proto, Service.method selects among services with that method
    method: String,

    /// For a protobuf method, FIELD=VALUE or FIELD:=JSON, such as src=/a or masked.perm=0755.
    /// For a Writable method, 1, 1L, 1.5, true, hello, or typed, as in String:12 or int[]:1,2
    #[arg(allow_negative_numbers = true)]
    arguments: Vec<String>,

    /// The protobuf request as JSON, or @FILE, or - for stdin
    #[arg(short, long, value_name = "JSON", conflicts_with = "arguments")]
    #[arg(allow_negative_numbers = true)]
    data: Option<String>,

    #[command(flatten)]
    files: ProtoFiles,

    /// Print on a terminal what a pipe gets: the plain JSON mapping
    #[arg(long)]
    json: bool,

    /// Print an exception's stack trace on a terminal too
    #[arg(long)]
    trace: bool,

    /// The protocol's version
    #[arg(long, value_name = "N", default_value_t = 1)]
    protocol_version: u64,

    /// The user to call as [default: $HADOOP_PROXY_USER, $HADOOP_USER_NAME, or else the process's user]
    #[arg(long, value_name = "NAME")]
    user: Option<String>,

    /// The total timeout, with all retries, such as 500ms or 10s [default: 2m]
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    timeout: Option<Duration>,

    #[command(flatten)]
    conf: config::Args,
}

/// The wire names and the request of a call.
struct Invocation {
    protocol: String,
    /// `None` for the Writable engine.
    method: Option<ProtoMethod>,
    request: Raw,
}

/// Makes the call and prints its result. Input that cannot be sent is wrong usage.
pub fn run(args: &Args) -> anyhow::Result<()> {
    let builder = configure_client(args).unwrap_or_else(|error| exit_with_usage_error(&error));
    let Invocation { protocol, method, request } =
        build_invocation(args).unwrap_or_else(|error| exit_with_usage_error(&error));
    let address = args.address.trim_start_matches("hdfs://").trim_end_matches('/');
    let client = match builder.connect(address) {
        Err(error) if error.kind() == io::ErrorKind::InvalidInput => {
            exit_with_usage_error(&error.into())
        }
        client => client?,
    };
    let (engine, name) = match &method {
        Some(method) => (Engine::Protobuf, method.name()),
        None => (Engine::Writable, args.method.as_str()),
    };
    let response = client
        .call_raw(engine, &protocol, args.protocol_version, name, request)
        .wait()
        .map_err(|error| anyhow!(format_error(&error, engine, args.trace)))?;
    print_response(response, method.as_ref(), !args.json && io::stdout().is_terminal())
        .context("the call succeeded, but its result cannot be printed")
}

fn print_response(
    response: Raw,
    method: Option<&ProtoMethod>,
    is_terminal: bool,
) -> io::Result<()> {
    write_stdout(|stdout| {
        match method {
            Some(method) if is_terminal => {
                method.write_response_for_terminal(response, &mut *stdout)?;
            }
            Some(method) => method.write_response(response, &mut *stdout)?,
            None => {
                let value = Value::decode(&mut Input::shared(&response.0));
                let value = value.map_err(io::Error::other)?;
                if is_terminal {
                    write!(stdout, "{}", escape_for_terminal(&value.to_string()))?;
                } else {
                    write!(stdout, "{value}")?;
                }
            }
        }
        writeln!(stdout)
    })
}

/// On a terminal, escapes the server's text, and omits stack frames unless `shows_trace` is set.
fn format_error(error: &ringcall::Error, engine: Engine, shows_trace: bool) -> String {
    // The message already includes the source.
    let mut text = error.to_string();
    // Each engine has its own protocols, so a forgotten `--proto` looks like a missing protocol.
    let is_unknown = error.remote().is_some_and(|it| it.message().starts_with("Unknown protocol"));
    if is_unknown && engine == Engine::Writable {
        text.insert_str(0, "no such Writable protocol (a protobuf one needs --proto): ");
    }
    if !io::stderr().is_terminal() {
        return text;
    }
    let lines = text.split('\n').filter(|line| shows_trace || !is_stack_frame(line));
    escape_for_terminal(&Vec::from_iter(lines).join("\n"))
}

/// Matches Java's `at Class.method(File.java:1)` and `... 3 more`, which are indented with tabs.
fn is_stack_frame(line: &str) -> bool {
    let text = line.trim();
    line.starts_with('\t')
        && ((text.starts_with("at ") && text.ends_with(')'))
            || (text.starts_with("... ") && text.ends_with(" more")))
}

fn configure_client(args: &Args) -> anyhow::Result<ClientBuilder> {
    let conf = args.conf.load_for_client()?;
    let mut builder = Client::builder().configuration(&conf)?;
    if let Some(user) = &args.user {
        builder = builder.user(user);
    }
    if let Some(timeout) = args.timeout {
        builder = builder.timeout(timeout).total_timeout(timeout);
    } else if !conf.contains("ipc.client.rpc-timeout.ms") {
        builder = builder.total_timeout(DEFAULT_TOTAL_TIMEOUT);
    }
    Ok(builder)
}

fn build_invocation(args: &Args) -> anyhow::Result<Invocation> {
    let data_path = args.data.as_deref().and_then(|data| match data {
        "-" => Some("-"),
        _ => data.strip_prefix('@'),
    });
    ensure!(
        data_path != Some("-") || args.files.count_stdin_uses() == 0,
        "--data and a schema file cannot both be read from stdin"
    );
    let Some(protocol) = ProtoProtocol::resolve(&args.protocol, &args.files)? else {
        ensure!(
            args.data.is_none(),
            "--data needs --proto or --protoset, because {} is not built in",
            args.protocol
        );
        let request = encode_writable_arguments(&args.arguments)?;
        return Ok(Invocation { protocol: args.protocol.clone(), method: None, request });
    };
    let method = protocol.method(&args.method)?;
    let request = match (data_path, &args.data) {
        (Some(path), _) => method.request(&read_data(path)?),
        (None, Some(json)) => method.request(json),
        (None, None) => method.request_from_fields(&args.arguments),
    };
    let request = request.map_err(|error| {
        anyhow!("{error}\n`ringcall describe {} {}` shows the fields", args.protocol, args.method)
    })?;
    Ok(Invocation { protocol: protocol.name().to_owned(), method: Some(method), request })
}

fn encode_writable_arguments(texts: &[String]) -> anyhow::Result<Raw> {
    let arguments = texts
        .iter()
        .map(|text| text.parse::<Argument>().with_context(|| format!("invalid argument {text:?}")));
    let mut request = Output::new();
    arguments.collect::<Result<Vec<_>, _>>()?.encode(&mut request)?;
    Ok(Raw(request.into_bytes()))
}

/// Reads the file at `path`, or stdin for `-`. It is UTF-8, unless a byte order mark says UTF-16.
fn read_data(path: &str) -> anyhow::Result<String> {
    let (name, result) = if path == "-" {
        let mut bytes = Vec::new();
        ("stdin", io::stdin().read_to_end(&mut bytes).map(|_| bytes))
    } else {
        (path, fs::read(path))
    };
    let bytes = result.with_context(|| format!("cannot read {name}"))?;
    let (text, encoding, has_errors) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!has_errors, "{name} is not valid {}", encoding.name());
    ensure!(!text.trim().is_empty(), "{name} is empty; an empty request is {{}}");
    Ok(text.into_owned())
}
