//! The validation that precedes the decoding of a generated message.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use ringcall::Bytes;
use ringcall::codec::{Decode, DecodeError, Encode, Input, Output};
use ringcall::dynamic::Protos;
use ringcall::protobuf::{BytesValue, Message};
use ringcall_test_support::fields::delimited;

use crate::{
    BOTH, Far, LEFT, Lists, Painted, Pair, RIGHT, Tree, decode, nested, packages, shapes_proto,
};

fn encode_group(contents: &[u8]) -> Vec<u8> {
    [&[8 << 3 | 3], contents, &[8 << 3 | 4]].concat()
}

pub fn create_runner() -> TestRunner {
    let rng_seed = RngSeed::Fixed(9);
    TestRunner::new(Config {
        rng_seed,
        cases: 2000,
        failure_persistence: None,
        ..Config::default()
    })
}

#[test]
fn missing_field_error_has_the_full_path() {
    let cases = [
        (nested(1, LEFT), "pair.right"),
        ([nested(2, LEFT), nested(2, RIGHT)].concat(), "list[].right"),
        (nested(3, &nested(2, RIGHT)), "by_key[].value.left"),
        (nested(3, &[0x08, 5]), "by_key[].value"),
        (nested(7, &nested(5, &nested(4, LEFT))), "child.second.first.right"),
        (encode_group(&[]), "extra.inner"),
        ([encode_group(&nested(1, BOTH)), nested(1, &[])].concat(), "pair.left"),
    ];
    for (bytes, path) in cases {
        let expected = format!("shapes.Tree lacks the required field {path}");
        assert_eq!(decode::<Tree>(&bytes).unwrap_err().to_string(), expected);
    }
}

#[test]
fn fields_with_high_numbers_are_checked_too() {
    let last: &[u8] = &[0xf8, 3, 1];
    let beyond: &[u8] = &[0x80, 4, 1];
    let pairs: &[u8] = &[0xfa, 7, 2];
    let error = |parts: &[&[u8]]| decode::<Far>(&parts.concat()).unwrap_err().to_string();
    assert!(decode::<Far>(&[last, beyond].concat()).is_ok());
    assert!(error(&[last]).ends_with("field beyond"));
    assert!(error(&[beyond]).ends_with("field last"));
    assert!(error(&[last, beyond, pairs, LEFT]).ends_with("field pairs[].right"));
}

#[test]
fn occurrences_of_a_singular_message_merge() {
    let bytes = [nested(7, &nested(1, LEFT)), nested(7, &nested(1, RIGHT))].concat();
    let child = decode::<Tree>(&bytes).unwrap().child.unwrap();
    assert_eq!(child.pair, Some(Pair { left: 1, right: 2 }));
}

#[test]
fn oneof_member_clears_earlier_members() {
    let neither = vec![6 << 3, 0];
    assert!(decode::<Tree>(&[nested(4, LEFT), neither.clone()].concat()).is_ok());
    assert!(decode::<Tree>(&[nested(4, BOTH), neither, nested(4, RIGHT)].concat()).is_err());
}

#[test]
fn a_required_enum_must_have_a_known_value() {
    assert!(decode::<Painted>(&[0x08, 2, 0x10, 9]).is_ok());
    for bytes in [&[0x08, 3][..], &[0x08, 1, 0x08, 3]] {
        let expected = "shapes.Painted lacks the required field color: 3 is not one of its values";
        assert_eq!(decode::<Painted>(bytes).unwrap_err().to_string(), expected);
    }
}

