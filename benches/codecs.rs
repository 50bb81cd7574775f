//! Encoding and decoding, with no I/O. Ten times the size should take at most ten times as long.

mod common;

use std::hint::black_box;
use std::time::Duration;

use criterion::Criterion;
use ringcall::Engine;
use ringcall::codec::{Decode, Encode, Input, Output};
use ringcall::hadoop::hdfs::GetFileInfoRequest;
use ringcall::protobuf::BytesValue;
use ringcall::writable::generated::{ArgumentList, Arguments, Invocation};
use ringcall::writable::{Text, Writable};
use ringcall_proto::wire::{LENGTH_BYTES, RequestHeader, ResponseHeader};

#[derive(Clone, Writable)]
#[writable(class = "org.example.Block")]
struct Block {
    id: i64,
    length: i64,
    pool: Text,
}

fn main() {
    let c = &mut common::create_criterion(Duration::from_millis(600));
    bench_headers(c);
    bench_writable(c, "add", (2, (3, ())));
    for scale in [1, 10] {
        let byte_count = 64 * scale;
        let element_count = 1000 * scale;
        let path = "/dir/sub".repeat(byte_count / 8);
        bench_protobuf(
            c,
            &format!("bytes/{byte_count}"),
            BytesValue { value: vec![7; byte_count].into() },
        );
        bench_protobuf(
            c,
            &format!("getFileInfo/{byte_count}"),
            GetFileInfoRequest { src: path.clone() },
        );
        bench_protobuf(
            c,
            &format!("listing/{element_count}"),
            common::create_listing(element_count as u64),
        );

        let block = Block { id: 1 << 30, length: 128 << 20, pool: Text("BP-1".into()) };
        bench_writable(c, &format!("string/{byte_count}"), (path, ()));
        bench_writable(c, &format!("longs/{element_count}"), (vec![7_i64; element_count], ()));
        bench_writable(
            c,
            &format!("strings/{element_count}"),
            (vec![String::from("/user/alice"); element_count], ()),
        );
        bench_writable(c, &format!("structs/{element_count}"), (vec![block; element_count], ()));
    }
    c.final_summary();
}

fn bench_headers(c: &mut Criterion) {
    let call_id = 100_000;
    let client_id = &[7; 16];
    let request = RequestHeader::call(Engine::Protobuf, call_id, client_id);
    bench_codec(
        c,
        "header/request",
        |output| black_box(&request).encode(0, output),
        |input| _ = black_box(RequestHeader::decode(&input.rest()[LENGTH_BYTES..]).unwrap()),
    );
    let response =
        ResponseHeader { call_id, client_id, retry_count: 0, state_id: None, failure: None };
    bench_codec(
        c,
        "header/response",
        |output| black_box(&response).encode(0, output),
        |input| _ = black_box(ResponseHeader::decode(&input.rest()[LENGTH_BYTES..]).unwrap()),
    );
}

fn bench_protobuf<M: Encode + Decode>(c: &mut Criterion, name: &str, message: M) {
    bench_body::<M>(c, &format!("protobuf/{name}"), message);
}

fn bench_writable<A: ArgumentList>(c: &mut Criterion, name: &str, arguments: A) {
    bench_body::<Arguments<A>>(
        c,
        &format!("writable/{name}"),
        Invocation { fingerprint: 0, arguments },
    );
}

fn bench_body<Received: Decode>(c: &mut Criterion, name: &str, sent: impl Encode) {
    bench_codec(
        c,
        name,
        |output| black_box(&sent).encode(output).unwrap(),
        |input| _ = black_box(Received::decode(input).unwrap()),
    );
}

/// Benchmarks `encode` into a reused buffer, and `decode` of its output.
fn bench_codec(
    c: &mut Criterion,
    name: &str,
    encode: impl Fn(&mut Output),
    decode: impl Fn(&mut Input<'_>),
) {
    let mut output = Output::new();
    c.bench_function(&format!("{name}/encode"), |b| {
        b.iter(|| {
            output.clear();
            encode(black_box(&mut output));
        });
    });
    output.clear();
    encode(&mut output);
    let bytes = output.into_bytes();
    c.bench_function(&format!("{name}/decode"), |b| {
        b.iter(|| decode(&mut Input::new(black_box(&bytes))));
    });
}
