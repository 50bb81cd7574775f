//! The generated single-pass codecs, compared with prost's.

use std::cell::Cell;

use fastrand::Rng;
use proptest::prelude::*;
use proptest::test_runner::{Config, TestRunner};
use prost::encoding::encode_varint;
use prost_reflect::{DynamicMessage, FieldDescriptor, Kind, MessageDescriptor, ReflectMessage};
use ringcall::Bytes;
use ringcall::codec::{Decode, DecodeError, Encode, Input, Output};
use ringcall::hadoop::hdfs;
use ringcall::protobuf::Message;
use ringcall_test_support::fields::delimited;
use ringcall_test_support::repository_root;

use crate::messages::create_runner;
use crate::{decode, nested};

ringcall::include_protos!("codecs");

const MAX_OPTIONAL_DEPTH: u32 = 3;

fn load_descriptor(file: &str, name: &str) -> MessageDescriptor {
    let sources = ringcall_build::load(&[repository_root().join(file)], &[], &[]).unwrap();
    sources.pool.get_message_by_name(name).unwrap()
}

fn generate_integer(random: &mut Rng) -> u64 {
    random.u64(..).unbounded_shr(random.u32(..=64))
}

/// Returns the wire type and the encoding of one value of `field`.
fn generate_value(field: &FieldDescriptor, depth: u32, random: &mut Rng) -> (u64, Vec<u8>) {
    let mut varint = Vec::new();
    match field.kind() {
        Kind::Double | Kind::Fixed64 | Kind::Sfixed64 => {
            return (1, generate_integer(random).to_le_bytes().into());
        }
        Kind::Float | Kind::Fixed32 | Kind::Sfixed32 => {
            return (5, (generate_integer(random) as u32).to_le_bytes().into());
        }
        Kind::String | Kind::Bytes => {
            // The longest `bytes` values are spliced into the output.
            let count = if random.u8(..50) == 0 { 2000 } else { random.usize(..4).pow(3) };
            return (2, delimited("aé€".repeat(count).as_bytes()));
        }
        Kind::Message(inner) => {
            return (2, delimited(&generate_message(&inner, depth + 1, random)));
        }
        Kind::Enum(known) if field.is_required() => {
            let value = random.choice(Vec::from_iter(known.values())).unwrap();
            encode_varint(value.number() as u64, &mut varint);
        }
        _ => encode_varint(generate_integer(random), &mut varint),
    }
    (0, varint)
}

/// Returns a valid encoding, with repeated singular fields, both forms of lists, and unknown fields.
fn generate_message(message: &MessageDescriptor, depth: u32, random: &mut Rng) -> Vec<u8> {
    let mut fields = Vec::new();
    let mut add_field = |number: u32, wire_type: u64, value: &[u8]| {
        let mut key = Vec::new();
        encode_varint(u64::from(number) << 3 | wire_type, &mut key);
        fields.push([&key, value].concat());
    };
    for field in message.fields() {
        let optional_count =
            if depth < MAX_OPTIONAL_DEPTH { random.usize(..6).saturating_sub(3) } else { 0 };
        for _ in 0..usize::from(field.is_required()) + optional_count {
            let (wire_type, value) = generate_value(&field, depth, random);
            if field.is_list() && wire_type != 2 && random.bool() {
                add_field(field.number(), 2, &delimited(&value.repeat(random.usize(..20))));
            } else {
                add_field(field.number(), wire_type, &value);
            }
        }
    }
    let unknown = [(0, &[0x81, 1][..]), (1, &[7; 8]), (2, &[1, 7]), (5, &[7; 4])];
    if let Some(&(wire_type, value)) = unknown.get(random.usize(..12)) {
        add_field(1000, wire_type, value);
    }
    if random.bool() {
        random.shuffle(&mut fields);
    }
    fields.concat()
}

fn has_required_fields(message: &DynamicMessage) -> bool {
    message.descriptor().fields().all(|field| {
        if !message.has_field(&field) {
            return !field.is_required();
        }
        let value = message.get_field(&field);
        if let Some(known) = field.kind().as_enum().filter(|_| field.is_required()) {
            return known.get_value(value.as_enum_number().unwrap()).is_some();
        }
        let values = value.as_list().unwrap_or(std::slice::from_ref(&value));
        values.iter().filter_map(|value| value.as_message()).all(has_required_fields)
    })
}

/// Decodes with the generated codec alone.
fn decode_in_one_pass<M: Message>(bytes: &[u8]) -> Option<M> {
    (M::CODEC.expect("the message has a codec").decode)(bytes, &mut Input::new(bytes))
}

