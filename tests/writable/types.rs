//! The protocol `ringcall.Types`, which uses every encoding of the engine. It mirrors
//! `tests/java/ringcall/Types.java`.

use ringcall::protobuf::BytesValue;
use ringcall::writable::{
    BooleanWritable, ByteWritable, BytesWritable, DoubleWritable, FloatWritable, IntWritable,
    LongWritable, NullWritable, ShortWritable, Text, Utf8, VIntWritable, VLongWritable, Writable,
};
use ringcall::{Bytes, Error, Protocol, RemoteException, class};

use crate::{connect, exception, serve};

const UNICODE_TEXT: &str = "\0é€\u{1f600}";

#[derive(Clone, Copy, Debug, PartialEq, Writable)]
#[writable(class = "ringcall.Color")]
pub enum Color {
    Red,
    #[writable(name = "GREEN")]
    Renamed,
    DarkBlue,
}

#[derive(Clone, Debug, PartialEq, Writable)]
#[writable(class = "ringcall.Types$Entry")]
pub struct Entry {
    name: String,
    length: i64,
    blocks: VIntWritable,
    color: Color,
    digest: Bytes,
    owner: Option<Text>,
    children: Vec<Entry>,
}

#[derive(Clone, Debug, PartialEq, Writable)]
#[writable(class = "org.apache.hadoop.io.Writable")]
pub enum AnyWritable {
    Text(Text),
    Int(IntWritable),
    Entry(Entry),
}

#[derive(Clone, Debug, PartialEq, Writable)]
#[writable(class = "org.apache.hadoop.thirdparty.protobuf.BytesValue", protobuf)]
pub struct Message(BytesValue);

fn sample() -> Entry {
    let child = Entry {
        name: String::new(),
        length: -1,
        blocks: VIntWritable(-113),
        color: Color::Red,
        digest: Bytes::new(),
        owner: None,
        children: Vec::new(),
    };
    Entry {
        name: "é\u{1f600}".into(),
        length: 1 << 40,
        blocks: VIntWritable(300),
        color: Color::DarkBlue,
        digest: Bytes::from_static(&[1, 255]),
        owner: Some("alice".into()),
        children: vec![child],
    }
}

fn message(text: &'static str) -> Message {
    Message(BytesValue { value: text.into() })
}

/// Declares an overload of `echo` for each type, and sends each of its values through it.
macro_rules! define_echo_methods {
    ($($method:ident: $type:ty = $values:expr;)*) => {
        #[ringcall::writable(name = "ringcall.Types", version = 1)]
        pub trait Types {
            $(#[writable(name = "echo")]
            fn $method(&self, value: $type) -> Result<$type, RemoteException> {
                Ok(value)
            })*

            #[writable(name = "echo")]
            fn repeat(&self, text: String, times: i32) -> Result<String, RemoteException> {
                Ok(text.repeat(times as usize))
            }

            fn nothing(&self) -> Result<(), RemoteException> {
                Ok(())
            }

            fn sample(&self) -> Result<Entry, RemoteException> {
                Ok(sample())
            }

            fn fail(&self) -> Result<(), RemoteException> {
                Err(RemoteException::file_not_found("asked to fail"))
            }

            fn crash(&self) -> Result<(), RemoteException> {
                panic!("asked to crash")
            }

            fn unwritable(&self) -> Result<String, RemoteException> {
                Ok("x".repeat(65536))
            }
        }

        fn echo_each_type(types: &TypesProxy) {
            $(for value in $values {
                let value: $type = value;
                let echoed = types.$method(Clone::clone(&value)).wait().expect(stringify!($method));
                assert!(echoed == value, "{} changed its value", stringify!($method));
            })*
        }
    };
}

