//! `google.protobuf`'s wrappers and `Empty`. Generated code refers to these, so that every crate
//! has the same types.

use bytes::Bytes;

use super::codec::{Codec, Decoder, Delimited, FieldType, Fields, Fixed, Output, Varint, read_key};
use super::message::Message;
use crate::wire::field::{DELIMITED, FIXED32, FIXED64, VARINT, make_key};

macro_rules! wrapper {
    ($name:ident, $value:ty, [$($encoding:tt)+], $field_type:ty, $wire_type:expr $(, $derive:ident)*) => {
        #[doc = concat!("`google.protobuf.", stringify!($name), "`.")]
        #[derive(Clone, PartialEq, prost::Message $(, $derive)*)]
        #[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
        #[prost(prost_path = "super::runtime")]
        pub struct $name {
            /// The wrapped value.
            #[prost($($encoding)+, tag = "1")]
            pub value: $value,
        }

        impl Message for $name {
            const CODEC: Option<Codec<Self>> = Some(Codec::GENERATED);
        }

        impl Fields for $name {
            #[inline(always)]
            fn write_fields(&self, output: &mut Output) {
                <$field_type>::write_unless_default(make_key(1, $wire_type), &self.value, output);
            }

            /// Leaves a message with any other field to prost.
            #[inline(always)]
            fn read_fields(&mut self, mut bytes: &[u8], decoder: &mut Decoder<'_>) -> Option<()> {
                if !bytes.is_empty() {
                    read_key(&mut bytes).filter(|&key| key == make_key(1, $wire_type))?;
                    <$field_type>::read(&mut self.value, &mut bytes, decoder)?;
                }
                bytes.is_empty().then_some(())
            }
        }
    };
}

wrapper!(BoolValue, bool, [bool], Varint, VARINT, Copy, Eq, Hash);
wrapper!(BytesValue, Bytes, [bytes = "bytes"], Delimited, DELIMITED, Eq, Hash);
wrapper!(DoubleValue, f64, [double], Fixed, FIXED64, Copy);
wrapper!(FloatValue, f32, [float], Fixed, FIXED32, Copy);
wrapper!(Int32Value, i32, [int32], Varint, VARINT, Copy, Eq, Hash);
wrapper!(Int64Value, i64, [int64], Varint, VARINT, Copy, Eq, Hash);
wrapper!(StringValue, String, [string], Delimited, DELIMITED, Eq, Hash);
wrapper!(UInt32Value, u32, [uint32], Varint, VARINT, Copy, Eq, Hash);
wrapper!(UInt64Value, u64, [uint64], Varint, VARINT, Copy, Eq, Hash);

/// `google.protobuf.Empty`.
#[derive(Clone, Copy, PartialEq, Eq, Hash, prost::Message)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Empty {}

impl Message for Empty {}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::buffer::Input;
    use crate::wire::codec::{Decode, Encode};

    /// Compares encodings, because a NaN does not equal itself.
    fn assert_codec_matches_prost<M: Message>(message: M, suffix: &[u8]) {
        let mut output = Output::new();
        Encode::encode(&message, &mut output).unwrap();
        assert_eq!(output.into_bytes(), message.encode_length_delimited_to_vec());

        let fields = [&message.encode_to_vec()[..], suffix].concat();
        let mut body = Vec::new();
        prost::encode_length_delimiter(fields.len(), &mut body).unwrap();
        body.extend(&fields);
        let decoded = <M as Decode>::decode(&mut Input::new(&body)).ok();
        let expected = <M as prost::Message>::decode(&fields[..]).ok();
        assert_eq!(decoded.map(|it| it.encode_to_vec()), expected.map(|it| it.encode_to_vec()));
    }

    proptest! {
        #![proptest_config(crate::wire::test_config::create_seeded_config())]

        #[test]
        fn wrapper_codecs_match_prost(
            (bits, shift, text) in (any::<u64>(), 0..=64_u32, any::<String>()),
            suffix in prop::collection::vec(0..24_u8, 0..3),
        ) {
            let bits = bits.unbounded_shr(shift);
            assert_codec_matches_prost(BoolValue { value: bits > 0 }, &suffix);
            assert_codec_matches_prost(BytesValue { value: text.clone().into() }, &suffix);
            assert_codec_matches_prost(DoubleValue { value: -f64::from_bits(bits) }, &suffix);
            assert_codec_matches_prost(FloatValue { value: -f32::from_bits(bits as u32) }, &suffix);
            assert_codec_matches_prost(Int32Value { value: bits as i32 }, &suffix);
            assert_codec_matches_prost(Int64Value { value: bits as i64 }, &suffix);
            assert_codec_matches_prost(StringValue { value: text }, &suffix);
            assert_codec_matches_prost(UInt32Value { value: bits as u32 }, &suffix);
            assert_codec_matches_prost(UInt64Value { value: bits }, &suffix);
        }
    }
}
