//! Decodes an XML file to text, as appendix F of the XML specification describes.

use std::borrow::Cow;

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};

#[derive(Debug, thiserror::Error)]
pub(super) enum DecodeError {
    #[error("unsupported encoding {0:?}; save the file as UTF-8")]
    UnsupportedEncoding(String),
    #[error("invalid {0}; name the file's encoding in its XML declaration, or save it as UTF-8")]
    MalformedInput(&'static str),
}

/// Decodes `bytes` by the byte order mark, or else the XML declaration, or else as UTF-8.
pub(super) fn decode_xml(bytes: &[u8]) -> Result<Cow<'_, str>, DecodeError> {
    let (encoding, bom_length) = match (Encoding::for_bom(bytes), bytes) {
        (Some(detected), _) => detected,
        (None, [b'<', 0, ..]) => (UTF_16LE, 0),
        (None, [0, b'<', ..]) => (UTF_16BE, 0),
        (None, _) => match find_declared_label(bytes) {
            Some(label) => {
                let encoding = Encoding::for_label_no_replacement(label.as_bytes());
                (encoding.ok_or_else(|| DecodeError::UnsupportedEncoding(label.to_owned()))?, 0)
            }
            None => (UTF_8, 0),
        },
    };
    encoding
        .decode_without_bom_handling_and_without_replacement(&bytes[bom_length..])
        .ok_or(DecodeError::MalformedInput(encoding.name()))
}

fn find_declared_label(bytes: &[u8]) -> Option<&str> {
    let declaration = bytes.strip_prefix(b"<?xml")?.split(|byte| *byte == b'>').next()?;
    let (_, attribute) = str::from_utf8(declaration).ok()?.split_once("encoding")?;
    attribute.split(['"', '\'']).nth(1)
}