define_echo_methods! {
    boolean: bool = [true, false];
    byte: i8 = [i8::MIN, i8::MAX];
    character: u16 = [0x20ac, 0xd83d];
    short: i16 = [i16::MIN, i16::MAX];
    int: i32 = [i32::MIN, i32::MAX];
    long: i64 = [i64::MIN, i64::MAX];
    float: f32 = [1.5, f32::MIN_POSITIVE];
    double: f64 = [1.5, f64::NEG_INFINITY];
    string: Option<String> = [Some(String::new()), Some(UNICODE_TEXT.into()), Some("€".repeat(21845)), None];
    color: Color = [Color::Red, Color::Renamed, Color::DarkBlue];

    booleans: Vec<bool> = [vec![true, false]];
    bytes: Bytes = [Bytes::new(), (0..=255).cycle().take(100_000).collect()];
    characters: Vec<u16> = [UNICODE_TEXT.encode_utf16().collect()];
    shorts: Vec<i16> = [vec![1, -2]];
    ints: Option<Vec<i32>> = [Some(vec![1, -2]), Some(vec![]), None];
    longs: Vec<i64> = [vec![1, -2]];
    floats: Vec<f32> = [vec![1.5]];
    doubles: Vec<f64> = [vec![1.5]];
    strings: Vec<Option<String>> = [vec![Some("a".into()), None], vec![]];
    rows: Vec<Vec<i32>> = [vec![vec![1], vec![], vec![2, 3]]];
    texts: Vec<Text> = [vec!["a".into(), "".into()]];
    colors: Vec<Color> = [vec![Color::Renamed, Color::Red]];
    messages: Vec<Message> = [vec![message("a"), message(""), message("b")]];

    any: Option<AnyWritable> = [
        Some(AnyWritable::Text("a".into())),
        Some(AnyWritable::Int(IntWritable(7))),
        Some(AnyWritable::Entry(sample())),
        None,
    ];
    text: Text = [UNICODE_TEXT.into(), Text("x".repeat(100_000))];
    utf8: Utf8 = [Utf8(UNICODE_TEXT.into())];
    bytes_writable: BytesWritable = [BytesWritable("ab".into())];
    null_writable: NullWritable = [NullWritable];
    boolean_writable: BooleanWritable = [BooleanWritable(true)];
    byte_writable: ByteWritable = [ByteWritable(-2)];
    short_writable: ShortWritable = [ShortWritable(-2)];
    int_writable: IntWritable = [IntWritable(-2)];
    long_writable: LongWritable = [LongWritable(-2)];
    float_writable: FloatWritable = [FloatWritable(1.5)];
    double_writable: DoubleWritable = [DoubleWritable(1.5)];
    vint: VIntWritable = [i32::MIN, i32::MAX].map(VIntWritable);
    vlong: VLongWritable = (0..64).flat_map(|shift| [1 << shift, !(1 << shift)]).map(VLongWritable);
    message: Message = [message("hi")];
    entry: Entry = [sample()];
}

struct Echo;

impl Types for Echo {}

pub fn protocol() -> Protocol {
    TypesServer::new(Echo).into()
}

/// Asserts the behavior that every server of the protocol must have.
pub fn assert_conformance(types: &TypesProxy) {
    echo_each_type(types);
    assert_eq!(types.repeat("ab".into(), 2).wait().unwrap(), "abab");
    types.nothing().wait().unwrap();
    assert_eq!(types.sample().wait().unwrap(), sample());
    assert_eq!(exception(types.fail().wait()).class_name(), class::FILE_NOT_FOUND);
}

#[test]
fn each_type_round_trips_through_ringcall() {
    let server = serve([protocol()]);
    assert_conformance(&TypesProxy::new(&connect(server.local_addr())));
}

#[test]
fn oversized_string_fails_only_its_call() {
    let server = serve([protocol()]);
    let types = TypesProxy::new(&connect(server.local_addr()));
    let error = types.string(Some("x".repeat(65536))).wait().unwrap_err();
    assert!(matches!(error, Error::Encode(_)) && error.to_string().contains("65535"), "{error}");
    assert!(exception(types.unwritable().wait()).message().contains("65535"));
    assert_eq!(types.int(1).wait().unwrap(), 1);
}

#[test]
fn values_may_nest_up_to_the_limit() {
    let server = serve([protocol()]);
    let types = TypesProxy::new(&connect(server.local_addr()));
    let leaf = Entry { children: Vec::new(), ..sample() };
    let nested = |depth| {
        (1..depth).fold(leaf.clone(), |child, _| Entry { children: vec![child], ..sample() })
    };
    assert_eq!(types.entry(nested(100)).wait().unwrap(), nested(100));
    assert!(exception(types.entry(nested(101)).wait()).message().contains("nest more than 100"));
}

#[test]
fn derive_supports_generic_tuple_and_unit_structs() {
    #[derive(Debug, PartialEq, Writable)]
    #[writable(class = "test.Pair")]
    struct Pair<T>(T, Marker, T);

    #[derive(Debug, PartialEq, Writable)]
    #[writable(class = "test.Marker")]
    struct Marker;

    let pair = Pair(1_i16, Marker, 2);
    let bytes = b"\0\x01\0\x02";
    let mut output = ringcall::codec::Output::new();
    pair.write(&mut output).unwrap();
    assert_eq!(output.into_bytes(), bytes[..]);
    assert_eq!(Pair::read(&mut ringcall::codec::Input::new(bytes)), Ok(pair));
}
