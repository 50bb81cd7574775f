//! The built-in schemas and the method table, against the descriptors and annotations in Hadoop's
//! jars.

use std::collections::{BTreeMap, BTreeSet};

use ringcall::dynamic::prost_reflect::{Kind, MessageDescriptor, ServiceDescriptor, Value};
use ringcall::dynamic::{ProtoFiles, ProtoProtocol, Protos};
use ringcall::hadoop::{CLIENT_METHODS, CLIENT_PROTOCOL, HA_PROTOCOL, find_method};
use ringcall_test_support::{capture_stdout, java};

use crate::hadoop_protos::export_protos;

fn load_built_in(name: &str) -> ServiceDescriptor {
    let protocol = ProtoProtocol::resolve(name, &ProtoFiles::default()).unwrap().unwrap();
    protocol.services().pop().unwrap()
}

/// Returns Hadoop's `ClientNamenodeProtocol` and `HAServiceProtocolService`.
fn load_hadoop_services() -> [ServiceDescriptor; 2] {
    let directory = tempfile::tempdir().unwrap();
    export_protos(directory.path());
    ["ClientNamenodeProtocol.proto", "HAServiceProtocol.proto"].map(|name| {
        Protos::load(&[directory.path().join(name)], &[]).unwrap().services().pop().unwrap()
    })
}

/// Returns a line for each field under `message`, with everything but the names of types.
fn list_fields(message: &MessageDescriptor, prefix: &str) -> BTreeSet<String> {
    let mut lines = BTreeSet::new();
    for field in message.fields() {
        let path = format!("{prefix}.{}", field.name());
        let default = Value::default_value_for_field(&field);
        let kind = match field.kind() {
            Kind::Message(nested) => {
                lines.extend(list_fields(&nested, &path));
                "message".to_owned()
            }
            Kind::Enum(enumeration) => {
                let values = enumeration.values().map(|it| (it.name().to_owned(), it.number()));
                format!("{:?} {default:?}", Vec::from_iter(values))
            }
            scalar => format!("{scalar:?} {default:?}"),
        };
        let (label, is_packed) = (field.cardinality(), field.is_packed());
        lines.insert(format!("{path} = {} {label:?} {kind} packed={is_packed}", field.number()));
    }
    lines
}

#[test]
#[ignore = "needs Java: run tests/run"]
fn built_in_schemas_match_hadoop_descriptors() {
    let mut method_count = 0;
    for (name, hadoop_service) in ["hdfs", "ha"].into_iter().zip(load_hadoop_services()) {
        for method in load_built_in(name).methods() {
            let expected = hadoop_service.methods().find(|other| other.name() == method.name());
            let expected = expected.unwrap_or_else(|| panic!("Hadoop lacks {}", method.name()));
            let name = method.name();
            assert_eq!(list_fields(&method.input(), name), list_fields(&expected.input(), name));
            assert_eq!(list_fields(&method.output(), name), list_fields(&expected.output(), name));
            method_count += 1;
        }
    }
    assert_eq!(method_count, 83 + 5);
}

#[test]
#[ignore = "needs Java: run tests/run"]
fn method_table_has_the_path_fields_of_hadoop_descriptors() {
    const PATH_NAMES: &str = "src srcs dst trg path paths filename snapshotRoot zone link target";
    const DESTINATION_NAMES: [&str; 3] = ["dst", "trg", "target"];
    let [service, _] = load_hadoop_services();
    let mut expected = BTreeMap::new();
    for method in service.methods() {
        let input = method.input();
        // The argument of `metaSave` names a file in the NameNode's log directory.
        let paths = input.fields().filter(|field| {
            PATH_NAMES.split(' ').any(|name| name == field.name()) && method.name() != "metaSave"
        });
        let (destinations, sources): (Vec<_>, Vec<_>) =
            paths.partition(|field| DESTINATION_NAMES.contains(&field.name()));
        let numbers = [sources, destinations].map(|fields| {
            assert!(fields.len() <= 1 && fields.iter().all(|field| field.kind() == Kind::String));
            fields.first().map(|field| field.number())
        });
        expected.insert(method.name().to_owned(), numbers);
    }
    let actual =
        CLIENT_METHODS.iter().map(|info| (info.name.to_owned(), [info.src_field, info.dst_field]));
    assert_eq!(BTreeMap::from_iter(actual), expected);
}

#[test]
#[ignore = "needs Java: run tests/run"]
fn method_table_has_the_classes_of_hadoop_annotations() {
    let stdout = capture_stdout(java("ringcall.MethodAnnotations").arg(CLIENT_PROTOCOL));
    let expected = stdout.lines().map(|line| {
        let (name, class) = line.split_once(' ').unwrap();
        let wire_name = match name {
            "getStats" => "getFsStats",
            "getReplicatedBlockStats" => "getFsReplicatedBlockStats",
            "getECBlockGroupStats" => "getFsECBlockGroupStats",
            _ => name,
        };
        (wire_name, class.to_owned())
    });
    let actual = CLIENT_METHODS.iter().map(|info| (info.name, format!("{:?}", info.class)));
    assert_eq!(BTreeMap::from_iter(actual), BTreeMap::from_iter(expected));

    // The generated proxy resends every method of `ha`.
    let stdout = capture_stdout(java("ringcall.MethodAnnotations").arg(HA_PROTOCOL));
    assert_eq!(stdout.matches(" IdempotentWrite\n").count(), 5, "{stdout}");
}

#[test]
fn find_method_finds_exactly_the_methods_of_the_table() {
    for info in CLIENT_METHODS {
        assert_eq!(find_method(CLIENT_PROTOCOL, info.name), Some(info));
        assert_eq!(find_method(HA_PROTOCOL, info.name), None);
    }
    assert_eq!(find_method(CLIENT_PROTOCOL, "getfileinfo"), None);
}

#[test]
fn every_built_in_method_accepts_its_template() {
    for (name, _) in ProtoProtocol::BUILT_IN {
        let protocol = ProtoProtocol::resolve(name, &ProtoFiles::default()).unwrap().unwrap();
        for descriptor in protocol.services()[0].methods() {
            let method = protocol.method(descriptor.name()).unwrap();
            let mut template = Vec::new();
            method.write_request_template(&mut template).unwrap();
            method.request(str::from_utf8(&template).unwrap()).unwrap();
        }
    }
}
