//! Generates the HDFS messages, and tonic's service from a description in code. Neither needs
//! protoc.

use tonic_build::manual::{Builder, Method, Service};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=../../proto/hdfs_types.proto");
    prost_build::Config::new()
        .bytes(["."])
        .message_attribute(".", "#[derive(serde::Serialize, serde::Deserialize)]")
        .compile_fds(protox::compile(["hdfs_types.proto"], ["../../proto"])?)?;

    // prost encodes `Bytes` as a google.protobuf.BytesValue, the message of ringcall.Bench.
    let echo = describe_method("echo", "bytes::Bytes", "bytes::Bytes");
    let list = describe_method("list", "String", "crate::hdfs::DirectoryListing");
    let bench = Service::builder().name("Bench").package("baselines").method(echo).method(list);
    Builder::new().compile(&[bench.build()]);
    Ok(())
}

fn describe_method(name: &str, input_type: &str, output_type: &str) -> Method {
    Method::builder()
        .name(name)
        .route_name(name[..1].to_uppercase() + &name[1..])
        .input_type(input_type)
        .output_type(output_type)
        .codec_path("tonic_prost::ProstCodec")
        .build()
}
