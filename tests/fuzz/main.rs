//! Runs every fuzz target on saved failing inputs, and on seeded mutations of captured traffic.

mod targets;

use std::fs;
use std::path::Path;

use ringcall_test_support::capture::{Capture, Line};
use ringcall_test_support::fields::take_delimited;
use ringcall_test_support::repository_root;

use targets::TARGETS;

/// Returns SASL exchanges, each side of each capture, Writable response bodies, and the findings.
fn collect_seeds() -> Vec<Vec<u8>> {
    let mut seeds = ringcall_proto::security::fuzzing::seeds();
    for name in Capture::names() {
        let mut client = Vec::new();
        let mut server = Vec::new();
        for line in Capture::load(&name).lines {
            match line {
                Line::Client(bytes) => client.extend(bytes),
                Line::Server(bytes) => {
                    if name.starts_with("writable") {
                        let mut body = &bytes[4..];
                        take_delimited(&mut body);
                        seeds.push(body.to_vec());
                    }
                    server.extend(bytes);
                }
            }
        }
        seeds.extend([client, server]);
    }
    let findings =
        fs::read_dir(repository_root().join("tests/fuzz/findings")).into_iter().flatten();
    seeds.extend(findings.map(|file| fs::read(file.unwrap().path()).unwrap()));
    seeds
}

#[test]
fn parsers_pass_on_seeds_and_their_mutations() {
    let corpus = Path::new(env!("CARGO_TARGET_TMPDIR")).join("fuzz-seeds");
    fs::create_dir_all(&corpus).unwrap();
    let mut random = fastrand::Rng::with_seed(9);
    for (index, seed) in collect_seeds().into_iter().enumerate() {
        // fuzz/run uses these files as its seed corpus.
        fs::write(corpus.join(index.to_string()), &seed).unwrap();
        for mutation_count in (0..4).cycle().take(40) {
            let mut bytes = seed.clone();
            for _ in 0..mutation_count.min(bytes.len()) {
                bytes[random.usize(..seed.len())] = random.u8(..);
            }
            for (_, target) in TARGETS {
                target(&bytes);
            }
        }
    }
}
