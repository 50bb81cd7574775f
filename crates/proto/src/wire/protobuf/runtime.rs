//! The module that generated messages use as `prost`. It overrides the codecs of the most common
//! field types with faster ones that give the same results, and delegates invalid input to prost.
//! `prost::encoding` is exempt from semver, so Cargo.toml pins prost and prost-derive exactly.

pub use prost::*;

pub mod encoding {
    use prost::bytes::BufMut;
    pub use prost::encoding::*;

    use super::super::codec::{put_shared_bytes, put_wide_varint};
    use crate::wire::field::{DELIMITED, make_key};

    /// Writes the key and length prefix of a length-delimited field of `len` bytes.
    #[inline(always)]
    fn put_delimited_prefix(tag: u32, len: usize, output: &mut impl BufMut) {
        if let (..16, ..0x80) = (tag, len) {
            output.put_slice(&[make_key(tag.into(), DELIMITED) as u8, len as u8])
        } else {
            encode_key(tag, WireType::LengthDelimited, output);
            encode_varint(len as u64, output);
        }
    }

    macro_rules! wide_integer {
        ($name:ident, $rust:ty) => {
            pub mod $name {
                pub use prost::encoding::$name::*;

                #[inline(always)]
                pub fn encode(tag: u32, value: &$rust, output: &mut impl super::BufMut) {
                    super::encode_key(tag, super::WireType::Varint, output);
                    super::put_wide_varint(*value as u64, output);
                }
            }
        };
    }

    wide_integer!(int64, i64);
    wide_integer!(uint64, u64);

    pub mod message {
        use prost::Message;
        use prost::bytes::BufMut;
        pub use prost::encoding::message::*;

        #[inline(always)]
        pub fn encode(tag: u32, value: &impl Message, output: &mut impl BufMut) {
            super::put_delimited_prefix(tag, value.encoded_len(), output);
            value.encode_raw(output);
        }
    }

    pub mod string {
        use prost::DecodeError;
        use prost::bytes::{Buf, BufMut};
        pub use prost::encoding::string::*;
        use prost::encoding::{DecodeContext, WireType};

        use crate::wire::field::read_delimited;

        #[inline(always)]
        #[allow(clippy::ptr_arg, reason = "map fields require prost's exact signature")]
        pub fn encode(tag: u32, value: &String, output: &mut impl BufMut) {
            super::put_delimited_prefix(tag, value.len(), output);
            output.put_slice(value.as_bytes());
        }

        /// Allocates the string once. prost grows an empty vector and fills it in a loop.
        #[inline]
        pub fn merge(
            wire_type: WireType,
            value: &mut String,
            input: &mut impl Buf,
            context: DecodeContext,
        ) -> Result<(), DecodeError> {
            let mut rest = input.chunk();
            match read_delimited(&mut rest).map(str::from_utf8) {
                Some(Ok(text)) if wire_type == WireType::LengthDelimited => {
                    *value = text.to_owned();
                    input.advance(input.chunk().len() - rest.len());
                    Ok(())
                }
                _ => prost::encoding::string::merge(wire_type, value, input, context),
            }
        }
    }

    pub mod bytes {
        use prost::DecodeError;
        use prost::bytes::{Buf, BufMut, Bytes};
        pub use prost::encoding::bytes::*;
        use prost::encoding::{DecodeContext, WireType};

        use crate::wire::field::read_delimited;

        /// prost clones every value, however small.
        #[inline(always)]
        pub fn encode(tag: u32, value: &Bytes, output: &mut impl BufMut) {
            super::put_delimited_prefix(tag, value.len(), output);
            super::put_shared_bytes(value, output);
        }

        /// Takes the value directly from `input`. prost creates an intermediate `Bytes`.
        #[inline(always)]
        pub fn merge(
            wire_type: WireType,
            value: &mut Bytes,
            input: &mut impl Buf,
            context: DecodeContext,
        ) -> Result<(), DecodeError> {
            let mut rest = input.chunk();
            match read_delimited(&mut rest).map(<[u8]>::len) {
                Some(len) if wire_type == WireType::LengthDelimited => {
                    input.advance(input.chunk().len() - rest.len() - len);
                    *value = input.copy_to_bytes(len);
                    Ok(())
                }
                _ => prost::encoding::bytes::merge(wire_type, value, input, context),
            }
        }

        pub fn encode_repeated(tag: u32, values: &[Bytes], output: &mut impl BufMut) {
            for value in values {
                encode(tag, value, output);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use crate::buffer::{Input, Output};

    macro_rules! define_message {
        ($name:ident, $runtime:literal) => {
            #[derive(PartialEq, prost::Message)]
            #[prost(prost_path = $runtime)]
            struct $name {
                #[prost(uint64, tag = "1")]
                unsigned: u64,
                #[prost(string, tag = "2")]
                text: String,
                #[prost(message, optional, boxed, tag = "3")]
                inner: Option<Box<$name>>,
                #[prost(int64, tag = "16")]
                signed: i64,
                #[prost(string, tag = "17")]
                high_tag_text: String,
            }
        };
    }

    define_message!(Optimized, "super");
    define_message!(Reference, "::prost");

    proptest! {
        #![proptest_config(crate::wire::test_config::create_seeded_config())]

        #[test]
        fn optimized_codecs_match_prost(number: i64, text: String, corruption: (prop::sample::Index, u8)) {
            use prost::Message;

            let reference = (0..64).fold(Reference::default(), |inner, shift| Reference {
                unsigned: number.cast_unsigned() >> shift,
                text: text.clone(),
                inner: Some(inner.into()),
                signed: number >> shift,
                high_tag_text: text.clone(),
            });
            let mut bytes = reference.encode_to_vec();
            let recode = |bytes: &[u8]| {
                let mut output = Output::new();
                Optimized::decode(Input::new(bytes)).ok()?.encode_raw(&mut output);
                Some(output.into_bytes().to_vec())
            };
            prop_assert_eq!(recode(&bytes), Some(bytes.clone()));
            *corruption.0.get_mut(&mut bytes) = corruption.1;
            let expected = Reference::decode(&bytes[..]).ok().map(|reference| reference.encode_to_vec());
            prop_assert_eq!(recode(&bytes), expected);
        }
    }
}
