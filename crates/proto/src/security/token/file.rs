//! Hadoop's token files, as `HADOOP_TOKEN_FILE_LOCATION` names them, in both formats.

use std::fs::{File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use bytes::BufMut;

use super::types::Token;
use crate::buffer::{Input, Output};
use crate::wire::field::{DELIMITED, make_key, read_delimited, read_varint, skip_value};
use crate::wire::writable::{VIntWritable, Writable};
use crate::wire::{DecodeError, EncodeError};

const MAGIC: &[u8] = b"HDTS";
const WRITABLE_FORMAT: u8 = 0;
const PROTOBUF_FORMAT: u8 = 1;
const MAX_FILE_BYTES: u64 = 4 << 20;

impl Token {
    /// Reads the tokens in a file of up to 4 MiB that Hadoop or [`Self::write_file`] wrote.
    pub fn read_file(path: impl AsRef<Path>) -> io::Result<Vec<Self>> {
        let read = || {
            let mut bytes = zeroize::Zeroizing::new(Vec::new());
            if File::open(&path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)? as u64
                > MAX_FILE_BYTES
            {
                return Err(io::Error::new(io::ErrorKind::FileTooLarge, "it exceeds 4 MiB"));
            }
            Self::decode_file(&bytes)
                .map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))
        };
        read().map_err(|error| add_path_context(path.as_ref(), "read", &error))
    }

    /// Writes a file that Hadoop's clients accept, and that only its owner can read.
    pub fn write_file(path: impl AsRef<Path>, tokens: &[Self]) -> io::Result<()> {
        let write = || {
            let bytes = encode_file(tokens).map_err(io::Error::other)?.into_bytes();
            let mut file =
                File::options().write(true).create(true).truncate(true).mode(0o600).open(&path)?;
            // The mode above applies only to a new file.
            file.set_permissions(Permissions::from_mode(0o600))?;
            file.write_all(&bytes)
        };
        write().map_err(|error| add_path_context(path.as_ref(), "write", &error))
    }

    /// Reads the content of a token file. The secret keys that may follow the tokens are ignored.
    pub fn decode_file(bytes: &[u8]) -> Result<Vec<Self>, DecodeError> {
        match bytes.strip_prefix(MAGIC) {
            Some([WRITABLE_FORMAT, rest @ ..]) => decode_writable(&mut Input::new(rest)),
            Some([PROTOBUF_FORMAT, rest @ ..]) => decode_protobuf(rest),
            _ => Err(DecodeError::malformed(
                "it does not start with HDTS and a known format version",
            )),
        }
    }

    /// Decodes the output of Hadoop's `Token.encodeToUrlString`.
    pub(in crate::security) fn decode_base64(text: &str) -> Result<Self, DecodeError> {
        // Hadoop accepts both alphabets, with or without padding.
        let text = text.trim_end_matches('=').replace('+', "-").replace('/', "_");
        let bytes = URL_SAFE_NO_PAD.decode(text);
        let bytes = bytes.map_err(|_| DecodeError::malformed("it is not base64"))?;
        read_token(&mut Input::new(&zeroize::Zeroizing::new(bytes)))
    }
}

fn add_path_context(path: &Path, verb: &str, error: &io::Error) -> io::Error {
    io::Error::new(
        error.kind(),
        format!("cannot {verb} the token file {}: {error}", path.display()),
    )
}

fn encode_file(tokens: &[Token]) -> Result<Output, EncodeError> {
    let write_count = |count: usize, output: &mut Output| {
        VIntWritable(count.try_into().map_err(EncodeError::new)?).write(output)
    };
    let mut output = Output::new();
    output.put_slice(MAGIC);
    output.put_u8(WRITABLE_FORMAT);
    write_count(tokens.len(), &mut output)?;
    for (index, token) in tokens.iter().enumerate() {
        // Hadoop keeps one token for each alias.
        format!("{}#{index}", token.service).write(&mut output)?;
        for bytes in [&token.identifier, token.password.expose()] {
            write_count(bytes.len(), &mut output)?;
            output.put_slice(bytes);
        }
        token.kind.write(&mut output)?;
        token.service.write(&mut output)?;
    }
    let secret_key_count = 0;
    write_count(secret_key_count, &mut output)?;
    Ok(output)
}

