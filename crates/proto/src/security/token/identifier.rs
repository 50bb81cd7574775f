//! The identifier that HDFS, YARN and most other services put in their delegation tokens.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bytes::BufMut;

use crate::buffer::{Input, Output};
use crate::wire::writable::{VIntWritable, VLongWritable, Writable};
use crate::wire::{DecodeError, EncodeError};

const VERSION: u8 = 0;

/// Hadoop's `AbstractDelegationTokenIdentifier`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DelegationTokenIdentifier {
    /// The user that calls with this token run as.
    pub owner: String,
    /// The user that may renew the token. Empty if it is not renewable.
    pub renewer: String,
    /// The proxy user that requested the token. Empty if the owner requested it.
    pub real_user: String,
    /// The time of issue, with millisecond precision.
    pub issued: SystemTime,
    /// The latest expiry time that a renewal can set.
    pub max_date: SystemTime,
    /// Distinguishes the tokens of one issuer.
    pub sequence_number: i32,
    /// The ID of the issuer's key from which the password is derived.
    pub master_key_id: i32,
}

impl DelegationTokenIdentifier {
    /// Decodes a [`Token::identifier`](super::Token::identifier). Anyone can forge one, so trust its
    /// fields only after a verifier has accepted it.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, DecodeError> {
        let input = &mut Input::new(bytes);
        if u8::read(input)? != VERSION {
            return Err(DecodeError::malformed("the token identifier's version is unknown"));
        }
        Ok(Self {
            owner: String::read(input)?,
            renewer: String::read(input)?,
            real_user: String::read(input)?,
            issued: read_time(input)?,
            max_date: read_time(input)?,
            sequence_number: VIntWritable::read(input)?.0,
            master_key_id: VIntWritable::read(input)?.0,
        })
    }

    /// Encodes a [`Token::identifier`](super::Token::identifier).
    pub fn to_bytes(&self) -> Result<Vec<u8>, EncodeError> {
        let mut output = Output::new();
        output.put_u8(VERSION);
        for name in [&self.owner, &self.renewer, &self.real_user] {
            name.write(&mut output)?;
        }
        for time in [self.issued, self.max_date] {
            let millis = time.duration_since(UNIX_EPOCH).map_err(EncodeError::new)?.as_millis();
            VLongWritable(millis.try_into().map_err(EncodeError::new)?).write(&mut output)?;
        }
        VIntWritable(self.sequence_number).write(&mut output)?;
        VIntWritable(self.master_key_id).write(&mut output)?;
        Ok(output.into_bytes().into())
    }
}

fn read_time(input: &mut Input<'_>) -> Result<SystemTime, DecodeError> {
    let millis = u64::try_from(VLongWritable::read(input)?.0);
    let millis = millis.map_err(|_| DecodeError::malformed("a token's date is before 1970"))?;
    Ok(UNIX_EPOCH + Duration::from_millis(millis))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::security::test_support::decode_hex;

    #[test]
    fn encoding_matches_bytes_captured_from_hadoop() {
        let bytes = decode_hex("0003626f62047961726e008a01a2d52792628a01a2f93416620102");
        let issued = UNIX_EPOCH + Duration::from_millis(1_798_872_470_114);
        let identifier = DelegationTokenIdentifier {
            owner: "bob".into(),
            renewer: "yarn".into(),
            real_user: String::new(),
            issued,
            max_date: issued + Duration::from_hours(7 * 24),
            sequence_number: 1,
            master_key_id: 2,
        };
        assert_eq!(identifier.to_bytes().unwrap(), bytes);
        assert_eq!(DelegationTokenIdentifier::from_bytes(&bytes).unwrap(), identifier);
        for len in 0..bytes.len() {
            assert!(DelegationTokenIdentifier::from_bytes(&bytes[..len]).is_err());
        }
    }

    proptest! {
        #![proptest_config(crate::wire::test_config::create_seeded_config())]

        #[test]
        fn identifier_round_trips(
            [owner, renewer, real_user]: [String; 3],
            [sequence_number, master_key_id]: [i32; 2],
            millis in [0..i64::MAX as u64, 0..1 << 48],
        ) {
            let [issued, max_date] = millis.map(|millis| UNIX_EPOCH + Duration::from_millis(millis));
            let identifier = DelegationTokenIdentifier {
                owner, renewer, real_user, issued, max_date, sequence_number, master_key_id,
            };
            prop_assert_eq!(DelegationTokenIdentifier::from_bytes(&identifier.to_bytes().unwrap()), Ok(identifier));
        }
    }
}
