//! The three messages of the handshake: challenge, response and confirmation.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use subtle::ConstantTimeEq;
use zeroize::Zeroizing;

use super::directives::{Directives, escape_value};
use super::error::DigestError;
use super::hash::compute_md5;
use super::layer::DigestLayer;
use crate::security::protection::{Levels, Protection};
use crate::security::secret::{Secret, generate_random_bytes};
use crate::wire::sasl::{Endpoint, TOKEN_SERVER_ID};

/// Hadoop uses the server ID as the realm.
const REALM: &str = TOKEN_SERVER_ID;
const URI: &str = "/default";
/// Each nonce is used once.
const NONCE_COUNT: &str = "00000001";
/// The only cipher that all of Hadoop's clients support.
const CIPHER: &str = "3des";

/// The server's first message.
pub(in crate::security) struct Challenge {
    realm: String,
    nonce: String,
    levels: Levels,
}

/// A client's response, before it is verified against the password.
pub(in crate::security) struct Response {
    pub(in crate::security) identifier: Vec<u8>,
    exchange: Exchange,
    digest: String,
}

/// The parameters that both endpoints know after the response.
struct Exchange {
    user_name: String,
    challenge: Challenge,
    client_nonce: String,
    level: Protection,
}

/// An exchange together with the session key, which is derived from the token's password.
pub(in crate::security) struct Session {
    exchange: Exchange,
    key: Zeroizing<[u8; 16]>,
}

impl Challenge {
    pub(in crate::security) fn new(levels: Levels) -> Self {
        Self { realm: REALM.into(), nonce: generate_nonce(), levels }
    }

