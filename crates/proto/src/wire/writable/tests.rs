//! Round trips, limits and errors of the Writable encodings.

use std::fmt::Debug;

use bytes::Bytes;
use proptest::prelude::*;

use super::body::{Arguments, Invocation};
use super::class::Class;
use super::limits::MAX_DEPTH;
use super::signature::{Interface, Signature};
use super::standard::{
    BytesWritable, NullWritable, ProtocolSignature, Text, Utf8, VIntWritable, VLongWritable,
};
use super::traits::Writable;
use super::value::{Argument, Value};
use crate::buffer::DecodeError;
use crate::buffer::{Input, Output};
use crate::wire::codec::{Decode, Encode, EncodeError};

fn encode_with(write: impl FnOnce(&mut Output) -> Result<(), EncodeError>) -> Bytes {
    let mut output = Output::new();
    write(&mut output).unwrap();
    output.into_bytes()
}

fn encode_field(value: &impl Writable) -> Bytes {
    encode_with(|output| value.write(output))
}

fn encode_object(value: &impl Writable) -> Bytes {
    encode_with(|output| value.write_object(output))
}

fn read_object<T: Writable>(bytes: &[u8]) -> Result<T, DecodeError> {
    T::read_object(&mut Input::new(bytes))
}

fn encode_name(name: impl AsRef<[u8]>) -> Vec<u8> {
    [&(name.as_ref().len() as u16).to_be_bytes(), name.as_ref()].concat()
}

