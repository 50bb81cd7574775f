use std::fmt::Write as _;
use std::io::{self, Cursor, Read, Write};

use fastrand::Rng;
use flate2::Compression;
use flate2::write::GzEncoder;
use ringcall::dynamic::prost_reflect::{DynamicMessage, ReflectMessage};
use ringcall::dynamic::{ProtoFiles, ProtoProtocol};
use ringcall::hadoop::{CLIENT_PROTOCOL, hdfs};
use ringcall::prost::Message;
use ringcall::{Client, Engine, Raw};
use ringcall_test_support::hdfs::HdfsCluster;
use serde_json::{Value, json};

use super::entry::{LogEntry, SkipReason};
use super::method::ReplayMethod;
use super::reader::LogReader;
use super::source::MAX_LINE_BYTES;
use super::timestamp::find_timestamp;

const PREFIX: &str = "2027-01-08 11:30:35,123 INFO FSNamesystem.audit: ";
const PREFIX_MICROS: i64 = 1_799_407_835_123_000;

#[derive(Clone, Debug, PartialEq)]
struct OwnedCall {
    time_micros: Option<i64>,
    user: String,
    real_user: Option<String>,
    context: Option<String>,
    method: &'static str,
    request: Vec<u8>,
}

type Outcome = Result<OwnedCall, (u64, SkipReason)>;

fn read_stream(input: impl Read + Send + 'static) -> anyhow::Result<Vec<Outcome>> {
    let mut reader = LogReader::new("log".into(), Box::new(input))?;
    let mut outcomes = Vec::new();
    while let Some(entry) = reader.read_entry()? {
        outcomes.push(match entry {
            LogEntry::Call(call) => Ok(OwnedCall {
                time_micros: call.time_micros,
                user: call.user.into(),
                real_user: call.real_user.map(Into::into),
                context: call.context.map(Into::into),
                method: call.method.name(),
                request: call.request.into(),
            }),
            LogEntry::Skipped(line) => Err((line.line_number, line.reason)),
        });
    }
    Ok(outcomes)
}

fn read_log(log: impl Into<Vec<u8>>) -> Vec<Outcome> {
    read_stream(Cursor::new(log.into())).unwrap()
}

fn read_error(log: impl Into<Vec<u8>>) -> String {
    format!("{:#}", read_stream(Cursor::new(log.into())).unwrap_err())
}

fn read_one(line: &str) -> Result<OwnedCall, SkipReason> {
    let [outcome] = read_log(line).try_into().unwrap();
    outcome.map_err(|(_, reason)| reason)
}

fn format_record(command: &str, src: &str, dst: &str, permission: &str) -> String {
    format!(
        "{PREFIX}allowed=true\tugi=alice (auth:SIMPLE)\tip=/10.0.0.7\tcmd={command}\t\
         src={src}\tdst={dst}\tperm={permission}\tproto=rpc\n"
    )
}

fn format_stat_record(path: &str) -> String {
    format_record("getfileinfo", path, "null", "null")
}

fn format_access_line(fields: Value) -> String {
    let mut line = json!({"time": "2027-01-08T11:30:35.123456Z", "user": "alice", "protocol": CLIENT_PROTOCOL});
    line.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    format!("{line}\n")
}

/// Decodes the request with the built-in schema, and fails if it has an unknown field.
fn decode_request(call: &OwnedCall) -> Value {
    let protocol = ProtoProtocol::resolve("hdfs", &ProtoFiles::default()).unwrap().unwrap();
    let mut message =
        DynamicMessage::new(protocol.method(call.method).unwrap().descriptor().input());
    message.merge_length_delimited(&call.request[..]).unwrap();
    assert_eq!(message.unknown_fields().count(), 0, "{}", call.method);
    for field in message.descriptor().fields() {
        assert!(!field.is_required() || message.has_field(&field), "{}", field.full_name());
    }
    serde_json::to_value(&message).unwrap()
}