/// Messages are compared by prost's encoding, because NaN differs from itself.
fn assert_codec_matches_prost<M: Message>(file: &str, name: &str) {
    let descriptor = load_descriptor(file, name);
    let rejected_count = Cell::new(0);
    let mut runner = TestRunner::new(Config { cases: 300, ..create_runner().config().clone() });
    let result = runner.run(&any::<u64>(), |seed| {
        let random = &mut Rng::with_seed(seed);
        let bytes = generate_message(&descriptor, 0, random);
        let expected = <M as prost::Message>::decode(&bytes[..]).unwrap().encode_to_vec();
        let message = decode_in_one_pass::<M>(&bytes).expect("the input is valid");
        prop_assert_eq!(&message.encode_to_vec(), &expected);
        let mut output = Output::new();
        Encode::encode(&message, &mut output).unwrap();
        prop_assert_eq!(output.len(), delimited(&expected).len());
        prop_assert_eq!(output.into_bytes(), delimited(&expected));

        for _ in 0..if bytes.is_empty() { 0 } else { 8 } {
            let mut corrupted = bytes.clone();
            let index = random.usize(..bytes.len());
            match random.u8(..4) {
                0 => corrupted.truncate(index),
                1 => corrupted[index] ^= 1 << random.u8(..8),
                _ => corrupted[index] = random.u8(..),
            }
            let Some(message) = decode_in_one_pass::<M>(&corrupted) else {
                rejected_count.update(|count| count + 1);
                continue;
            };
            let expected = <M as prost::Message>::decode(&corrupted[..]).unwrap();
            prop_assert_eq!(message.encode_to_vec(), expected.encode_to_vec());
            let reflected = DynamicMessage::decode(descriptor.clone(), &corrupted[..]).unwrap();
            prop_assert!(has_required_fields(&reflected));
        }
        Ok(())
    });
    result.unwrap();
    assert!(rejected_count.get() > 100, "only {rejected_count:?} corruptions were rejected");
}

#[test]
fn codec_of_every_field_type_matches_prost() {
    assert_codec_matches_prost::<Root>("tests/protobuf/codecs.proto", "codecs.Root");
}

#[test]
fn codecs_of_hdfs_messages_match_prost() {
    let file = "proto/hdfs.proto";
    assert_codec_matches_prost::<hdfs::DirectoryListing>(file, "hadoop.hdfs.DirectoryListing");
    assert_codec_matches_prost::<hdfs::LocatedBlock>(file, "hadoop.hdfs.LocatedBlock");
    assert_codec_matches_prost::<hdfs::CreateRequest>(file, "hadoop.hdfs.CreateRequest");
}

#[test]
fn input_that_the_codec_declines_is_decoded_by_prost() {
    let unknown_group = [9 << 3 | 3, 9 << 3 | 4];
    let bytes = [&unknown_group, &nested(4, b"value")[..]].concat();
    assert!(decode_in_one_pass::<Root>(&bytes).is_none());
    assert_eq!(decode::<Root>(&bytes).unwrap().r#type(), b"value");
}

#[test]
fn varint_that_overflows_is_rejected() {
    let encode = |last_byte| [&[4 << 3][..], &[0xff; 9], &[last_byte]].concat();
    assert_eq!(decode::<Optionals>(&encode(1)).unwrap().uint64_field, Some(u64::MAX));
    assert!(decode::<Optionals>(&encode(2)).is_err());
}

/// Returns a `Root` with `depth` levels of `child`.
fn encode_chain(depth: usize) -> Vec<u8> {
    (0..depth).fold(Vec::new(), |inner, _| [&[0x82, 0x80, 1], &delimited(&inner)[..]].concat())
}

#[test]
fn depth_limit_is_exactly_100() {
    assert!(decode::<Root>(&encode_chain(100)).is_ok());
    for depth in [101, 10_000] {
        let error = decode::<Root>(&encode_chain(depth)).unwrap_err();
        assert_eq!(error.to_string(), "messages are nested more than 100 deep");
    }
}

#[test]
fn lists_and_boxes_are_charged_to_the_decode_budget() {
    let limited = |bytes: &[u8], limit| {
        Root::decode(&mut Input::new(&delimited(bytes)).limit_decoded(limit)).map(drop)
    };
    for (bytes, heap_bytes) in [
        (nested(3, &[]).repeat(1000), 1000 * size_of::<Unpacked>()),
        ([nested(3, &[]), nested(4, &[])].concat().repeat(1000), 1000 * size_of::<Unpacked>()),
        (nested(15, &nested(4, &[1; 1000])), 1000 * size_of::<u64>()),
        (nested(15, &[4 << 3, 1].repeat(1000)), 1000 * size_of::<u64>()),
        (encode_chain(50), 50 * size_of::<Root>()),
    ] {
        assert_eq!(limited(&bytes, heap_bytes - 1), Err(DecodeError::TooLarge));
        assert_eq!(limited(&bytes, heap_bytes + heap_bytes / 100), Ok(()));
    }
    assert_eq!(decode::<Root>(&nested(3, &[]).repeat(500_000)), Err(DecodeError::TooLarge));
}

#[test]
fn large_bytes_fields_of_nested_messages_are_not_copied() {
    let payload = Bytes::from(vec![7; 1 << 20]);
    let child = Root { r#type: Some(payload.clone()), ..Root::default() };
    let root = Root { children: vec![child; 2], ..Root::default() };
    let mut output = Output::new();
    Encode::encode(&root, &mut output).unwrap();
    let pieces = output.clone().take_pieces();
    assert_eq!(pieces.iter().filter(|piece| piece.as_ptr() == payload.as_ptr()).count(), 2);

    let body = output.into_bytes();
    let decoded = Root::decode(&mut Input::shared(&body)).unwrap();
    assert_eq!(decoded, root);
    assert!(body.as_ptr_range().contains(&decoded.children[1].r#type().as_ptr()));
}
