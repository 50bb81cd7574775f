//! A request is encoded exactly as written, or rejected with the path of the field.

use std::sync::LazyLock;

use proptest::prelude::*;
use ringcall::Raw;
use ringcall::dynamic::prost_reflect::{DynamicMessage, SerializeOptions};
use ringcall::dynamic::{ProtoFiles, ProtoMethod, ProtoProtocol, Protos};
use ringcall::hadoop::hdfs::MkdirsRequest;
use ringcall::prost::Message;
use ringcall_test_support::repository_root;
use serde_json::{Value, json};

use crate::messages::create_runner;

static ECHO: LazyLock<ProtoMethod> = LazyLock::new(|| {
    let path = repository_root().join("tests/protobuf/requests.proto");
    Protos::load(&[path], &[]).unwrap().method("echo").unwrap()
});

fn format_response(body: Raw) -> String {
    let mut output = Vec::new();
    ECHO.write_response(body, &mut output).unwrap();
    String::from_utf8(output).unwrap()
}

fn convert_to_json(body: Raw) -> Value {
    serde_json::from_str(&format_response(body)).unwrap()
}

#[track_caller]
fn assert_rejected(result: Result<Raw, ringcall::dynamic::Error>, expected_message: &str) {
    let message = result.expect_err(expected_message).to_string();
    assert!(message.contains(expected_message), "{expected_message:?} is not in: {message}");
}

