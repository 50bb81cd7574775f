//! Well-known types as singular, repeated, map and oneof fields, and as method types.

use std::fmt::Debug;

use ringcall::codec::{Decode, Encode, Input, Output};
use ringcall::protobuf::{
    BoolValue, BytesValue, DoubleValue, Empty, FloatValue, Int32Value, Int64Value, StringValue,
    UInt32Value, UInt64Value,
};
use ringcall::{Call, Client, RemoteException, Server};
use ringcall_test_support::io_backend;

use self::packages::google::protobuf::{
    Any, Api, Duration, Field, FieldMask, FileDescriptorProto, ListValue, Method, SourceContext,
    Struct, Timestamp, Type, Value, value,
};

ringcall::include_protos!("well_known");

#[track_caller]
fn assert_round_trip<M: Encode + Decode + PartialEq + Debug>(message: M) {
    let mut output = Output::new();
    message.encode(&mut output).unwrap();
    assert_eq!(M::decode(&mut Input::new(&output.into_bytes())), Ok(message));
}

fn create_value() -> Value {
    let null = Value { kind: Some(value::Kind::NullValue(0)) };
    Value { kind: Some(value::Kind::ListValue(ListValue { values: vec![null] })) }
}

struct EchoService;

macro_rules! well_known_tests {
    ($($field:ident, $variant:ident: $type:ty = $value:expr;)*) => {
        impl Echo for EchoService {
            $(fn $field(&self, _: &Call, request: $type) -> Result<$type, RemoteException> {
                Ok(request)
            })*
        }

        #[test]
        fn well_known_fields_round_trip() {
            assert_round_trip(Singular { $($field: Some($value)),* });
            assert_round_trip(Repeated { $($field: vec![$value, Default::default()]),* });
            assert_round_trip(Maps { $($field: [("key".into(), $value)].into()),* });
            $(assert_round_trip(Oneof { choice: Some(oneof::Choice::$variant($value)) });)*
        }

        #[test]
        fn well_known_method_types_round_trip() {
            let builder = Server::builder().io_mode(io_backend().parse().unwrap());
            let server = builder.protocol(EchoServer::new(EchoService)).start("127.0.0.1:0").unwrap();
            let proxy = EchoProxy::new(&Client::builder().connect(server.local_addr()).unwrap());
            $(assert_eq!(proxy.$field($value).wait().unwrap(), $value);)*
        }
    };
}

well_known_tests! {
    any, Any: Any = Any { type_url: "example/Key".into(), value: "key".into() };
    api, Api: Api = Api { methods: vec![Method::default()], ..Api::default() };
    bool_value, BoolValue: BoolValue = BoolValue { value: true };
    bytes_value, BytesValue: BytesValue = BytesValue { value: "bytes".into() };
    double_value, DoubleValue: DoubleValue = DoubleValue { value: 1.5 };
    duration, Duration: Duration = Duration { seconds: -1, nanos: -2 };
    empty, Empty: Empty = Empty {};
    field_mask, FieldMask: FieldMask = FieldMask { paths: vec!["a.b".into()] };
    float_value, FloatValue: FloatValue = FloatValue { value: 2.5 };
    int32_value, Int32Value: Int32Value = Int32Value { value: i32::MIN };
    int64_value, Int64Value: Int64Value = Int64Value { value: i64::MIN };
    list_value, ListValue: ListValue = ListValue { values: vec![create_value()] };
    source_context, SourceContext: SourceContext = SourceContext { file_name: "a.proto".into() };
    string_value, StringValue: StringValue = StringValue { value: "text".into() };
    structure, Structure: Struct = Struct { fields: [("key".into(), create_value())].into() };
    timestamp, Timestamp: Timestamp = Timestamp { seconds: 1 << 40, nanos: 3 };
    message_type, MessageType: Type = Type { fields: vec![Field::default()], ..Type::default() };
    uint32_value, Uint32Value: UInt32Value = UInt32Value { value: u32::MAX };
    uint64_value, Uint64Value: UInt64Value = UInt64Value { value: u64::MAX };
    value, Value: Value = create_value();
    file_descriptor_proto, FileDescriptorProto: FileDescriptorProto =
        FileDescriptorProto { name: Some("a".into()), ..Default::default() };
}

#[test]
fn message_of_scalar_wrappers_is_copy() {
    let flags =
        Flags { enabled: Some(BoolValue { value: false }), marker: Some(Empty {}), null: 0 };
    assert_round_trip(flags);
    assert_round_trip(Flags { marker: None, ..flags });
}

#[test]
fn serde_feature_covers_built_in_types() {
    let message = Singular {
        bytes_value: Some(BytesValue { value: "bytes".into() }),
        empty: Some(Empty {}),
        value: Some(create_value()),
        ..Singular::default()
    };
    let json = serde_json::to_string(&message).unwrap();
    assert_eq!(serde_json::from_str::<Singular>(&json).unwrap(), message);
}