fn compress(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn escape_java(text: &str) -> String {
    let mut out = String::new();
    for unit in text.encode_utf16() {
        match [0x08, 0x09, 0x0a, 0x0c, 0x0d, 0x22, 0x5c].iter().position(|known| *known == unit) {
            Some(index) => out.extend(['\\', b"btnfr\"\\"[index].into()]),
            None if (0x20..0x80).contains(&unit) => out.push(char::from(unit as u8)),
            None => write!(out, "\\u{unit:04X}").unwrap(),
        }
    }
    out
}

fn generate_path(random: &mut Rng, extra_parts: &[&str]) -> String {
    let parts =
        ["a", "n", "u0041", " ", "=", "\t", "\n", "\"", "é", "数", "🦀", "\x01", "{", "/", "null"];
    let parts = [&parts, extra_parts].concat();
    (0..random.usize(..12)).fold("/".into(), |path, _| path + random.choice(&parts).unwrap())
}

#[test]
fn audit_commands_become_the_requests_that_logged_them() {
    let permission = "bob:staff:rwxr-x--T";
    let cases = [
        ("getfileinfo", "/a", "null", "getFileInfo", json!({"src": "/a"})),
        ("contentSummary", "/a", "null", "getContentSummary", json!({"path": "/a"})),
        ("delete", "/a", "null", "delete", json!({"src": "/a", "recursive": true})),
        ("rename", "/a", "/b", "rename", json!({"src": "/a", "dst": "/b"})),
        (
            "rename (options=[NONE])",
            "/a",
            "/b",
            "rename2",
            json!({"src": "/a", "dst": "/b", "overwriteDest": false}),
        ),
        (
            "rename (options=[OVERWRITE, TO_TRASH])",
            "/a",
            "/b",
            "rename2",
            json!({"src": "/a", "dst": "/b", "overwriteDest": true, "moveToTrash": true}),
        ),
        (
            "rename options=1 ",
            "/a",
            "/b",
            "rename2",
            json!({"src": "/a", "dst": "/b", "overwriteDest": true}),
        ),
        (
            "setPermission",
            "/a",
            "null",
            "setPermission",
            json!({"src": "/a", "permission": {"perm": 0o1750}}),
        ),
        (
            "setOwner",
            "/a",
            "null",
            "setOwner",
            json!({"src": "/a", "username": "bob", "groupname": "staff"}),
        ),
        (
            "createSnapshot",
            "/",
            "/.snapshot/s0",
            "createSnapshot",
            json!({"snapshotRoot": "/", "snapshotName": "s0"}),
        ),
    ];
    for (command, src, dst, method, request) in cases {
        let call = read_one(&format_record(command, src, dst, permission)).unwrap();
        assert_eq!((call.method, decode_request(&call)), (method, request));
    }
}

#[test]
fn every_request_conforms_to_the_built_in_schema() {
    for (index, method) in ReplayMethod::all().enumerate() {
        assert_eq!((method.index(), ReplayMethod::find(method.name())), (index, Some(method)));
        let line =
            format_record(method.name(), "/a/.snapshot/s", "/a/.snapshot/t", "a:b:rw-r--r--");
        decode_request(&read_one(&line).unwrap());
    }
    let is_write = |name| ReplayMethod::find(name).unwrap().is_write();
    assert!(["create", "delete", "removeAcl", "setOwner"].into_iter().all(is_write));
    assert!(!["getBlockLocations", "getListing", "msync"].into_iter().any(is_write));
}

#[test]
fn ugi_gives_the_user_and_the_real_user() {
    let cases = [
        ("alice (auth:SIMPLE)", "alice", None),
        ("nn/h1@EXAMPLE.COM (auth:KERBEROS)", "nn/h1@EXAMPLE.COM", None),
        (
            "alice (auth:PROXY) via hive/h1@EXAMPLE.COM (auth:TOKEN)",
            "alice",
            Some("hive/h1@EXAMPLE.COM"),
        ),
        ("a via b (c) (auth:SIMPLE)", "a via b (c)", None),
        ("alice", "alice", None),
    ];
    for (ugi, user, real_user) in cases {
        let call = read_one(&format_stat_record("/a").replace("alice (auth:SIMPLE)", ugi)).unwrap();
        assert_eq!((call.user.as_str(), call.real_user.as_deref()), (user, real_user));
    }
}

#[test]
fn optional_fields_follow_the_permission() {
    let cases = [
        ("", None),
        ("\ttrackingId=null\tproto=webhdfs", None),
        ("\tproto=rpc\tcallerContext=job_1,clientIp:10.0.0.7", Some("job_1,clientIp:10.0.0.7")),
        ("\tproto=rpc\tcallerContext=a\\tb \\u00E9", Some("a\tb é")),
    ];
    for (tail, context) in cases {
        let call = read_one(&format_stat_record("/a").replace("\tproto=rpc", tail)).unwrap();
        assert_eq!(call.context.as_deref(), context);
    }
}

#[test]
fn timestamps_of_common_layouts_are_parsed() {
    let cases = [
        (PREFIX, Some(PREFIX_MICROS)),
        ("2027-01-08T11:30:35,123 [IPC Server handler 3] INFO  audit - ", Some(PREFIX_MICROS)),
        ("audit.log.1:[2027-01-08 11:30:35.123] ", Some(PREFIX_MICROS)),
        ("2027-01-08T13:00:35.123+01:30 ", Some(PREFIX_MICROS)),
        ("2027-01-08T03:30:35.123456789-0800 ", Some(PREFIX_MICROS + 456)),
        ("27/01/08 11:30:35 INFO FSNamesystem.audit: ", Some(PREFIX_MICROS - 123_000)),
        ("2027-02-30 11:30:35,123 ", None),
        ("", None),
    ];
    for (prefix, micros) in cases {
        assert_eq!(find_timestamp(prefix), micros, "{prefix}");
        let line = format_stat_record("/2020-01-01 00:00:00").replace(PREFIX, prefix);
        assert_eq!(read_one(&line).unwrap().time_micros, micros, "{prefix}");
    }
}

#[test]
fn skipped_lines_have_a_reason_and_a_line_number() {
    let record = format_stat_record("/a");
    let truncated = &record[..record.find("\tdst=").unwrap()];
    let lines = [
        (record.replace("allowed=true", "allowed=false"), SkipReason::Denied),
        (record.replace("getfileinfo", "frobnicate"), SkipReason::UnknownCommand),
        (record.replace("getfileinfo", "setTimes"), SkipReason::MissingArguments),
        (record.replace("getfileinfo", "setPermission"), SkipReason::MissingArguments),
        (record.replace("getfileinfo", "safemode_enter"), SkipReason::Administrative),
        (record.replace("/a", "null"), SkipReason::MissingArguments),
        (record.replace("/a", "/a\tdst=/b"), SkipReason::Malformed),
        (record.replace("perm=null", "perm=a:b:rw"), SkipReason::Malformed),
        (format!("{truncated}\n"), SkipReason::Malformed),
        (format!("{truncated}{record}"), SkipReason::Malformed),
        (format!("{}{record}", record.trim_end()), SkipReason::Malformed),
        ("java.io.IOException: a line of another logger\n".into(), SkipReason::Malformed),
        (record.replace("/a", &"/a".repeat(MAX_LINE_BYTES)), SkipReason::LineTooLong),
    ];
    let mut log: Vec<u8> = lines.iter().flat_map(|(line, _)| line.bytes()).collect();
    log.extend(b"\xe9\n".iter().chain(record.as_bytes()));
    let reasons = lines.iter().map(|(_, reason)| *reason).chain([SkipReason::InvalidUtf8]);
    let expected: Vec<_> = (1..).zip(reasons).map(Err).chain(read_log(record)).collect();
    assert_eq!(read_log(log), expected);
}

#[test]
fn access_log_lines_become_requests() {
    let fields = json!({"method": "rename2", "src": "/a\n\"", "dst": "/é", "real_user": "hive",
        "context": "job_1", "queue_us": 12});
    let call = read_one(&format_access_line(fields)).unwrap();
    assert_eq!(decode_request(&call), json!({"src": "/a\n\"", "dst": "/é", "overwriteDest": true}));
    assert_eq!(call.time_micros, Some(PREFIX_MICROS + 456));
    assert_eq!((call.real_user.unwrap(), call.context.unwrap()), ("hive".into(), "job_1".into()));

    let not_found = "java.io.FileNotFoundException";
    let cases = [
        (json!({"method": "getServerDefaults"}), None),
        (json!({"method": "getAclStatus", "src": "/a", "exception": not_found}), None),
        (
            json!({"method": "getAclStatus", "src": "/a", "exception": "x"}),
            Some(SkipReason::Denied),
        ),
        (
            json!({"method": "delete", "src": "/a", "exception": not_found}),
            Some(SkipReason::Denied),
        ),
        (json!({"method": "addBlock", "src": "/a"}), Some(SkipReason::MissingArguments)),
        (json!({"method": "saveNamespace"}), Some(SkipReason::Administrative)),
        (json!({"method": "getFileInfo", "protocol": "other"}), Some(SkipReason::OtherProtocol)),
    ];
    for (fields, reason) in cases {
        assert_eq!(read_one(&format_access_line(fields)).err(), reason);
    }
}

#[test]
fn random_paths_survive_every_format_and_file_variant() {
    for seed in 0..100 {
        let mut random = Rng::with_seed(seed);
        let mut lines = Vec::new();
        let mut expected = Vec::new();
        for _ in 0..20 {
            let format = random.u8(..3);
            // Unescaped, a backslash or a CR before a line break would be ambiguous.
            let extra_parts: &[_] =
                if format == 0 { &["\\x", "\rx"] } else { &["\\", "\r", "\tdst="] };
            let src = generate_path(&mut random, extra_parts);
            let dst = generate_path(&mut random, extra_parts);
            lines.push(match format {
                0 => format_record("rename", &src, &dst, "null"),
                1 => format_record("rename", &escape_java(&src), &escape_java(&dst), "null"),
                _ => format_access_line(json!({"method": "rename", "src": src, "dst": dst})),
            });
            expected.push(hdfs::RenameRequest { src, dst }.encode_length_delimited_to_vec());
        }
        let log = lines.concat();
        let (head, tail) = log.as_bytes().split_at(random.usize(..log.len()));
        let variants = [
            log.clone().into_bytes(),
            log.replace('\n', "\r\n").into(),
            log.strip_suffix('\n').unwrap().into(),
            format!("\u{feff}{}", lines.join("\u{feff}")).into(),
            format!("\n{} \n", lines.join("\r\n\n")).into(),
            [compress(head), compress(tail)].concat(),
        ];
        for (index, variant) in variants.into_iter().enumerate() {
            let requests: Vec<_> =
                read_log(variant).into_iter().map(|call| call.unwrap().request).collect();
            assert_eq!(requests, expected, "seed {seed}, variant {index}");
        }
    }
}

#[test]
fn a_corrupt_record_does_not_affect_its_neighbors() {
    let intact = format_stat_record("/intact");
    let expected = read_log(intact.clone()).remove(0);
    let record = format_record("rename (options=[NONE])", "/a\\u00E9", "/é", "a:b:rwxr-xr-x");
    for seed in 0..2000 {
        let mut random = Rng::with_seed(seed);
        let mut corrupt = record.clone().into_bytes();
        for _ in 0..random.usize(1..4) {
            let start = random.usize(..corrupt.len() - 1);
            let end = (start + random.usize(..20)).min(corrupt.len() - 1);
            corrupt.splice(start..end, [*random.choice(b"\t\n\\:( 0\xc3").unwrap()]);
        }
        let outcomes = read_log([intact.as_bytes(), &corrupt, intact.as_bytes()].concat());
        assert!(outcomes.len() > 2, "seed {seed}");
        assert_eq!([&outcomes[0], outcomes.last().unwrap()], [&expected; 2], "seed {seed}");
    }
}

#[test]
fn unreadable_files_fail_with_the_cause() {
    let log = format_stat_record("/a").repeat(50);
    let utf16: Vec<u8> = log.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let gzip = compress(log.as_bytes());
    let cases: [(Vec<u8>, &str); 11] = [
        ([b"\xff\xfe", &utf16[..]].concat(), "UTF-16"),
        (compress(&utf16), "UTF-16"),
        (gzip[..gzip.len() - 12].into(), "the gzip stream is truncated"),
        ([&gzip[..], b"not a gzip member"].concat(), "the gzip stream is corrupt"),
        (b"\x28\xb5\x2f\xfd....".into(), "zstdcat"),
        (b"audit.log\0\0\0\0".into(), "binary data"),
        (log.replace('\n', "\r").into(), "CR alone"),
        (log.replace('\t', "    ").into(), "spaces instead of tabs"),
        (b"name,size\na,1\n".into(), "no record"),
        (b"{\"format\": 1}\n".into(), "no record"),
        (Vec::new(), "no record"),
    ];
    for (bytes, cause) in cases {
        let error = read_error(bytes);
        assert!(error.starts_with("cannot read log") && error.contains(cause), "{cause}: {error}");
    }
    assert!(read_error("x\n".repeat(20_000)).contains("up to line 10000"));
    let error = read_stream(io::repeat(b'x')).unwrap_err();
    assert!(format!("{error:#}").contains("line 1 is longer than 1 MiB"));
}

#[test]
#[ignore = "needs Java: run tests/run"]
fn a_namenodes_audit_log_yields_the_requests_that_it_served() {
    let cluster = HdfsCluster::builder()
        .with_setting("hadoop.proxyuser.hive.hosts", "*")
        .with_setting("hadoop.proxyuser.hive.users", "*")
        .with_setting("dfs.namenode.acls.enabled", "true")
        .start();
    let superuser = Client::builder().user("hdfs").connect(cluster.address()).unwrap();
    let call_method = |client: &Client, method: &str, request: Vec<u8>| {
        let call =
            client.call_raw(Engine::Protobuf, CLIENT_PROTOCOL, 1, method, Raw(request.into()));
        call.wait().unwrap_or_else(|error| panic!("{method}: {error}"));
    };
    let directory = "/a b=c\t\"é数🦀\"\n\\x";
    let [file, moved] = ["/file", "/moved"].map(|name| format!("{directory}{name}"));
    let commands: [(_, &str, &str, _); _] = [
        ("mkdirs", directory, "null", "alice:supergroup:rwxr-x---"),
        ("create", &file, "null", "alice:supergroup:rw-r-----"),
        ("getfileinfo", &file, "null", "null"),
        ("open", &file, "null", "null"),
        ("listStatus", directory, "null", "null"),
        ("contentSummary", directory, "null", "null"),
        ("getAclStatus", directory, "null", "null"),
        ("getEZForPath", directory, "null", "null"),
        ("setPermission", directory, "null", "alice:supergroup:rwxrwxrwt"),
        ("rename", &file, &moved, "null"),
        ("rename (options=[OVERWRITE])", &moved, &file, "null"),
        ("delete", directory, "null", "null"),
    ];
    let proxy_user = superuser.as_user("hive").on_behalf_of("alice");
    let mut expected = Vec::new();
    for (command, src, dst, permission) in commands {
        let call = read_one(&format_record(command, src, dst, permission)).unwrap();
        call_method(&proxy_user, call.method, call.request.clone());
        expected.push(OwnedCall { time_micros: None, real_user: Some("hive".into()), ..call });
    }

    let log = std::fs::read(cluster.get_audit_log_path("nn1")).unwrap();
    let mut calls: Vec<_> = read_log(log).into_iter().flatten().collect();
    calls.retain(|call| call.user == "alice");
    assert!(calls.iter_mut().all(|call| call.time_micros.take() > Some(1_700_000_000_000_000)));
    assert_eq!(calls, expected);
}
