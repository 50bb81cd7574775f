//! The generator's accepted inputs and error messages. The root package's `tests/protobuf` compiles
//! and runs generated code.

use std::fs;

use ringcall_build::{Builder, protos};

const LOOKUP: &str = "package example;
message Key { required string name = 1; message Part {} }
service Lookup {
  rpc find(Key) returns (Key);
  rpc Get_part2x(Key) returns (Key.Part);
}
";

/// Returns the code that is generated for package `example` from the first of `files`.
fn generate(
    files: &[(&str, &[u8])],
    configure: impl FnOnce(Builder) -> Builder,
) -> Result<String, String> {
    let directory = tempfile::tempdir().unwrap();
    for (name, source) in files {
        fs::write(directory.path().join(name), source).unwrap();
    }
    let builder = protos([directory.path().join(files[0].0)]).out_dir(directory.path());
    configure(builder).generate().map_err(|error| error.to_string())?;
    Ok(fs::read_to_string(directory.path().join("ringcall-example.rs")).unwrap())
}

fn generate_from_source(source: &str) -> Result<String, String> {
    generate(&[("key_lookup.proto", source.as_bytes())], |builder| builder)
}

#[track_caller]
fn assert_contains(text: &str, expected: &str) {
    assert!(text.contains(expected), "{expected:?} is not in:\n{text}");
}

#[test]
fn invalid_settings_return_descriptive_errors() {
    let error = |configure: fn(Builder) -> Builder| {
        generate(&[("a.proto", LOOKUP.as_bytes())], configure).unwrap_err()
    };
    assert_eq!(
        error(|builder| builder.protocol("Lokup", "x", 1)),
        "no service is named Lokup; the files define [example.Lookup]"
    );
    assert_eq!(
        error(|builder| builder.inline("example.Lookup", ["Find"])),
        "service example.Lookup has no method Find; it has [find, Get_part2x]"
    );
    assert_eq!(
        error(|builder| builder.inline("Lookup", ["find"]).needs_uring("Lookup", ["find"])),
        "example.Lookup.find cannot be both `inline` and `needs_uring`"
    );
    assert_contains(
        &error(|builder| builder.include("/no/such/directory")),
        "cannot read /no/such/directory",
    );
}

#[test]
fn invalid_files_return_descriptive_errors() {
    let error = |suffix: &str| generate_from_source(&format!("{LOOKUP}{suffix}")).unwrap_err();
    assert_contains(&error("message Bad { optional Nothing x = 1; }"), "key_lookup.proto:7:");
    assert_contains(&error("import \"gone.proto\";"), "gone.proto");
    assert_contains(
        &error("service S { rpc m(stream Key) returns (Key); }"),
        "example.S.m is a streaming method",
    );
    assert_contains(&error("message Open {"), "key_lookup.proto: expected");
    let fields = "message M { optional bool a_b = 1; optional bool aB = 2; }";
    assert_contains(&error(fields), "fields a_b and aB of example.M both map to the Rust name");
    let colliding = "service S { rpc aB(Key) returns (Key); rpc a_b(Key) returns (Key); }";
    assert_contains(&error(colliding), "both map to the Rust method `a_b`");
}

#[test]
fn encoding_and_line_endings_do_not_change_the_output() {
    let read = |contents: &[u8]| generate(&[("key_lookup.proto", contents)], |builder| builder);
    let source = LOOKUP.replace("service", "// Finds keys.\nservice");
    for line_ending in ["\r\n", "\r"] {
        let contents = format!("\u{feff}{}", source.replace('\n', line_ending));
        let code = read(&[contents.as_bytes(), b"// caf\xe9"].concat()).unwrap();
        assert_contains(&code, "/// Finds keys.\n");
        assert_eq!(Ok(code), generate_from_source(&source));
        assert_contains(
            &read(format!("{contents}?").as_bytes()).unwrap_err(),
            "key_lookup.proto:8:",
        );
    }
    let utf16 = Vec::from_iter(source.encode_utf16().flat_map(u16::to_le_bytes));
    assert_eq!(read(&[b"\xff\xfe", &utf16[..]].concat()), generate_from_source(&source));
    assert_contains(&read(&utf16).unwrap_err(), "key_lookup.proto:1:");
}

