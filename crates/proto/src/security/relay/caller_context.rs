//! The fields of a caller context that a NameNode believes if they come from a trusted proxy.

use std::net::IpAddr;

use crate::target::CallerContext;

/// A NameNode searches for these as substrings, and reads each value up to the next comma.
const TRUSTED_KEYS: [&str; 5] =
    ["clientIp:", "clientPort:", "clientId:", "clientCallId:", "realUser:"];

/// Returns the context that a gateway sends for the client at `address`. The gateway's fields come
/// first, and the client's own fields follow, without those that a NameNode would trust.
pub fn create_gateway_context(
    address: IpAddr,
    real_user: Option<&str>,
    client_context: Option<&CallerContext>,
) -> CallerContext {
    let mut context = format!("clientIp:{address}");
    // A colon in the name could complete a trusted key.
    if let Some(real_user) = real_user {
        context.extend([",realUser:", &real_user.replace([',', ':'], "_")]);
    }
    let client_text = client_context.map(|client| &*client.context).filter(|text| !text.is_empty());
    for field in client_text.into_iter().flat_map(|text| text.split(',')) {
        if find_trusted_key(field.as_bytes()).is_none() {
            context.extend([",", field]);
        }
    }
    CallerContext { context, signature: client_context.and_then(|client| client.signature.clone()) }
}

/// Returns a trusted key that occurs anywhere in `bytes`.
pub(super) fn find_trusted_key(bytes: &[u8]) -> Option<&'static str> {
    let colon_indexes = (0..bytes.len()).filter(|&index| bytes[index] == b':');
    colon_indexes
        .flat_map(|index| TRUSTED_KEYS.map(|key| (index, key)))
        .find_map(|(index, key)| bytes[..=index].ends_with(key.as_bytes()).then_some(key))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rewrite_context(real_user: Option<&str>, text: &str) -> String {
        let client = CallerContext { context: text.into(), signature: None };
        create_gateway_context([10, 0, 0, 7].into(), real_user, Some(&client)).context
    }

    #[test]
    fn client_fields_follow_those_of_the_gateway() {
        assert_eq!(rewrite_context(None, ""), "clientIp:10.0.0.7");
        assert_eq!(rewrite_context(None, "job:1,,a"), "clientIp:10.0.0.7,job:1,,a");
        assert_eq!(rewrite_context(Some("hive"), "q"), "clientIp:10.0.0.7,realUser:hive,q");
    }

    #[test]
    fn trusted_keys_are_removed_wherever_they_occur() {
        for key in TRUSTED_KEYS {
            let text = format!("{key}1,a,x{key}2,b:{key}3");
            assert_eq!(rewrite_context(None, &text), "clientIp:10.0.0.7,a");
        }
        let context = rewrite_context(Some("x,clientId:1"), "");
        assert_eq!(context, "clientIp:10.0.0.7,realUser:x_clientId_1");
    }
}
