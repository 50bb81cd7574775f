//! The forms of `--proto`, `-I` and `--protoset`, and the commands `list` and `describe`.

use std::fs;
use std::io;
use std::process::Command;

use ringcall::dynamic::Protos;
use ringcall::dynamic::prost_reflect::prost_types::FileDescriptorSet;
use ringcall::prost::Message;
use ringcall_test_support::{
    binary, capture_output_with_stdin, capture_stdout, capture_terminal, repository_root,
};
use tempfile::TempDir;

use crate::call::assert_fails;

const TYPES: &str = "syntax = \"proto2\"; package api; message Key { optional string name = 1; }";
const SERVICE: &str = "syntax = \"proto2\"; package api; import \"api/types.proto\";
service Lookup {
  // Finds a key.
  rpc find(Key) returns (Key);
}";

/// A directory with `root/api/types.proto` and `root/api/service.proto`.
struct Project(TempDir);

impl Project {
    fn create() -> Self {
        let project = Self(tempfile::tempdir().unwrap());
        fs::create_dir_all(project.0.path().join("root/api")).unwrap();
        project.write_file("root/api/types.proto", TYPES);
        project.write_file("root/api/service.proto", SERVICE);
        project
    }

    fn write_file(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.0.path().join(name), contents).unwrap();
    }

    fn build_command(&self, arguments: &str) -> Command {
        let mut command = build_command(arguments);
        command.current_dir(self.0.path());
        command
    }

    /// Returns the descriptors of `api/types.proto` and `api/service.proto`.
    fn build_descriptor_set(&self) -> FileDescriptorSet {
        let protos = Protos::load(&["api/service.proto".into()], &[self.0.path().join("root")]);
        let pool = protos.unwrap().services()[0].parent_pool().clone();
        FileDescriptorSet { file: pool.file_descriptor_protos().cloned().collect() }
    }
}

fn build_command(arguments: &str) -> Command {
    let mut command = binary("ringcall");
    command.args(arguments.split(' ')).current_dir(repository_root());
    command
}

#[test]
fn paths_that_protoc_accepts_are_accepted() {
    let project = Project::create();
    for arguments in [
        "-I root --proto api/service.proto",
        "-I root --proto root/api/service.proto",
        "-I ./root/ --proto ./root/api/../api/service.proto",
        "-I root/api/.. --proto root/api/service.proto --proto root/api/types.proto",
        "-I root/api:root --proto service.proto --proto types.proto",
        "-I api=root/api --proto api/service.proto",
        "-I root --proto api/service.proto --proto root/api/service.proto",
    ] {
        let stdout = capture_stdout(&mut project.build_command(&format!("list {arguments}")));
        assert_eq!(stdout, "api.Lookup\n", "{arguments}");
    }
    // Without `-I`, imports are relative to the working directory.
    let mut command = build_command("list --proto api/service.proto --proto api/types.proto");
    assert_eq!(capture_stdout(command.current_dir(project.0.path().join("root"))), "api.Lookup\n");
}

#[test]
fn very_long_method_name_is_listed_whole() {
    let project = Project::create();
    let name = "m".repeat(70_000);
    let text = format!("message M {{}} service S {{ rpc {name}(M) returns (M); }}");
    project.write_file("long.proto", text);
    let stdout = capture_stdout(&mut project.build_command("list S --proto long.proto"));
    assert!(stdout == name + "\n", "{} bytes", stdout.len());
}

#[test]
fn schema_is_read_from_stdin_or_a_pipe() {
    let project = Project::create();
    let descriptor_set = project.build_descriptor_set().encode_to_vec();
    for (arguments, stdin) in [
        ("list -I root --proto -", SERVICE.as_bytes()),
        ("list -I root --proto /dev/stdin", SERVICE.as_bytes()),
        ("list --protoset -", &descriptor_set),
    ] {
        let output = capture_output_with_stdin(&mut project.build_command(arguments), stdin);
        assert_eq!(output.stdout, b"api.Lookup\n", "{arguments}: {output:?}");
    }
    assert_fails(project.build_command("list --proto - --protoset -"), 2, "only one file");
    assert_fails(project.build_command("call 127.0.0.1:0 P m --proto - -d -"), 2, "both be read");
}

#[test]
fn descriptor_set_describes_the_same_protocol_as_its_sources() {
    let project = Project::create();
    let mut set = project.build_descriptor_set();
    project.write_file("all.pb", set.encode_to_vec());
    let service_file = set.file.pop().unwrap();
    project.write_file("types.pb", set.encode_to_vec());
    project
        .write_file("service.pb", FileDescriptorSet { file: vec![service_file] }.encode_to_vec());

    let describe =
        |files| capture_stdout(&mut project.build_command(&format!("describe P find {files}")));
    let expected = describe("-I root --proto api/service.proto");
    assert!(expected.starts_with("// Finds a key.\nrpc find(Key) returns (Key);\n"), "{expected}");
    for files in [
        "--protoset all.pb",
        "--protoset service.pb --protoset types.pb --protoset all.pb",
        "--protoset service.pb -I root",
        "--protoset types.pb --proto root/api/service.proto",
    ] {
        assert_eq!(describe(files), expected, "{files}");
    }
    assert_fails(project.build_command("list --protoset service.pb"), 2, "--include_imports");
}