#[test]
fn imported_services_are_generated_only_if_named() {
    let files = [("a.proto", &b"import \"b.proto\";"[..]), ("b.proto", LOOKUP.as_bytes())];
    assert!(!generate(&files, |builder| builder).unwrap().contains("LookupServer"));
    let named = generate(&files, |builder| builder.protocol("Lookup", "x", 1));
    assert_contains(&named.unwrap(), "LookupServer");
}

#[test]
fn java_names_follow_the_file_options() {
    let code = |options: &str| generate_from_source(&format!("{LOOKUP}{options}")).unwrap();
    assert_contains(&code(""), "\"getPart2X\"");
    assert_contains(&code(""), "\"example.KeyLookup$Key$Part\"");
    assert_contains(&code("message KeyLookup {}"), "\"example.KeyLookupOuterClass$Key\"");
    assert_contains(&code("option java_outer_classname = \"Protos\";"), "\"example.Protos$Key\"");
    let separate = "option java_package = \"org.x\"; option java_multiple_files = true;";
    assert_contains(&code(separate), "\"org.x.Key$Part\"");
}

#[test]
fn wrapper_fields_use_the_built_in_types() {
    let source = "package example; import \"google/protobuf/wrappers.proto\";
        message Flag { optional google.protobuf.BoolValue enabled = 1; }";
    assert_contains(
        &generate_from_source(source).unwrap(),
        "Option<::ringcall::protobuf::BoolValue>",
    );
}

#[test]
fn unsupported_definitions_return_errors() {
    for (definition, expected) in [
        ("enum Color { COLOR_RED = 0; RED = 1; }", "COLOR_RED and RED of enum example.Color"),
        ("enum Color { dark_red = 0; DARK_RED = 1; }", "the Rust variant `DarkRed`"),
        ("message _ {}", "cannot generate Rust code"),
        ("message A { optional int32 _ = 1; }", "cannot generate Rust code"),
        ("service _ {}", "cannot generate Rust code"),
    ] {
        assert_contains(
            &generate_from_source(&format!("package example; {definition}")).unwrap_err(),
            expected,
        );
    }
    for source in [
        "package example; message A { message B { option map_entry = true; } }",
        "edition = \"2023\"; package example; message A { int32 a = 1; }",
    ] {
        assert!(generate_from_source(source).is_err(), "{source}");
    }
}

/// An output directory that several `generate` calls share, as in one build script.
struct SharedOutput(tempfile::TempDir);

impl SharedOutput {
    fn new() -> Self {
        let directory = tempfile::tempdir().unwrap();
        for (name, source) in [
            ("a", "package a; import \"common.proto\"; message First {}"),
            ("a2", "package a; message Second {}"),
            ("b", "package b; import \"common.proto\"; message Third {}"),
            ("common", "package common; message Shared {}"),
        ] {
            fs::write(directory.path().join(format!("{name}.proto")), source).unwrap();
        }
        Self(directory)
    }

    fn generate(&self, name: &str) -> Result<(), ringcall_build::Error> {
        protos([self.0.path().join(format!("{name}.proto"))]).out_dir(self.0.path()).generate()
    }

    fn read_package(&self, package: &str) -> String {
        fs::read_to_string(self.0.path().join(format!("ringcall-{package}.rs"))).unwrap()
    }
}

#[test]
fn second_call_for_a_package_fails_and_keeps_the_first_output() {
    let output = SharedOutput::new();
    fs::write(output.0.path().join("ringcall-a.rs"), "stale output of an earlier run").unwrap();
    output.generate("a").unwrap();
    output.generate("a").unwrap();
    assert_contains(
        &output.generate("a2").unwrap_err().to_string(),
        "already generated package `a`",
    );
    assert_contains(&output.read_package("a"), "struct First");
}

