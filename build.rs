//! Generates the protocols of the feature `hadoop`, the binary, the examples and the tests.

#[cfg(feature = "hadoop")]
#[path = "src/hadoop/methods.rs"]
#[allow(dead_code, reason = "only the names and classes are needed")]
mod methods;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=build.rs");
    #[cfg(feature = "hadoop")]
    generate_hadoop_protocols()?;
    #[cfg(feature = "cli")]
    generate_program_protocols()?;
    Ok(())
}

#[cfg(feature = "hadoop")]
fn generate_hadoop_protocols() -> Result<(), ringcall_build::Error> {
    use methods::{CLIENT_PROTOCOL, HA_PROTOCOL, MethodClass, find_method};

    let files = ["proto/hdfs.proto".into(), "proto/ha.proto".into()];
    let mut builder = ringcall_build::protos(&files)
        .protocol("ClientProtocol", CLIENT_PROTOCOL, 1)
        .protocol("HAServiceProtocol", HA_PROTOCOL, 1)
        .idempotent("HAServiceProtocol", ["*"])
        .skip_debug([".hadoop.hdfs.Token", ".hadoop.hdfs.DataEncryptionKey"]);
    let pool = ringcall_build::load(&files, &[], &[])?.pool;
    let service = pool.get_service_by_name("hadoop.hdfs.ClientProtocol").expect("it is defined");
    for method in service.methods() {
        let info = find_method(CLIENT_PROTOCOL, method.name()).expect("the table is complete");
        builder = match info.class {
            MethodClass::CoordinatedRead => builder.read_only(service.name(), [info.name]),
            MethodClass::AtMostOnce => builder.at_most_once(service.name(), [info.name]),
            _ => builder.idempotent(service.name(), [info.name]),
        };
    }
    builder.generate()
}

#[cfg(feature = "cli")]
fn generate_program_protocols() -> Result<(), ringcall_build::Error> {
    ringcall_build::protos(["proto/bench.proto"])
        .protocol("Bench", "ringcall.Bench", 1)
        .asynchronous("Bench", ["echoAsync"])
        .spawned("Bench", ["echoSpawned"])
        .inline("Bench", ["echoInline"])
        .idempotent("Bench", ["echo", "echoAsync", "echoSpawned", "echoInline", "sleep", "spin"])
        .generate()?;

    // The published package contains no examples, tests or benchmarks.
    if !std::path::Path::new("examples").exists() {
        return Ok(());
    }

    ringcall_build::protos(["examples/tokio_service/catalog.proto"])
        .spawned("Catalog", ["*"])
        .inline("Directory", ["*"])
        .generate()?;

    let derive_serde = "derive(serde::Serialize, serde::Deserialize)";
    ringcall_build::protos(["tests/protobuf/well_known.proto"])
        .type_attribute(".", format!("#[cfg_attr(feature = \"serde\", {derive_serde})]"))
        .generate()?;

    ringcall_build::protos(["tests/protobuf/codecs.proto"]).generate()?;

    ringcall_build::protos(["tests/protobuf/settings.proto"])
        .type_attribute(".settings.Account", format!("#[{derive_serde}]"))
        .extern_path(".shapes", "crate")
        .skip_debug(["Credentials"])
        .inline("Admin", ["*"])
        .urgent("Admin", ["checkHealth"])
        .generate()?;

    ringcall_build::protos(["tests/protobuf/shapes.proto"])
        .protocol("Modes", "org.example.Modes", 7)
        .inline("Modes", ["inline"])
        .asynchronous("Modes", ["async", "AsyncUnimplemented"])
        .deferred("Modes", ["deferred", "deferred_unimplemented"])
        .generate()
}