#[test]
fn unusable_schema_is_rejected_with_the_cause() {
    let project = Project::create();
    project.write_file("edition.proto", "// A comment.\nedition = \"2023\";\nmessage M {}");
    project.write_file("empty", "");
    project.write_file("stream.proto", "message M {} service S { rpc m(stream M) returns (M); }");
    let mut set = project.build_descriptor_set();
    set.file[0].syntax = Some("editions".into());
    project.write_file("edition.pb", set.encode_to_vec());
    for (arguments, expected_message) in [
        ("list --proto edition.proto", "edition.proto: protobuf editions are not supported"),
        ("list --protoset edition.pb", "types.proto: protobuf editions are not supported"),
        ("list --protoset edition.proto", "edition.proto is not a descriptor set"),
        ("list --protoset empty", "empty is not a descriptor set"),
        ("list --proto edition.pb", "edition.pb is not text"),
        ("list --proto empty", "define no service"),
        ("list --proto root", "root is not a .proto file"),
        ("list --proto root/api/service.proto", "api/types.proto"),
        ("list -I missing --proto empty", "cannot read missing"),
        ("describe S m --proto stream.proto", "m is a streaming method"),
        ("list hdfz", "hdfz is not a built-in protocol (hdfs, ha)"),
        ("describe hdfs mkdir", "no service has a method mkdir"),
        ("describe hdfs metaSave", "the built-in schema lacks metaSave"),
    ] {
        assert_fails(project.build_command(arguments), 2, expected_message);
    }
}

#[test]
fn proto2_fields_with_one_json_name_are_set_separately() {
    let project = Project::create();
    project.write_file(
        "names.proto",
        "message M { optional int32 user_name = 1; optional int32 userName = 2; }
         service S { rpc m(M) returns (M); }",
    );
    let protos = Protos::load(&[project.0.path().join("names.proto")], &[]).unwrap();
    let request = protos.method("m").unwrap().request(r#"{"userName": 6, "user_name": 5}"#);
    assert_eq!(request.unwrap().0, [4, 0x08, 5, 0x10, 6][..]);
}

#[test]
fn list_prints_protocols_and_sorted_methods() {
    assert_eq!(
        capture_stdout(&mut build_command("list")),
        "hdfs  org.apache.hadoop.hdfs.protocol.ClientProtocol\n\
         ha    org.apache.hadoop.ha.HAServiceProtocol\n"
    );
    let stdout = capture_stdout(&mut build_command("list hdfs"));
    assert!(stdout.lines().is_sorted() && stdout.contains("\ngetFileInfo\n"), "{stdout}");
    let by_wire_name = "list org.apache.hadoop.hdfs.protocol.ClientProtocol";
    assert_eq!(capture_stdout(&mut build_command(by_wire_name)), stdout);
    let (_, output) = capture_terminal(build_command("list ha"));
    assert!(
        output.contains("\nmonitorHealth         Fails if the server is unhealthy.\n"),
        "{output}"
    );
}

#[test]
fn describe_prints_the_messages_and_a_template() {
    let stdout = capture_stdout(&mut build_command("describe hdfs setSafeMode"));
    let expected = r#"// Enters, leaves or queries safe mode.
// An idempotent write.
rpc setSafeMode(SetSafeModeRequest) returns (SetSafeModeResponse);

message SetSafeModeRequest {
  required SafeModeAction action = 1;
  // Whether a standby rejects the call.
  optional bool checked = 2;
}

enum SafeModeAction {
  SAFEMODE_LEAVE = 1;
  SAFEMODE_ENTER = 2;
  SAFEMODE_GET = 3;
  SAFEMODE_FORCE_EXIT = 4;
}

message SetSafeModeResponse {
  // Whether the NameNode is in safe mode.
  required bool result = 1;
}

Request template (null leaves a field unset):
{
  "action": "SAFEMODE_LEAVE",
  "checked": null
}
"#;
    assert_eq!(stdout, expected);
    let template = capture_stdout(&mut build_command("describe hdfs setSafeMode --template"));
    assert!(template.starts_with('{') && stdout.ends_with(&template), "{template}");

    let arguments = "describe requests.Mirror echo --proto tests/protobuf/requests.proto";
    let stdout = capture_stdout(&mut build_command(arguments));
    assert_eq!(stdout.matches("message Request {").count(), 1);
    for expected in
        ["  map<int32, string> labels = 14;\n", "  oneof choice {\n    string left = 15;"]
    {
        assert!(stdout.contains(expected), "{expected:?} is not in:\n{stdout}");
    }
}

#[test]
fn closed_stdout_is_not_an_error() {
    for arguments in ["list hdfs", "describe hdfs create", "completions bash"] {
        let (_, writer) = io::pipe().unwrap();
        let output = build_command(arguments).stdout(writer).output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{arguments}: {output:?}");
    }
}
