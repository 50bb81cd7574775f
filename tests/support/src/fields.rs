//! A minimal protobuf codec, to write and read Hadoop's headers field by field.

/// The value of one field.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Value {
    /// An integer, a boolean or an enum.
    Varint(u64),
    /// Bytes, a string or a message.
    Bytes(Vec<u8>),
}

/// A message, as its numbered fields in the order they are written.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Fields(pub Vec<(u64, Value)>);

impl Fields {
    /// A message with no fields.
    pub fn new() -> Self {
        Self::default()
    }

    /// Reads a whole message.
    pub fn decode(mut input: &[u8]) -> Self {
        let mut fields = Vec::new();
        while !input.is_empty() {
            let key = take_varint(&mut input);
            let value = match key & 7 {
                0 => Value::Varint(take_varint(&mut input)),
                2 => Value::Bytes(take_delimited(&mut input).to_vec()),
                other => panic!("field {} has the unexpected wire type {other}", key >> 3),
            };
            fields.push((key >> 3, value));
        }
        Self(fields)
    }

    /// Writes the message, without a length prefix.
    pub fn encode(&self) -> Vec<u8> {
        let field = |(number, value): &(u64, Value)| match value {
            Value::Varint(value) => [encode_varint(number << 3), encode_varint(*value)].concat(),
            Value::Bytes(bytes) => [encode_varint(number << 3 | 2), delimited(bytes)].concat(),
        };
        self.0.iter().map(field).collect::<Vec<_>>().concat()
    }

    /// Appends an unsigned integer or an enum.
    pub fn with_varint(mut self, number: u64, value: u64) -> Self {
        self.0.push((number, Value::Varint(value)));
        self
    }

    /// Appends a `sint32`.
    pub fn with_sint32(self, number: u64, value: i32) -> Self {
        self.with_varint(number, u64::from(((value << 1) ^ (value >> 31)).cast_unsigned()))
    }

    /// Appends bytes, a string or an encoded message.
    pub fn with_bytes(mut self, number: u64, bytes: impl AsRef<[u8]>) -> Self {
        self.0.push((number, Value::Bytes(bytes.as_ref().to_vec())));
        self
    }

    /// Removes a field.
    pub fn without(mut self, number: u64) -> Self {
        self.0.retain(|(other, _)| *other != number);
        self
    }

    /// An integer field, if present.
    pub fn varint(&self, number: u64) -> Option<u64> {
        match self.find_last(number)? {
            Value::Varint(value) => Some(*value),
            Value::Bytes(_) => panic!("field {number} is not an integer in {self:?}"),
        }
    }

    /// A field of bytes, if present.
    pub fn bytes(&self, number: u64) -> Option<&[u8]> {
        match self.find_last(number)? {
            Value::Bytes(bytes) => Some(bytes),
            Value::Varint(_) => panic!("field {number} is not bytes in {self:?}"),
        }
    }

    /// A string field, if present.
    pub fn text(&self, number: u64) -> Option<&str> {
        self.bytes(number).map(|bytes| str::from_utf8(bytes).expect("a string field is UTF-8"))
    }

    fn find_last(&self, number: u64) -> Option<&Value> {
        self.0.iter().rfind(|(other, _)| *other == number).map(|(_, value)| value)
    }
}

/// Returns `bytes` with a varint length prefix.
pub fn delimited(bytes: &[u8]) -> Vec<u8> {
    [&encode_varint(bytes.len() as u64), bytes].concat()
}

/// Consumes a varint length and that many bytes from `input`, and returns the bytes.
pub fn take_delimited<'a>(input: &mut &'a [u8]) -> &'a [u8] {
    let length = take_varint(input) as usize;
    input.split_off(..length).expect("a length runs past the end of the message")
}

fn encode_varint(mut value: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    while value >= 0x80 {
        bytes.push(value as u8 | 0x80);
        value >>= 7;
    }
    bytes.push(value as u8);
    bytes
}

fn take_varint(input: &mut &[u8]) -> u64 {
    let last = input.iter().position(|byte| *byte < 0x80).expect("a varint is truncated");
    let (bytes, rest) = input.split_at(last + 1);
    *input = rest;
    bytes.iter().rev().fold(0, |value, byte| value << 7 | u64::from(byte & 0x7f))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn message_round_trips_through_protobuf_wire_format() {
        let message = Fields::new().with_varint(1, 300).with_sint32(3, -3).with_bytes(4, "hi");
        let bytes = [0x08, 0xac, 0x02, 0x18, 0x05, 0x22, 0x02, b'h', b'i'];
        assert_eq!(message.encode(), bytes);
        assert_eq!(Fields::decode(&bytes), message);
    }
}
