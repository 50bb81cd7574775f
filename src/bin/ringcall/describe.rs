//! `ringcall describe`: a method's messages in `.proto` syntax, and a template of its request.

use std::collections::HashSet;
use std::io::{self, Write};

use ringcall::dynamic::prost_reflect::{
    EnumDescriptor, FieldDescriptor, FileDescriptor, Kind, MessageDescriptor, MethodDescriptor,
    ServiceDescriptor, Syntax,
};
use ringcall::dynamic::{ProtoFiles, ProtoMethod, escape_for_terminal};
use ringcall::hadoop::{self, MethodClass};
use ringcall_build::Comments;

use crate::output::{exit_with_usage_error, write_stdout};
use crate::schema::{get_comment_lines, require_services, resolve_protocol};

#[derive(clap::Args)]
pub struct Args {
    /// hdfs, ha, or a service of the given files
    protocol: String,

    /// The method [default: print the signature of each]
    method: Option<String>,

    /// Print only the request template, as `ringcall call --data` takes it
    #[arg(long, requires = "method")]
    template: bool,

    #[command(flatten)]
    files: ProtoFiles,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let protocol = resolve_protocol(&args.protocol, &args.files)
        .unwrap_or_else(|error| exit_with_usage_error(&error));
    let Some(method) = &args.method else {
        let services = require_services(protocol.services())
            .unwrap_or_else(|error| exit_with_usage_error(&error));
        let comments = &Comments::new(services[0].parent_pool());
        return Ok(write_stdout(|stdout| {
            services.iter().try_for_each(|service| write_service(stdout, comments, service))
        })?);
    };
    let method =
        protocol.method(method).unwrap_or_else(|error| exit_with_usage_error(&error.into()));
    Ok(write_stdout(|stdout| {
        if !args.template {
            let comments = &Comments::new(method.descriptor().parent_pool());
            write_method(stdout, comments, protocol.name(), &method)?;
            writeln!(stdout, "\nRequest template (null leaves a field unset):")?;
        }
        method.write_request_template(&mut *stdout)?;
        writeln!(stdout)
    })?)
}

fn write_service(
    output: &mut dyn Write,
    comments: &Comments<'_>,
    service: &ServiceDescriptor,
) -> io::Result<()> {
    write_comment(output, comments, "", &service.parent_file(), service.path())?;
    writeln!(output, "service {} {{", service.name())?;
    for method in service.methods() {
        write_comment(output, comments, "  ", &method.parent_file(), method.path())?;
        writeln!(output, "  {}", format_signature(&method))?;
    }
    writeln!(output, "}}")
}

fn write_method(
    output: &mut dyn Write,
    comments: &Comments<'_>,
    protocol: &str,
    method: &ProtoMethod,
) -> io::Result<()> {
    let method = method.descriptor();
    write_comment(output, comments, "", &method.parent_file(), method.path())?;
    if let Some(info) = hadoop::find_method(protocol, method.name()) {
        writeln!(output, "// {}", describe_class(info.class))?;
    }
    writeln!(output, "{}", format_signature(method))?;
    for kind in collect_types(method) {
        writeln!(output)?;
        match kind {
            Kind::Enum(enumeration) => write_enum(output, comments, &enumeration)?,
            Kind::Message(message) => write_message(output, comments, &message)?,
            _ => {}
        }
    }
    Ok(())
}

fn describe_class(class: MethodClass) -> &'static str {
    match class {
        MethodClass::CoordinatedRead | MethodClass::UncoordinatedRead => {
            "A read, which an observer can serve."
        }
        MethodClass::ActiveRead => "A read that only the active NameNode serves.",
        MethodClass::AtMostOnce => "A write that runs at most once, even if it is resent.",
        MethodClass::IdempotentWrite => "An idempotent write.",
    }
}

fn format_signature(method: &MethodDescriptor) -> String {
    let [request, response] =
        [method.input(), method.output()].map(|message| format_type(&Kind::Message(message)));
    format!("rpc {}({request}) returns ({response});", method.name())
}

