//! `ringcall list`: the protocols that are described, or the methods of one.

use std::io::{self, IsTerminal};

use ringcall::dynamic::{ProtoFiles, ProtoProtocol};
use ringcall_build::Comments;

use crate::output::{exit_with_usage_error, write_stdout};
use crate::schema::{get_comment_lines, require_services, resolve_protocol};

/// A longer name does not widen the other rows.
const MAX_PADDED_CHARS: usize = 200;

#[derive(clap::Args)]
pub struct Args {
    /// hdfs, ha, or a service of the given files [default: list those]
    protocol: Option<String>,

    #[command(flatten)]
    files: ProtoFiles,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let rows = collect_rows(args).unwrap_or_else(|error| exit_with_usage_error(&error));
    let width = rows.iter().map(|(name, _)| name.len()).max().unwrap_or(0).min(MAX_PADDED_CHARS);
    Ok(write_stdout(|stdout| {
        for (name, detail) in &rows {
            writeln!(stdout, "{}", format!("{name:width$}  {detail}").trim_end())?;
        }
        Ok(())
    })?)
}

/// Returns the name and the detail of each line.
fn collect_rows(Args { protocol, files }: &Args) -> anyhow::Result<Vec<(String, String)>> {
    let Some(protocol) = protocol else {
        if files.is_empty() {
            return Ok(ProtoProtocol::BUILT_IN
                .map(|(short, wire)| (short.into(), wire.into()))
                .into());
        }
        let services = require_services(files.load()?.services())?;
        return Ok(services.iter().map(|it| (it.full_name().into(), String::new())).collect());
    };
    let services = require_services(resolve_protocol(protocol, files)?.services())?;
    let is_terminal = io::stdout().is_terminal();
    let comments = Comments::new(services[0].parent_pool());
    let mut rows = Vec::new();
    for method in services.iter().flat_map(|service| service.methods()) {
        let name = if services.len() == 1 { method.name() } else { method.full_name() };
        let comment =
            get_comment_lines(&comments, &method.parent_file(), method.path()).into_iter().next();
        rows.push((name.to_owned(), comment.filter(|_| is_terminal).unwrap_or_default()));
    }
    rows.sort();
    Ok(rows)
}