    pub(in crate::security) fn encode(&self) -> Vec<u8> {
        let Self { realm, nonce, levels } = self;
        let qop = levels.iter().map(Protection::to_qop).collect::<Vec<_>>().join(",");
        let cipher = format_cipher_directive(levels.contains(Protection::Privacy));
        // The Go client reads only quoted values.
        format!(r#"realm="{realm}",nonce="{nonce}",qop="{qop}",charset=utf-8{cipher},algorithm=md5-sess"#)
            .into()
    }

    pub(in crate::security) fn decode(bytes: &[u8]) -> Result<Self, DigestError> {
        let challenge = Directives::parse(bytes)?;
        let has_cipher =
            challenge.get_list("cipher").is_some_and(|mut all| all.any(|c| c == CIPHER));
        let is_usable = |&level: &Protection| has_cipher || level != Protection::Privacy;
        let levels = match challenge.get_list("qop") {
            Some(offered) => offered.filter_map(Protection::from_qop).filter(is_usable).collect(),
            None => Levels::from_iter([Protection::Authentication]),
        };
        let realm = challenge.get_required("realm")?.into();
        Ok(Self { realm, nonce: challenge.get_required("nonce")?.into(), levels })
    }

    /// The same challenge with only those of its levels that are in `levels`, if there is any.
    pub(in crate::security) fn restrict_levels(self, levels: Levels) -> Option<Self> {
        let levels = Levels(self.levels.0 & levels.0);
        levels.iter().next().map(|_| Self { levels, ..self })
    }

    /// Creates the client's session, with the strongest of `levels` that the server offers.
    pub(in crate::security) fn create_session(
        self,
        identifier: &[u8],
        password: &Secret,
        levels: Levels,
    ) -> Result<Session, DigestError> {
        let level = levels.select_strongest_common(self.levels)?;
        let user_name = BASE64.encode(identifier);
        Ok(Exchange { user_name, challenge: self, client_nonce: generate_nonce(), level }
            .derive_session(password))
    }

    /// Decodes a client's response, and validates everything that does not need the password.
    pub(in crate::security) fn read_response(self, bytes: &[u8]) -> Result<Response, DigestError> {
        let response = Directives::parse(bytes)?;
        let (identifier, level) = read_claims(bytes, self.levels)?;
        let cipher = (level == Protection::Privacy).then_some(("cipher", CIPHER));
        let expected_values =
            [("realm", REALM), ("nonce", &self.nonce), ("nc", NONCE_COUNT), ("digest-uri", URI)];
        for (name, expected) in expected_values.into_iter().chain(cipher) {
            if response.get_required(name)? != expected {
                return Err(DigestError::ChallengeMismatch(name));
            }
        }
        let user_name = response.get_required("username")?.to_owned();
        let client_nonce = response.get_required("cnonce")?.into();
        let exchange = Exchange { user_name, challenge: self, client_nonce, level };
        Ok(Response { identifier, exchange, digest: response.get_required("response")?.into() })
    }
}

/// Returns the token identifier and the level, one of `levels`, that a client's response names.
pub(in crate::security) fn read_claims(
    bytes: &[u8],
    levels: Levels,
) -> Result<(Vec<u8>, Protection), DigestError> {
    let response = Directives::parse(bytes)?;
    let level = Protection::from_qop(response.get("qop").unwrap_or("auth"))
        .filter(|&level| levels.contains(level))
        .ok_or(DigestError::LevelNotOffered(levels))?;
    if response.get("authzid").is_some() {
        return Err(DigestError::OtherIdentity);
    }
    let identifier = BASE64.decode(response.get_required("username")?);
    Ok((identifier.map_err(|_| DigestError::InvalidUserName)?, level))
}

impl Response {
    pub(in crate::security) fn verify_password(
        self,
        password: &Secret,
    ) -> Result<Session, DigestError> {
        let session = self.exchange.derive_session(password);
        match is_equal_in_constant_time(&session.compute_client_digest(), &self.digest) {
            true => Ok(session),
            false => Err(DigestError::InvalidResponse),
        }
    }
}

impl Exchange {
    fn derive_session(self, password: &Secret) -> Session {
        let Challenge { realm, nonce, .. } = &self.challenge;
        let password = Zeroizing::new(BASE64.encode(password.expose()));
        let credentials_hash = compute_md5(&[
            self.user_name.as_bytes(),
            b":",
            realm.as_bytes(),
            b":",
            password.as_bytes(),
        ]);
        let key = compute_md5(&[
            &credentials_hash,
            b":",
            nonce.as_bytes(),
            b":",
            self.client_nonce.as_bytes(),
        ]);
        Session { exchange: self, key: key.into() }
    }
}

impl Session {
    pub(in crate::security) fn level(&self) -> Protection {
        self.exchange.level
    }

    /// Encodes the client's message.
    pub(in crate::security) fn encode_response(&self) -> Vec<u8> {
        let Exchange { user_name, challenge, client_nonce, level } = &self.exchange;
        let realm = escape_value(&challenge.realm);
        let nonce = escape_value(&challenge.nonce);
        let digest = self.compute_client_digest();
        let qop = level.to_qop();
        let cipher = format_cipher_directive(*level == Protection::Privacy);
        format!(
            "charset=utf-8,username=\"{user_name}\",realm=\"{realm}\",nonce=\"{nonce}\",\
             nc={NONCE_COUNT},cnonce=\"{client_nonce}\",digest-uri=\"{URI}\",maxbuf=65536,\
             response={digest},qop={qop}{cipher}"
        )
        .into()
    }

    /// Encodes the server's final message, which proves that it knows the password too.
    pub(in crate::security) fn encode_confirmation(&self) -> Vec<u8> {
        format!("rspauth={}", self.compute_digest("")).into()
    }

    pub(in crate::security) fn verify_confirmation(&self, bytes: &[u8]) -> Result<(), DigestError> {
        match is_equal_in_constant_time(
            &self.compute_digest(""),
            Directives::parse(bytes)?.get_required("rspauth")?,
        ) {
            true => Ok(()),
            false => Err(DigestError::InvalidConfirmation),
        }
    }

    pub(in crate::security) fn create_layer(&self, endpoint: Endpoint) -> DigestLayer {
        DigestLayer::new(&self.key, self.level(), endpoint)
    }