/// Returns the messages and enums that `method` uses, depth first and each once: those of the
/// request, then those of the response. The types of `google.protobuf` are left out.
fn collect_types(method: &MethodDescriptor) -> Vec<Kind> {
    let mut types = Vec::new();
    let mut visited = HashSet::new();
    let mut pending = vec![Kind::Message(method.output()), Kind::Message(method.input())];
    while let Some(kind) = pending.pop() {
        let full_name = match &kind {
            Kind::Message(message) => message.full_name(),
            Kind::Enum(enumeration) => enumeration.full_name(),
            _ => continue,
        };
        if full_name.starts_with("google.protobuf.") || !visited.insert(full_name.to_owned()) {
            continue;
        }
        if let Kind::Message(message) = &kind {
            pending
                .extend(Vec::from_iter(message.fields()).iter().rev().map(FieldDescriptor::kind));
        }
        if kind.as_message().is_none_or(|it| !it.is_map_entry()) {
            types.push(kind);
        }
    }
    types
}

fn write_message(
    output: &mut dyn Write,
    comments: &Comments<'_>,
    message: &MessageDescriptor,
) -> io::Result<()> {
    write_comment(output, comments, "", &message.parent_file(), message.path())?;
    writeln!(output, "message {} {{", format_type(&Kind::Message(message.clone())))?;
    let oneofs: Vec<_> = message.oneofs().filter(|oneof| !oneof.is_synthetic()).collect();
    for field in message.fields() {
        if field.containing_oneof().is_none_or(|oneof| !oneofs.contains(&oneof)) {
            write_field(output, comments, "  ", get_label(&field), &field)?;
        }
    }
    for oneof in oneofs {
        writeln!(output, "  oneof {} {{", oneof.name())?;
        for field in oneof.fields() {
            write_field(output, comments, "    ", "", &field)?;
        }
        writeln!(output, "  }}")?;
    }
    writeln!(output, "}}")
}

fn get_label(field: &FieldDescriptor) -> &'static str {
    let is_proto2 = field.parent_file().syntax() == Syntax::Proto2;
    match field {
        _ if field.is_map() => "",
        _ if field.is_list() => "repeated ",
        _ if field.is_required() => "required ",
        _ if is_proto2 || field.field_descriptor_proto().proto3_optional() => "optional ",
        _ => "",
    }
}

fn write_field(
    output: &mut dyn Write,
    comments: &Comments<'_>,
    indent: &str,
    label: &str,
    field: &FieldDescriptor,
) -> io::Result<()> {
    write_comment(output, comments, indent, &field.parent_file(), field.path())?;
    let kind = field.kind();
    write!(output, "{indent}{label}{} {} = {}", format_type(&kind), field.name(), field.number())?;
    match &field.field_descriptor_proto().default_value {
        Some(value) if kind == Kind::String => write!(output, " [default = {value:?}]")?,
        Some(value) => write!(output, " [default = {}]", escape_for_terminal(value))?,
        None => {}
    }
    writeln!(output, ";")
}

fn write_enum(
    output: &mut dyn Write,
    comments: &Comments<'_>,
    enumeration: &EnumDescriptor,
) -> io::Result<()> {
    write_comment(output, comments, "", &enumeration.parent_file(), enumeration.path())?;
    writeln!(output, "enum {} {{", format_type(&Kind::Enum(enumeration.clone())))?;
    for value in enumeration.values() {
        write_comment(output, comments, "  ", &value.parent_file(), value.path())?;
        writeln!(output, "  {} = {};", value.name(), value.number())?;
    }
    writeln!(output, "}}")
}

fn write_comment(
    output: &mut dyn Write,
    comments: &Comments<'_>,
    indent: &str,
    file: &FileDescriptor,
    path: &[i32],
) -> io::Result<()> {
    get_comment_lines(comments, file, path)
        .iter()
        .try_for_each(|line| writeln!(output, "{indent}// {line}"))
}

/// Formats a type's name without its package, unless that is `google.protobuf`.
fn format_type(kind: &Kind) -> String {
    let (package, full_name) = match kind {
        Kind::Message(entry) if entry.is_map_entry() => {
            let [key, value] = [entry.map_entry_key_field(), entry.map_entry_value_field()]
                .map(|field| format_type(&field.kind()));
            return format!("map<{key}, {value}>");
        }
        Kind::Message(message) => (message.package_name(), message.full_name()),
        Kind::Enum(enumeration) => (enumeration.package_name(), enumeration.full_name()),
        scalar => return format!("{scalar:?}"),
    };
    match package {
        "" | "google.protobuf" => full_name.to_owned(),
        _ => full_name[package.len() + 1..].to_owned(),
    }
}