/// Asserts that the field and object encodings round-trip, consume no trailing bytes, and fail when
/// truncated.
fn assert_round_trip<T: Writable + PartialEq + Debug>(value: T) {
    type Read<T> = fn(&mut Input<'_>) -> Result<T, DecodeError>;
    for (bytes, read) in
        [(encode_field(&value), T::read as Read<T>), (encode_object(&value), T::read_object)]
    {
        let with_suffix = [&bytes[..], b"next"].concat();
        let mut input = Input::new(&with_suffix);
        assert_eq!(read(&mut input).as_ref(), Ok(&value));
        assert_eq!(input.rest(), b"next");
        if let Some((_, truncated)) = bytes.split_last() {
            assert!(read(&mut Input::new(truncated)).is_err());
        }
    }
    let bytes = encode_object(&value);
    assert!(T::CLASS.is_declared(&bytes));
    let mut input = Input::new(&bytes);
    Value::decode(&mut input).unwrap();
    assert!(input.rest().is_empty());
}

/// A linked list, which recurses through a box.
#[derive(Debug, PartialEq)]
struct ListNode(Option<Box<ListNode>>);

impl Writable for ListNode {
    const CLASS: Class = Class::named("test.ListNode");

    fn write(&self, output: &mut Output) -> Result<(), EncodeError> {
        self.0.write(output)
    }

    fn read(input: &mut Input<'_>) -> Result<Self, DecodeError> {
        Writable::read(input).map(Self)
    }
}

impl Interface for ListNode {
    const METHODS: &'static [Signature] =
        &[Signature { name: "follow", result: <()>::CLASS, parameters: &[Vec::<ListNode>::CLASS] }];
}

proptest! {
    #![proptest_config(crate::wire::test_config::create_seeded_config())]

    #[test]
    fn primitives_round_trip(values: (bool, i8, u8, u16, i16, i32, i64, f32, f64)) {
        assert_round_trip(values.0);
        assert_round_trip(values.1);
        assert_round_trip(values.2);
        assert_round_trip(values.3);
        assert_round_trip(values.4);
        assert_round_trip(values.5);
        assert_round_trip(values.6);
        assert_round_trip(values.7);
        assert_round_trip(values.8);
    }

    #[test]
    fn strings_round_trip(characters: Vec<char>) {
        let text = String::from_iter(characters);
        assert_round_trip(text.clone());
        assert_round_trip(Utf8(text.clone()));
        assert_round_trip(Text(text));
    }

    #[test]
    fn variable_length_integers_round_trip(value: i64, shift in 0..64) {
        assert_round_trip(VLongWritable(value >> shift));
        assert_round_trip(VIntWritable((value >> shift) as i32));
    }

    #[test]
    fn arrays_and_nulls_round_trip(
        flags: Vec<bool>,
        bytes: Vec<u8>,
        rows in prop::collection::vec(any::<Option<Vec<i64>>>(), 0..5),
        texts in prop::collection::vec(any::<Option<String>>(), 0..5),
        methods: Option<Vec<i32>>,
    ) {
        assert_round_trip(flags);
        prop_assert_eq!(encode_object(&bytes), encode_object(&Bytes::from(bytes.clone())));
        assert_round_trip(BytesWritable(bytes.clone().into()));
        assert_round_trip(Bytes::from(bytes));
        assert_round_trip(rows);
        assert_round_trip(texts);
        assert_round_trip(ProtocolSignature { version: 1, methods });
    }

    #[test]
    fn per_element_array_layout_is_decoded(bytes: Vec<u8>) {
        let mut array = [encode_name("[B"), encode_field(&(bytes.len() as i32)).into()].concat();
        array.extend(bytes.iter().flat_map(encode_object));
        prop_assert_eq!(read_object::<Bytes>(&array).unwrap(), &bytes);
        prop_assert_eq!(read_object(&array), Ok(bytes));
    }

    #[test]
    fn corrupted_input_does_not_panic(corruptions in prop::collection::vec(any::<(usize, u8)>(), 1..4)) {
        type List = (Vec<Option<Vec<i16>>>, (Vec<Text>, (String, (Bytes, ()))));
        let arguments: List = (
            vec![Some(vec![1]), None],
            (vec!["é".into()], ("\u{1f600}".into(), ("bytes".into(), ()))),
        );
        let mut bytes = encode_with(|output| Invocation { fingerprint: 0, arguments }.encode(output)).to_vec();
        for (index, byte) in corruptions {
            let index = index % bytes.len();
            bytes[index] = byte;
        }
        _ = Arguments::<List>::decode(&mut Input::new(&bytes));
        _ = Value::decode(&mut Input::new(&bytes[8..]));
    }
}

#[test]
fn variable_length_integers_match_hadoop() {
    let encodings: [(i64, &[u8]); 7] = [
        (127, b"\x7f"),
        (128, b"\x8f\x80"),
        (300, b"\x8e\x01\x2c"),
        (-112, b"\x90"),
        (-113, b"\x87\x70"),
        (-300, b"\x86\x01\x2b"),
        (i64::MIN, b"\x80\x7f\xff\xff\xff\xff\xff\xff\xff"),
    ];
    for (value, bytes) in encodings {
        assert_eq!(encode_field(&VLongWritable(value)), bytes);
    }
    assert!(VIntWritable::read(&mut Input::new(&encode_field(&VLongWritable(1 << 31)))).is_err());
}

#[test]
fn strings_are_written_as_cesu8_and_read_as_hadoop_reads_them() {
    let read = |bytes: &[u8]| Utf8::read(&mut Input::new(&encode_name(bytes))).map(|text| text.0);
    assert_eq!(
        encode_field(&Utf8("\0\u{1f600}".into())),
        encode_name(b"\0\xed\xa0\xbd\xed\xb8\x80")
    );
    assert_eq!(read("\u{1f600}".as_bytes()).unwrap(), "\u{1f600}");
    assert_eq!(read(b"\xc0\x80").unwrap(), "\0");
    assert!(matches!(read(b"\xed\xa0\xbd"), Err(DecodeError::Malformed(_))));
}

#[test]
fn oversized_string_fails_to_encode() {
    assert_round_trip("x".repeat(65535));
    for text in ["x".repeat(65536), "\u{1f600}".repeat(10923)] {
        assert!(text.write_object(&mut Output::new()).is_err());
        assert_round_trip(Text(text));
    }
}

#[test]
fn counts_beyond_the_input_size_are_rejected() {
    let too_few = DecodeError::malformed("too few bytes for a count of 2147483647");
    let count = || Input::new(b"\x7f\xff\xff\xff....");
    assert_eq!(Vec::<String>::read(&mut count()), Err(too_few.clone()));
    assert_eq!(Bytes::read(&mut count()), Err(too_few));
    assert_eq!(Vec::<NullWritable>::read(&mut count()), Err(DecodeError::TooLarge));
    assert!(Vec::<i32>::read(&mut Input::new(b"\xff\xff\xff\xff")).is_err());

    let empty_strings = encode_field(&vec![String::new(); 1000]);
    let mut input = Input::new(&empty_strings).limit_decoded(2000);
    assert_eq!(Vec::<String>::read(&mut input), Err(DecodeError::TooLarge));
}

#[test]
fn nesting_depth_is_limited() {
    let read_list = |depth| ListNode::read(&mut Input::new(&[vec![1; depth], vec![0]].concat()));
    let too_deep = DecodeError::malformed("values nest more than 100 deep");
    assert_eq!(read_list(1_000_000), Err(too_deep.clone()));
    assert!(read_list(MAX_DEPTH as usize).is_ok());
    let arrays = [encode_name("[[I"), vec![0, 0, 0, 1]].concat().repeat(100_000);
    assert_eq!(Value::decode(&mut Input::new(&arrays)), Err(too_deep));
}

#[test]
fn large_byte_arrays_are_not_copied() {
    let payload = Bytes::from(vec![7; 1 << 20]);
    let mut output = Output::new();
    payload.write_object(&mut output).unwrap();
    assert_eq!(output.clone().take_pieces()[1].as_ptr(), payload.as_ptr());
    let frame = output.into_bytes();
    let read = Bytes::read_object(&mut Input::shared(&frame)).unwrap();
    assert_eq!(read.as_ptr_range().end, frame.as_ptr_range().end);
}

#[test]
fn class_names_match_java() {
    assert_eq!(Vec::<Vec<i64>>::CLASS.to_string(), "[[J");
    assert_eq!(Vec::<Option<String>>::CLASS.to_string(), "[Ljava.lang.String;");
    assert!(!Vec::<i32>::CLASS.is_declared(&encode_object(&vec![1_i64])));
    assert!(!Vec::<Vec<i32>>::CLASS.is_declared(&encode_object(&vec![1_i32])));
    assert!(!Text::CLASS.is_declared(&encode_object(&None::<String>)));
}

#[test]
fn type_mismatch_error_names_both_classes() {
    let error = |bytes: Bytes| read_object::<String>(&bytes).unwrap_err().to_string();
    assert_eq!(error(encode_object(&1_i64)), "expected java.lang.String, found long");
    assert_eq!(error(encode_object(&None::<String>)), "expected java.lang.String, found null");
    assert_eq!(error(encode_object(&vec![1])), "expected java.lang.String, found an array of int");
    assert_eq!(read_object::<()>(&encode_name("void")), Ok(()));
}

#[test]
fn only_unreadable_arguments_are_malformed() {
    let is_mismatch = |count: i32, objects: &[&[u8]]| {
        let body = [&[0; 4], &count.to_be_bytes()[..], &objects.concat()].concat();
        match Arguments::<(i32, ()), ListNode>::decode(&mut Input::new(&body)) {
            Err(error) => matches!(error, DecodeError::Mismatch(_)),
            Ok(_) => panic!("the arguments were accepted"),
        }
    };
    assert!(is_mismatch(0, &[]));
    assert!(is_mismatch(1, &[&encode_object(&1_i64)]));
    assert!(is_mismatch(2, &[&encode_object(&1), &encode_object(&vec![Text::from("a")])]));
    assert!(is_mismatch(1, &[&encode_object(&ListNode(None))]));

    assert!(!is_mismatch(-1, &[]));
    assert!(!is_mismatch(1, &[&encode_name("int")]));
    assert!(!is_mismatch(2, &[&encode_object(&1)]));
    assert!(!is_mismatch(1, &[&encode_name("no.Such")]));
    assert!(!is_mismatch(
        2,
        &[&encode_object(&true), &encode_name("no.Such"), &encode_name("RED")]
    ));
    assert!(!is_mismatch(1, &[&encode_name("java.lang.String"), &encode_name(b"\xff")]));
}

#[test]
fn argument_parses_as_its_inferred_or_explicit_type() {
    fn assert_parses_as(text: &str, expected: impl Writable) {
        assert_eq!(text.parse(), Argument::new(&expected), "{text}");
    }
    assert_parses_as("-1", -1);
    assert_parses_as("5000000000", 5_000_000_000_i64);
    assert_parses_as("-1L", -1_i64);
    assert_parses_as("string:12", "12".to_owned());
    assert_parses_as("1.5", 1.5);
    assert_parses_as("true", true);
    for text in ["", "-", "nan", "1.2.3", "hdfs://host:8020"] {
        assert_parses_as(text, text.to_owned());
    }
    assert_parses_as("long:1", 1_i64);
    assert_parses_as("String:int:1", "int:1".to_owned());
    assert_parses_as("char:€", 0x20ac_u16);
    assert_parses_as("Text:a", Text::from("a"));
    assert_parses_as("int[]:1,2", vec![1, 2]);
    assert_parses_as("String[]:", Vec::<String>::new());
    assert_parses_as("null:String", None::<String>);
    assert_parses_as("null:[I", None::<Vec<i32>>);
    for text in ["byte:300", "int[]:1,", "char:ab", "enum:RED", "99999999999999999999"] {
        assert!(text.parse::<Argument>().is_err(), "{text}");
    }
}

#[test]
fn results_are_displayed() {
    let format_value =
        |bytes: &[u8]| Value::decode(&mut Input::new(bytes)).map(|value| value.to_string());
    assert_eq!(format_value(&encode_object(&3)).unwrap(), "3");
    assert_eq!(format_value(&encode_object(&())).unwrap(), "null");
    assert_eq!(format_value(&encode_object(&vec![1_u8, 255])).unwrap(), "01ff");
    assert_eq!(format_value(&encode_object(&vec![vec![1.0_f32], vec![]])).unwrap(), "[[1.0], []]");
    assert_eq!(
        format_value(&encode_object(&vec![Some(Text::from("a")), None])).unwrap(),
        r#"["a", null]"#
    );
    let request =
        encode_with(|output| vec!["enum:a.Color.RED".parse::<Argument>()?].encode(output));
    assert_eq!(format_value(&request[8..]).unwrap(), "RED");
    assert_eq!(
        format_value(&encode_object(&ListNode(None))),
        Err(DecodeError::malformed("unknown class test.ListNode"))
    );
}