#[test]
fn json_that_would_be_altered_is_rejected_with_the_field_path() {
    const INT32: &str = "int32: expected an integer from -2147483648 to 2147483647, found";
    for (json, expected_message) in [
        (r#"{"int32": 2147483648}"#, INT32),
        (r#"{"int32": 1.5}"#, INT32),
        (r#"{"int32": 1.0000000000000000001}"#, INT32),
        (r#"{"int32": 1e-400}"#, INT32),
        (r#"{"int32": 1e999999999999}"#, INT32),
        (r#"{"int32": " 1"}"#, INT32),
        (r#"{"int32": ""}"#, INT32),
        (r#"{"int32": true}"#, INT32),
        (r#"{"uint32": -1}"#, "uint32: expected an integer from 0 to 4294967295"),
        (r#"{"uint64": 18446744073709551616}"#, "uint64: expected an integer from 0"),
        (r#"{"int64": -9223372036854775809}"#, "int64: expected an integer"),
        (r#"{"float": 1e39}"#, "float: expected"),
        (r#"{"float": 1e-50}"#, "float: expected"),
        (r#"{"float": 16777217}"#, "float: expected"),
        (r#"{"double": "1e999"}"#, "double: expected"),
        (r#"{"double": 9007199254740993}"#, "double: expected"),
        (r#"{"wrapped": -0.0}"#, "wrapped: a proto3 field without `optional` cannot send -0"),
        (r#"{"bool": "true"}"#, "bool: expected true or false"),
        (r#"{"userName": 1}"#, "userName: expected a string, found 1"),
        (r#"{"userName": "\ud800"}"#, "userName: "),
        (r#"{"bytes": "hello"}"#, "bytes: expected bytes as a base64 string"),
        (r#"{"bytes": "aGl="}"#, "bytes: expected bytes as a base64 string"),
        (r#"{"color": "BLUE"}"#, r#"color: expected one of RED, GREEN, found "BLUE""#),
        (r#"{"color": 3}"#, "color: expected one of RED, GREEN, found 3"),
        (r#"{"int32": 1, "int32": 1}"#, "int32: given twice"),
        (r#"{"int32": 1, "int32": null}"#, "int32: given twice"),
        (r#"{"user_name": "a", "userName": "b"}"#, "userName: given twice"),
        (r#"{"names": ["a"], "names": ["b"]}"#, "names: given twice"),
        (r#"{"labels": {"1": "a", "01": "b"}}"#, "labels.01: given twice"),
        (r#"{"labels": {"x": "a"}}"#, "labels.x: expected an integer"),
        (r#"{"labels": {"1": null}}"#, "labels.1: expected a string, found null"),
        (r#"{"names": ["a", null]}"#, "names[1]: expected a string, found null"),
        (r#"{"names": "a"}"#, "names: expected a list"),
        (r#"{"left": "", "right": ""}"#, "right: left is set too, and the oneof choice"),
        (r#"{"children": [{}, {"child": {"x": 1}}]}"#, "children[1].child.x: no such field"),
        (r#"{"\u001b[2J": 1}"#, r"\u{1b}[2J: no such field; Request has int32, uint32"),
        (r#"{"[requests.extra]": 0.5}"#, "[requests.extra]: expected an integer"),
        (r#"{"struct": {"a": {"b": 1, "b": 2}}}"#, "struct.a.b: given twice"),
        (r#"{"struct": {"a": [9007199254740993]}}"#, "struct.a[0]: expected"),
        (r#"{"time": "2027-01-01T00:00:00.0000000001Z"}"#, "time: expected whole nanoseconds"),
        (r#"{"time": "2027-02-30T00:00:00Z"}"#, "time: "),
        (r#"{"duration": "1"}"#, "duration: "),
        (r#"{"any": {"@type": "x/Missing"}}"#, "any.@type: expected the URL"),
        (r#"{"any": {"@type": "x/requests.Pair"}}"#, "any: Pair lacks the required field first"),
        (r#"{"any": {"@type": "x/requests.Pair", "first": 0.1}}"#, "any.first: expected"),
        ("[]", "expected an object, found a list"),
        ("null", "expected an object, found null"),
        (r#"{"int32": 1,}"#, "line 1 column 13"),
    ] {
        assert_rejected(ECHO.request(json), expected_message);
    }
    let nested = r#"{"child":"#.repeat(10_000) + "{}" + &"}".repeat(10_000);
    assert_rejected(ECHO.request(&nested), "nested more than 100 levels deep");
}

#[test]
fn json_values_are_encoded_exactly() {
    for (json, expected) in [
        (r#"{"int32": -1.50e1, "uint32": "7"}"#, json!({"int32": -15, "uint32": 7})),
        (r#"{"uint64": 18446744073709551615}"#, json!({"uint64": "18446744073709551615"})),
        (r#"{"int64": 9007199254740993.0}"#, json!({"int64": "9007199254740993"})),
        (r#"{"float": 0.1, "double": "-Infinity"}"#, json!({"float": 0.1, "double": "-Infinity"})),
        (r#"{"bytes": "-_8", "color": 2}"#, json!({"bytes": "+/8=", "color": "GREEN"})),
        (r#"{"userName": "\ud83d\udc18", "int32": null}"#, json!({"user_name": "🐘"})),
        (r#"{"left": null, "right": "", "int32": 0}"#, json!({"right": "", "int32": 0})),
    ] {
        assert_eq!(convert_to_json(ECHO.request(json).unwrap()), expected, "{json}");
    }
    let json = json!({
        "any": {"@type": "x/google.protobuf.Duration", "value": "1.500s"},
        "child": {"any": {"@type": "x/requests.Pair", "first": 1}},
        "struct": {"a": [null, true, 1.5, "x", {"b": {}}]},
        "time": "2027-01-01T00:00:00.000000001Z",
        "wrapped": 0.0,
        "[requests.extra]": 5,
    });
    assert_eq!(convert_to_json(ECHO.request(&json.to_string()).unwrap()), json);
}

#[test]
fn assignments_set_nested_repeated_and_map_fields() {
    let request = ECHO.request_from_fields(&[
        "user_name=a=b:=\"c\"",
        "bytes=hi",
        "bool=true",
        "color=GREEN",
        "names=",
        "names=1",
        "child.int32=-1",
        "child.bytes:=\"/w==\"",
        "children[0].left=x",
        "children[1]:={}",
        "children[0].names[0]=null",
        "labels.7=seven",
        "duration=2s",
        "wrapped=1.5",
    ]);
    let expected = json!({
        "user_name": "a=b:=\"c\"",
        "bytes": "aGk=",
        "bool": true,
        "color": "GREEN",
        "names": ["", "1"],
        "child": {"int32": -1, "bytes": "/w=="},
        "children": [{"left": "x", "names": ["null"]}, {}],
        "labels": {"7": "seven"},
        "duration": "2s",
        "wrapped": 1.5,
    });
    assert_eq!(convert_to_json(request.unwrap()), expected);
}

#[test]
fn assignments_that_would_be_altered_are_rejected_with_the_field_path() {
    for (arguments, expected_message) in [
        ("/a", r#"expected FIELD=VALUE or FIELD:=JSON, found "/a""#),
        ("=1", "expected FIELD=VALUE"),
        ("child..int32=1", "expected FIELD=VALUE"),
        ("names[-1]=a", "expected FIELD=VALUE"),
        ("int32=1 int32=2", "int32: given twice"),
        ("child.int32=1 child:={}", "child: given twice"),
        ("child:={\"int32\":1} child.int32=2", "child.int32: given twice"),
        ("names[0]=a names[0]=b", "names[0]: given twice"),
        ("names=a names:=[]", "names: given twice"),
        ("names[1]=a", "names[1]: element 0 must be given first"),
        ("int32[0]=1", "int32: expected an integer"),
        ("int32=0x10", "int32: expected an integer"),
        ("bool=yes", "bool: expected true or false"),
        ("color=red", "color: expected one of RED, GREEN"),
        ("child=1", "child: expected FIELD.NAME=VALUE or FIELD:=JSON"),
        ("child.nam=1", "child.nam: no such field"),
        ("left=a right=b", "right: left is set too"),
        ("user_name:=a", "user_name: expected value"),
    ] {
        let arguments = Vec::from_iter(arguments.split(' '));
        assert_rejected(ECHO.request_from_fields(&arguments), expected_message);
    }
}

#[test]
fn mode_is_octal_with_a_leading_zero_and_never_guessed() {
    let protocol = ProtoProtocol::resolve("hdfs", &ProtoFiles::default()).unwrap().unwrap();
    let mkdirs = protocol.method("mkdirs").unwrap();
    let encode = |suffix| {
        mkdirs.request_from_fields(&["src=/", "createParent=true", &format!("masked.perm{suffix}")])
    };
    for (suffix, expected) in [
        ("=0755", 0o755),
        ("=0o1777", 0o1777),
        ("=0", 0),
        ("=493", 0o755),
        (":=420", 0o644),
        (":=\"0644\"", 0o644),
    ] {
        let request = MkdirsRequest::decode_length_delimited(encode(suffix).unwrap().0).unwrap();
        assert_eq!(request.masked.perm, expected, "{suffix}");
    }
    assert_rejected(encode("=755"), "masked.perm: 755 is ambiguous; write 0755");
    assert_rejected(encode(":=\"644\""), "masked.perm: 644 is ambiguous");
    assert_rejected(encode("=0789"), "masked.perm: expected an octal mode");
    assert_rejected(mkdirs.empty_request(), "required fields src, masked, createParent");
}

#[test]
fn response_has_fields_in_number_order_and_maps_in_key_order() {
    let keys = Vec::from_iter((0..50).map(|key| format!("\"{key}\": \"\"")));
    let reversed = Vec::from_iter(keys.iter().rev().cloned()).join(",");
    let json =
        format!(r#"{{"struct": {{"b": true, "a": true}}, "labels": {{{reversed}}}, "int32": 1}}"#);
    let expected = format!(
        "{{\n  \"int32\": 1,\n  \"labels\": {{\n    {}\n  }},\n  \
         \"struct\": {{\n    \"a\": true,\n    \"b\": true\n  }}\n}}",
        keys.join(",\n    ")
    );
    assert_eq!(format_response(ECHO.request(&json).unwrap()), expected);
}

fn generate_requests() -> impl Strategy<Value = Value> {
    let scalars = (any::<(i32, u32, i64, u64, bool)>(), any::<(f32, f64)>(), ".*", 1..=2);
    let leaves = scalars.prop_map(|((int32, uint32, int64, uint64, bool), floats, text, color)| {
        json!({
            "int32": int32, "uint32": uint32, "int64": int64, "uint64": uint64.to_string(),
            "float": format!("{:e}", floats.0), "double": format!("{:e}", floats.1), "bool": bool,
            "userName": text, "color": color, "labels": {int32.to_string(): text}, "names": [text],
        })
    });
    leaves.prop_recursive(2, 4, 2, |inner| {
        (inner.clone(), prop::collection::vec(inner, 0..2))
            .prop_map(|(child, children)| json!({"child": child, "children": children}))
    })
}

#[test]
fn valid_json_converts_as_in_prost_reflect() {
    let result = create_runner().run(&generate_requests(), |json| {
        let expected = DynamicMessage::deserialize(ECHO.descriptor().input(), &json).unwrap();
        let request = ECHO.request(&json.to_string()).unwrap();
        prop_assert_eq!(&request.0, &expected.encode_length_delimited_to_vec());
        let mut serializer = serde_json::Serializer::pretty(Vec::new());
        let options = SerializeOptions::new().use_proto_field_name(true);
        expected.serialize_with_options(&mut serializer, &options).unwrap();
        prop_assert_eq!(format_response(request).into_bytes(), serializer.into_inner());
        Ok(())
    });
    result.unwrap();
}

#[test]
fn scaled_integer_is_accepted_only_if_it_is_whole_and_in_range() {
    let result =
        create_runner().run(&(any::<i32>(), 0..12_u32, -12..12_i32), |(base, zeros, exponent)| {
            let mantissa = i128::from(base) * 10_i128.pow(zeros);
            let power = 10_i128.pow(exponent.unsigned_abs());
            let exact = match exponent {
                0.. => Some(mantissa * power),
                _ => (mantissa % power == 0).then_some(mantissa / power),
            };
            let expected = exact.and_then(|value| i64::try_from(value).ok());
            let request = ECHO.request(&format!(r#"{{"int64": {mantissa}.0e{exponent}}}"#));
            let expected = expected.map(|value| json!({"int64": value.to_string()}));
            prop_assert_eq!(request.ok().map(convert_to_json), expected);
            Ok(())
        });
    result.unwrap();
}

#[test]
fn arbitrary_assignments_encode_or_fail_without_a_panic() {
    let name = "(child|children|names|labels|struct|any|@type|int32|left|right|0|)(\\[[01]\\])?";
    let value = r#"(=|:=)(1|a|null|\{\}|\[\]|\[\{\}\]|"x"|)"#;
    let argument = prop::string::string_regex(&format!("{name}(\\.{name}){{0,2}}{value}")).unwrap();
    let result = create_runner().run(&prop::collection::vec(argument, 1..4), |arguments| {
        if let Ok(request) = ECHO.request_from_fields(&arguments) {
            let json = convert_to_json(request);
            prop_assert_eq!(convert_to_json(ECHO.request(&json.to_string()).unwrap()), json);
        }
        Ok(())
    });
    result.unwrap();
}