    fn compute_client_digest(&self) -> String {
        self.compute_digest("AUTHENTICATE")
    }

    fn compute_digest(&self, method: &str) -> String {
        let Exchange { challenge: Challenge { nonce, .. }, client_nonce, level, .. } =
            &self.exchange;
        let body_hash = match level {
            Protection::Authentication => "",
            _ => ":00000000000000000000000000000000",
        };
        let request = encode_hex(compute_md5(&[format!("{method}:{URI}{body_hash}").as_bytes()]));
        let rest = format!(":{nonce}:{NONCE_COUNT}:{client_nonce}:{}:{request}", level.to_qop());
        encode_hex(compute_md5(&[
            Zeroizing::new(encode_hex(*self.key)).as_bytes(),
            rest.as_bytes(),
        ]))
    }
}

fn generate_nonce() -> String {
    BASE64.encode(generate_random_bytes::<30>())
}

fn format_cipher_directive(is_encrypted: bool) -> String {
    if is_encrypted { format!(",cipher=\"{CIPHER}\"") } else { String::new() }
}

fn encode_hex(hash: [u8; 16]) -> String {
    format!("{:032x}", u128::from_be_bytes(hash))
}

fn is_equal_in_constant_time(expected: &str, actual: &str) -> bool {
    expected.as_bytes().ct_eq(actual.as_bytes()).into()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::security::test_support::decode_hex;

    /// Recorded from Hadoop 3.5.0.
    #[test]
    fn matches_an_exchange_between_hadoops_client_and_server() {
        let identifier = decode_hex("0003626f62047961726e008a01a2d52792628a01a2f93416620102");
        let password = decode_hex("ce153a14cd02a0bfad47250ba48a95f345fc5db1").into();
        let nonce = "TUl+430e8kBjURsb6e9It+nMCFYWVcyuLL3qgZ5n";
        let response = format!(
            "username=\"{}\",realm=\"default\",nonce=\"{nonce}\",nc=00000001,qop=auth,\
             cnonce=\"F7s05VG3l+yxgbs/agNzoCio8W5sY8sVQpqlnFWY\",digest-uri=\"/default\",\
             response=db523959ce79d8ed92d0a66bca9a7967",
            BASE64.encode(&identifier)
        );
        let read_response = |response: &str| {
            Challenge { nonce: nonce.into(), ..Challenge::new(Levels(1)) }
                .read_response(response.as_bytes())
        };

        assert_eq!(read_response(&response).unwrap().identifier, identifier);
        let session = read_response(&response).unwrap().verify_password(&password).unwrap();
        assert_eq!(session.encode_confirmation(), b"rspauth=3e800f697eb0171fddb98d2688bd0e7a");
        assert!(read_response(&response).unwrap().verify_password(&vec![0; 20].into()).is_err());
        for (valid, invalid) in
            [("TUl", "tul"), ("0001", "0002"), ("=auth", "=auth-int"), ("\"/d", "\"x/d")]
        {
            assert!(read_response(&response.replace(valid, invalid)).is_err(), "{invalid}");
        }
    }

    #[test]
    fn client_selects_the_strongest_usable_level() {
        let select_level = |offer: &str, mask| {
            let challenge = Challenge::decode(format!("realm=r,nonce=n,{offer}").as_bytes())?;
            challenge
                .create_session(b"id", &vec![1].into(), Levels(mask))
                .map(|session| session.level())
        };
        assert_eq!(
            select_level(r#"qop="auth,auth-conf",cipher="rc4,3des""#, 7),
            Ok(Protection::Privacy)
        );
        assert_eq!(
            select_level(r#"qop="auth-int,auth-conf",cipher="rc4""#, 7),
            Ok(Protection::Integrity)
        );
        assert_eq!(select_level("", 7), Ok(Protection::Authentication));
        assert!(
            select_level(r#"qop="auth,auth-int""#, 4)
                .unwrap_err()
                .to_string()
                .contains("hadoop.rpc.protection")
        );
    }
}
