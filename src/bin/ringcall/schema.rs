//! What `ringcall list` and `ringcall describe` both read from a protocol's schema.

use anyhow::Context;
use ringcall::dynamic::prost_reflect::{FileDescriptor, ServiceDescriptor};
use ringcall::dynamic::{ProtoFiles, ProtoProtocol, escape_for_terminal};
use ringcall_build::Comments;

/// Finds the protocol `name`, which must be built in unless `files` describe it.
pub fn resolve_protocol(name: &str, files: &ProtoFiles) -> anyhow::Result<ProtoProtocol> {
    ProtoProtocol::resolve(name, files)?.with_context(|| {
        let names = ProtoProtocol::BUILT_IN.map(|(short_name, _)| short_name).join(", ");
        format!("{name} is not a built-in protocol ({names}); give --proto or --protoset")
    })
}

/// Fails if `services` is empty. They all belong to one pool.
pub fn require_services(
    services: Vec<ServiceDescriptor>,
) -> anyhow::Result<Vec<ServiceDescriptor>> {
    anyhow::ensure!(!services.is_empty(), "the .proto files define no service");
    Ok(services)
}

/// Returns the lines of the comment above the definition at `path` in `file`.
pub fn get_comment_lines(
    comments: &Comments<'_>,
    file: &FileDescriptor,
    path: &[i32],
) -> Vec<String> {
    let lines = comments.get_text(file, path).lines();
    // Each line of a Javadoc comment starts with an asterisk.
    let lines = lines.map(|line| line.trim_start_matches([' ', '\t', '*']).trim_end());
    lines.filter(|line| !line.is_empty()).map(escape_for_terminal).collect()
}