fn decode_writable(input: &mut Input<'_>) -> Result<Vec<Token>, DecodeError> {
    (0..read_count(input)?)
        .map(|_| {
            let _alias = read_bytes(input)?;
            read_token(input)
        })
        .collect()
}

fn read_token(input: &mut Input<'_>) -> Result<Token, DecodeError> {
    Ok(Token {
        identifier: read_bytes(input)?,
        password: read_bytes(input)?.into(),
        kind: String::read(input)?,
        service: String::read(input)?,
    })
}

fn read_bytes(input: &mut Input<'_>) -> Result<Vec<u8>, DecodeError> {
    let len = read_count(input)?;
    input.read(len).map(<[u8]>::to_vec)
}

fn read_count(input: &mut Input<'_>) -> Result<usize, DecodeError> {
    usize::try_from(VIntWritable::read(input)?.0)
        .map_err(|_| DecodeError::malformed("a count is negative"))
}

/// A `CredentialsProto` has entries as field 1, and each of those a `TokenProto` as field 2.
fn decode_protobuf(mut bytes: &[u8]) -> Result<Vec<Token>, DecodeError> {
    let decode_entry = |entry| {
        let token = read_bytes_fields(entry, 2)?.pop()?;
        let read_field = |number| Some(read_bytes_fields(token, number)?.pop()?.to_vec());
        let read_text = |number| String::from_utf8(read_field(number)?).ok();
        Some(Token {
            identifier: read_field(1)?,
            password: read_field(2)?.into(),
            kind: read_text(3)?,
            service: read_text(4)?,
        })
    };
    read_delimited(&mut bytes)
        .and_then(|credentials| {
            read_bytes_fields(credentials, 1)?.into_iter().map(decode_entry).collect()
        })
        .ok_or_else(|| DecodeError::malformed("its protobuf message is truncated or lacks a field"))
}

/// Returns every value of the length-delimited field `number` in `message`.
fn read_bytes_fields(mut message: &[u8], number: u64) -> Option<Vec<&[u8]>> {
    let mut values = Vec::new();
    while !message.is_empty() {
        match read_varint(&mut message)? {
            found if found == make_key(number, DELIMITED) => {
                values.push(read_delimited(&mut message)?)
            }
            other => message = skip_value(other, message)?,
        }
    }
    Some(values)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use proptest::prelude::*;

    use super::*;

    type Fields = (Vec<u8>, Vec<u8>, String, String);

    fn create_token((identifier, password, kind, service): Fields) -> Token {
        Token { identifier, password: password.into(), kind, service }
    }

    #[test]
    fn protobuf_format_is_decoded_unless_truncated() {
        let file = b"HDTS\x01\x1b\x0a\x11\x0a\x01a\x12\x0c\x0a\x01i\x12\x01p\x1a\x01k\x22\x01s\x12\x06\x0a\x01b\x1a\x01x";
        let expected = create_token((b"i".into(), b"p".into(), "k".into(), "s".into()));
        assert_eq!(Token::decode_file(file).unwrap(), [expected]);
        assert!((0..file.len()).all(|len| Token::decode_file(&file[..len]).is_err()));
    }

    #[test]
    fn written_file_is_private_and_debug_omits_the_password() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("tokens");
        fs::write(&path, "readable by all, and longer than what replaces it".repeat(9)).unwrap();
        let tokens = [create_token((vec![1], vec![222], "k".into(), "s".into()))];
        Token::write_file(&path, &tokens).unwrap();
        assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
        assert_eq!(Token::read_file(&path).unwrap(), tokens);
        assert!(!format!("{tokens:?}").contains("222"));
    }

    #[test]
    fn oversized_input_is_rejected_with_its_path() {
        let error = Token::read_file("/dev/zero").unwrap_err().to_string();
        assert_eq!(error, "cannot read the token file /dev/zero: it exceeds 4 MiB");
        assert!(Token::decode_file(b"HDTS\0\x8c\x7f\xff\xff\xff").is_err(), "two billion tokens");
    }

    proptest! {
        #![proptest_config(crate::wire::test_config::create_seeded_config())]

        #[test]
        fn token_file_round_trips(tokens in proptest::collection::vec(any::<Fields>().prop_map(create_token), 0..4)) {
            prop_assert_eq!(Token::decode_file(&encode_file(&tokens).unwrap().into_bytes()), Ok(tokens));
        }
    }
}
