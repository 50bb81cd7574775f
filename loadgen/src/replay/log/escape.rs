//! Reverses `StringEscapeUtils.escapeJava`, which audit logs apply to paths since Hadoop 2.8.

use std::borrow::Cow;

/// Unescapes `text` if `escapeJava` could have written it, and otherwise returns it unchanged.
/// Nothing else in a line tells whether its Hadoop version escapes.
pub fn unescape_java(text: &str) -> Cow<'_, str> {
    if !text.contains('\\') {
        return text.into();
    }
    decode_escapes(text).map_or(text.into(), Cow::Owned)
}

fn decode_escapes(text: &str) -> Option<String> {
    let mut units = Vec::with_capacity(text.len());
    let mut bytes = text.bytes();
    while let Some(byte) = bytes.next() {
        units.push(match byte {
            b'\\' => decode_escape(&mut bytes)?,
            b'"' | ..b' ' | 0x80.. => return None,
            _ => byte.into(),
        });
    }
    String::from_utf16(&units).ok()
}

/// Consumes the bytes after a backslash, and returns their UTF-16 code unit.
fn decode_escape(bytes: &mut impl Iterator<Item = u8>) -> Option<u16> {
    Some(match bytes.next()? {
        byte @ (b'\\' | b'"') => byte.into(),
        b'b' => 0x08,
        b't' => 0x09,
        b'n' => 0x0a,
        b'f' => 0x0c,
        b'r' => 0x0d,
        b'u' => {
            let mut unit = 0;
            for _ in 0..4 {
                let digit = bytes.next().filter(|digit| !digit.is_ascii_lowercase())?;
                unit = unit << 4 | char::from(digit).to_digit(16)? as u16;
            }
            // Printable ASCII is never written as `\uXXXX`.
            Some(unit).filter(|unit| !(0x20..0x80).contains(unit))?
        }
        _ => return None,
    })
}