#[test]
fn declared_defaults_apply() {
    let painted = decode::<Painted>(&[0x08, 1]).unwrap();
    assert_eq!(painted.border(), crate::painted::Color::Green);
    assert_eq!(painted.r#type(), "a \"plain\" one");
}

#[test]
fn messages_without_constraints_have_no_schema() {
    assert!(BytesValue::SCHEMA.is_none());
    assert!(packages::google::protobuf::Timestamp::SCHEMA.is_none());
}

#[test]
fn nesting_is_limited() {
    let deep = |depth| (0..depth).fold(Vec::new(), |inner, _| nested(7, &inner));
    assert!(decode::<Tree>(&deep(90)).is_ok());
    let error = decode::<Tree>(&deep(10_000)).unwrap_err();
    assert_eq!(error.to_string(), "messages are nested more than 100 deep");
}

#[test]
fn decoded_size_is_limited_by_encoded_size() {
    let chain = (0..20).fold(Vec::new(), |inner, _| nested(4, &inner));
    let named = |key: u32| nested(3, &nested(1, key.to_string().as_bytes()));
    for oversized in [
        nested(1, &[]).repeat(500_000),
        nested(1, &chain).repeat(10_000),
        (0..100_000).flat_map(named).collect(),
    ] {
        assert_eq!(decode::<Lists>(&oversized), Err(DecodeError::TooLarge));
    }
}

#[test]
fn long_lists_of_ordinary_elements_decode() {
    assert_eq!(decode::<Tree>(&nested(2, BOTH).repeat(200_000)).unwrap().list.len(), 200_000);
    assert_eq!(decode::<Lists>(&nested(2, &[1; 500_000])).unwrap().numbers.len(), 500_000);
}

#[test]
fn large_bytes_fields_are_not_copied() {
    let payload = Bytes::from(vec![7; 1 << 20]);
    let painted = Painted { payload: Some(payload.clone()), ..Painted::default() };
    let mut output = Output::new();
    painted.encode(&mut output).unwrap();
    drop(painted);
    assert!(!payload.is_unique(), "the output refers to the payload");

    let body = output.into_bytes();
    let decoded = Painted::decode(&mut Input::shared(&body)).unwrap().payload.unwrap();
    assert_eq!(decoded, payload);
    assert!(body.as_ptr_range().contains(&decoded.as_ptr()));
}

#[test]
fn bytes_fields_of_any_size_round_trip() {
    let blobs: Vec<_> = [0, 1, 8191, 8192, 100_000].map(|len| Bytes::from(vec![9; len])).into();
    let named_blobs = blobs.iter().map(|blob| (blob.len().to_string(), blob.clone())).collect();
    let lists = Lists { blobs, named_blobs, ..Lists::default() };
    let mut output = Output::new();
    lists.encode(&mut output).unwrap();
    assert_eq!(Lists::decode(&mut Input::new(&output.into_bytes())), Ok(lists));
}

fn concatenate_fields(field: impl Strategy<Value = Vec<u8>>) -> impl Strategy<Value = Vec<u8>> {
    prop::collection::vec(field, 0..5).prop_map(|fields| fields.concat())
}

/// Generates encodings of a `Tree` whose messages may be split, replaced in a oneof, or incomplete.
fn generate_trees() -> impl Strategy<Value = Vec<u8>> {
    let pair = || prop_oneof![4 => Just(BOTH), 1 => Just(LEFT), 1 => Just(RIGHT)];
    let leaf = prop_oneof![
        3 => (prop::sample::select(&[1, 2, 4][..]), pair()).prop_map(|(n, pair)| nested(n, pair)),
        1 => (prop::sample::select(&[1, 4][..]))
            .prop_map(|n| [nested(n, RIGHT), nested(n, LEFT)].concat()),
        // Keys are distinct, because only the schema check inspects an entry that a later one
        // replaces.
        1 => (any::<[u8; 3]>(), pair()).prop_map(|([a, b, c], pair)| {
            nested(3, &[&[0x08, a | 0x80, b | 0x80, c & 0x7f], &nested(2, pair)[..]].concat())
        }),
        1 => pair().prop_map(|pair| encode_group(&nested(1, pair))),
        1 => Just(vec![6 << 3, 0]),
        1 => Just(nested(15, LEFT)),
    ];
    concatenate_fields(leaf.prop_recursive(4, 24, 4, |field| {
        (prop::sample::select(&[5, 7][..]), concatenate_fields(field))
            .prop_map(|(n, tree)| nested(n, &tree))
    }))
}

/// `dynamic` is an independent implementation: it checks required fields after prost-reflect
/// decodes the message.
#[test]
fn required_field_check_matches_reflection() {
    let model = Protos::load(&[shapes_proto()], &[]).unwrap().method("mirror").unwrap();
    let result_counts = std::cell::Cell::new([0, 0]);
    let result = create_runner().run(&generate_trees(), |bytes| {
        let complete = model.check_response(&delimited(&bytes)).is_ok();
        prop_assert_eq!(decode::<Tree>(&bytes).is_ok(), complete);
        result_counts.update(|[no, yes]| if complete { [no, yes + 1] } else { [no + 1, yes] });
        Ok(())
    });
    result.unwrap();
    assert!(
        result_counts.get().iter().all(|&count| count > 200),
        "unbalanced test cases: {result_counts:?}"
    );
}

#[test]
fn corrupted_message_that_decodes_has_its_required_fields() {
    let model = Protos::load(&[shapes_proto()], &[]).unwrap().method("mirror").unwrap();
    let corrupted = (generate_trees(), any::<prop::sample::Index>(), any::<u8>());
    let result = create_runner().run(&corrupted, |(mut bytes, index, byte)| {
        bytes.push(0x78);
        bytes.push(0);
        *index.get_mut(&mut bytes) = byte;
        if decode::<Tree>(&bytes).is_ok() {
            let result = model.check_response(&delimited(&bytes));
            prop_assert!(!result.is_err_and(|error| error.to_string().contains("lacks")));
        }
        Ok(())
    });
    result.unwrap();
}