#[test]
fn shared_import_belongs_to_the_call_that_requests_it() {
    for order in [["common", "a", "b"], ["a", "b", "common"]] {
        let output = SharedOutput::new();
        for name in order {
            output.generate(name).unwrap();
        }
        let code = output.read_package("common");
        assert_contains(&code, "struct Shared");
        assert!(!code.contains("First") && !code.contains("Third"), "{code}");
    }
}

#[test]
fn including_a_package_that_several_calls_import_is_a_compile_error() {
    let output = SharedOutput::new();
    output.generate("a").unwrap();
    output.generate("b").unwrap();
    assert_contains(&output.read_package("b"), "struct Shared");
    assert_contains(&output.read_package("common"), "compile_error!");
}

fn generate_lookup(configure: impl FnOnce(Builder) -> Builder) -> Result<String, String> {
    generate(&[("a.proto", LOOKUP.as_bytes())], configure)
}

#[test]
fn wildcard_equals_naming_every_method() {
    type MethodList = fn(Builder, &str, Vec<&'static str>) -> Builder;
    let method_lists: [MethodList; 8] = [
        Builder::asynchronous,
        Builder::inline,
        Builder::urgent,
        Builder::deferred,
        Builder::needs_uring,
        Builder::idempotent,
        Builder::at_most_once,
        Builder::read_only,
    ];
    for method_list in method_lists {
        let generate_with =
            |methods| generate_lookup(|builder| method_list(builder, "Lookup", methods)).unwrap();
        assert_eq!(generate_with(vec!["*"]), generate_with(vec!["find", "Get_part2x"]));
        assert_ne!(generate_with(vec!["*"]), generate_with(vec![]));
    }
}

#[test]
fn named_method_overrides_a_conflicting_wildcard() {
    let add_named =
        |builder: Builder| builder.urgent("Lookup", ["find"]).at_most_once("Lookup", ["find"]);
    let add_defaults = |builder: Builder, method: &str| {
        builder.needs_uring("Lookup", [method]).read_only("Lookup", [method])
    };
    let expected =
        generate_lookup(|builder| add_defaults(add_named(builder), "Get_part2x")).unwrap();
    assert_contains(&expected, "::ringcall::Method::urgent(");
    assert_eq!(generate_lookup(|builder| add_defaults(add_named(builder), "*")).unwrap(), expected);
    assert_eq!(generate_lookup(|builder| add_named(add_defaults(builder, "*"))).unwrap(), expected);

    let conflict =
        generate_lookup(|builder| builder.inline("Lookup", ["*"]).urgent("Lookup", ["*"]));
    assert_contains(&conflict.unwrap_err(), "cannot be both `inline` and `urgent`");
}

#[test]
fn extern_message_path_covers_its_nested_types() {
    let code =
        generate_lookup(|builder| builder.extern_path(".example.Key", "::keys::Key")).unwrap();
    assert_contains(&code, "request: ::keys::Key");
    assert_contains(&code, "::keys::key::Part");
    assert!(!code.contains("struct Key"), "{code}");
}

#[test]
fn extern_path_overrides_the_built_in_types() {
    let source = "package example; import \"google/protobuf/empty.proto\";
        message Flag { optional google.protobuf.Empty marker = 1; }";
    let code = generate(&[("a.proto", source.as_bytes())], |builder| {
        builder.extern_path(".google.protobuf", "::other")
    });
    assert_contains(&code.unwrap(), "Option<::other::Empty>");
}

#[test]
fn invalid_type_settings_return_descriptive_errors() {
    for (proto_path, rust_path, expected) in [
        ("example", "::keys", "must be fully qualified"),
        ("", "::keys", "must be fully qualified"),
        (".example", "keys", "`keys` must start with `::` or `crate`"),
        (".example.Key", "::not a type", "is not a type"),
    ] {
        let result = generate_lookup(|builder| builder.extern_path(proto_path, rust_path));
        assert_contains(&result.unwrap_err(), expected);
    }
    let result = generate_lookup(|builder| builder.type_attribute(".", "derive(Eq)"));
    assert_contains(&result.unwrap_err(), "`derive(Eq)` is not an attribute");
}
