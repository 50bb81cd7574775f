//! Rules that depend on the key: known names, deprecated names, blank and special values.

use super::error::Error;
use super::property::Origin;
use super::value::parse_integer;

/// Every `ringcall.*` key of both server and client, so that they can share a file and a
/// misspelled key is still detected. docs/configuration.md describes them.
#[rustfmt::skip]
const RINGCALL_KEYS: &[&str] = &[
    // Client.
    "ringcall.client.io",

    // Gateway. Each user also has a key, between `USER_RATE_AFFIXES`.
    "ringcall.gateway.default.rate",
    "ringcall.gateway.hold.timeout",
    "ringcall.gateway.observer.reads",
    "ringcall.gateway.proxy.user",
    "ringcall.gateway.queue.delay",

    // Security.
    "ringcall.client.kerberos.principal",
    "ringcall.client.keytab.file",
    "ringcall.client.token.service",
    "ringcall.server.ha.admin.acl",
    "ringcall.server.kerberos.principal",
    "ringcall.server.kerberos.principal.pattern",
    "ringcall.server.keytab.file",
    "ringcall.server.sasl.accept.unwrapped",

    // Server.
    "ringcall.server.admin.address",
    "ringcall.server.connection.calls",
    "ringcall.server.connection.queued.calls",
    "ringcall.server.connection.request.bytes",
    "ringcall.server.connection.unsent.bytes",
    "ringcall.server.cores",
    "ringcall.server.decoded.bytes",
    "ringcall.server.drain.timeout",
    "ringcall.server.fair.reserve",
    "ringcall.server.handlers",
    "ringcall.server.handshake.timeout",
    "ringcall.server.io",
    "ringcall.server.idle.eviction.timeout",
    "ringcall.server.jmx.service",
    "ringcall.server.pin.handlers",
    "ringcall.server.memory.bytes",
    "ringcall.server.observer.wait",
    "ringcall.server.read.timeout",
    "ringcall.server.retry.cache.bytes",
    "ringcall.server.retry.cache.expiry",
    "ringcall.server.spin",
    "ringcall.server.write.timeout",
];

/// What precedes and follows a user's name in the key of that user's rate limit in a gateway.
pub const USER_RATE_AFFIXES: (&str, &str) = ("ringcall.gateway.user.", ".rate");

/// The prefix of the ACLs and host lists in `hadoop-policy.xml`.
pub(super) const POLICY_PREFIX: &str = "security.";

/// The prefixes of the keys that control authentication, protection and authorization.
const SECURITY_PREFIXES: &[&str] = &[
    "dfs.cluster.administrators",
    "dfs.namenode.kerberos.principal",
    "dfs.permissions.super",
    "hadoop.proxyuser.",
    "hadoop.rpc.protection",
    "hadoop.security.auth",
    "hadoop.security.group.mapping",
    "hadoop.security.impersonation.",
    "hadoop.security.sasl",
    "hadoop.user.group.static.",
    "ipc.client.fallback-to-simple-auth-allowed",
    "ringcall.server.kerberos.",
    "ringcall.server.keytab.",
    "ringcall.server.sasl.",
    POLICY_PREFIX,
];

/// Keys for which a blank value is an error, because the default could be weaker than intended.
/// Hadoop rejects most of them too, but reads a blank `authorization` as false.
const NON_BLANK_KEYS: &[&str] = &[
    "dfs.permissions.superusergroup",
    "hadoop.rpc.protection",
    "hadoop.security.auth_to_local.mechanism",
    "hadoop.security.authentication",
    "hadoop.security.authorization",
    "hadoop.security.group.mapping",
    "hadoop.security.impersonation.provider.class",
    "hadoop.security.sasl.mechanism",
    "hadoop.security.saslproperties.resolver.class",
];

/// Keys that select a client's credentials. A literal blank unsets them, but an empty variable
/// must not switch the client to other credentials.
const CREDENTIAL_KEYS: &[&str] = &[
    "hadoop.security.kerberos.ticket.cache.path",
    "ringcall.client.kerberos.principal",
    "ringcall.client.keytab.file",
    "ringcall.client.token.service",
];

/// Keys for which Hadoop accepts every integer up to 0, each with the equivalent value.
const NON_POSITIVE_EQUIVALENTS: &[(&str, &str)] = &[
    ("dfs.client.failover.max.attempts", "0"),
    ("dfs.client.retry.max.attempts", "0"),
    ("hadoop.security.groups.negative-cache.secs", "0"),
    ("ipc.client.connection.maxidletime", "0"),
    ("ipc.client.rpc-timeout.ms", "0"),
    ("ipc.maximum.response.length", "0"),
    // The JDK substitutes its default backlog.
    ("ipc.server.listen.queue.size", "50"),
    ("ipc.server.log.slow.rpc.threshold.ms", "0"),
    ("ipc.server.max.connections", "0"),
];

/// Deprecated and current names of the keys that identify a cluster or its superusers. As in
/// Hadoop, both names denote one property.
const DEPRECATED_KEYS: &[(&str, &str)] = &[
    ("dfs.federation.nameservice.id", "dfs.nameservice.id"),
    ("dfs.federation.nameservices", "dfs.nameservices"),
    ("dfs.permissions", "dfs.permissions.enabled"),
    ("dfs.permissions.supergroup", "dfs.permissions.superusergroup"),
    ("fs.default.name", "fs.defaultFS"),
];

/// Deprecated and current names of call queue keys, after `ipc.<port>.`. As in Hadoop, they are
/// separate properties, and the deprecated one takes precedence unless it is 0.
const DEPRECATED_QUEUE_KEYS: &[(&str, &str)] = &[
    ("faircallqueue.decay-scheduler.decay-factor", "decay-scheduler.decay-factor"),
    ("faircallqueue.decay-scheduler.period-ms", "decay-scheduler.period-ms"),
    ("faircallqueue.decay-scheduler.thresholds", "decay-scheduler.thresholds"),
    ("faircallqueue.priority-levels", "scheduler.priority.levels"),
];

/// The meaning of a value that is empty or white space after variable expansion.
pub(super) enum BlankPolicy {
    UseDefault,
    ParseAsEmpty,
    Reject,
}

/// Returns the policy for `key`, whose value before expansion is `raw`.
pub(super) fn get_blank_policy(key: &str, raw: &str) -> BlankPolicy {
    let has_variable = !raw.trim().is_empty();
    if NON_BLANK_KEYS.contains(&key) || (has_variable && CREDENTIAL_KEYS.contains(&key)) {
        BlankPolicy::Reject
    } else if key == "hadoop.security.auth_to_local" {
        // An empty rule list maps no principal, whereas the default maps a whole realm.
        BlankPolicy::ParseAsEmpty
    } else {
        BlankPolicy::UseDefault
    }
}

pub(super) fn is_security_key(key: &str) -> bool {
    SECURITY_PREFIXES.iter().any(|prefix| key.starts_with(prefix))
}

pub(super) fn is_block_list(key: &str) -> bool {
    key.starts_with(POLICY_PREFIX) && key.ends_with(".blocked")
}

/// Returns the value that `text` is equivalent to for `key`; usually `text` itself.
pub(super) fn resolve_special_value<'a>(key: &str, text: &'a str) -> &'a str {
    match NON_POSITIVE_EQUIVALENTS.iter().find(|(name, _)| *name == key) {
        Some((_, equivalent)) if matches!(parse_integer(text), Some(..=0)) => equivalent,
        _ => text,
    }
}

/// Returns the current name of `key`.
pub(super) fn resolve_deprecated_key(key: &str) -> &str {
    let entry = DEPRECATED_KEYS.iter().find(|(deprecated, _)| *deprecated == key);
    entry.map_or(key, |(_, current)| current)
}

pub(super) fn find_deprecated_queue_key(name: &str) -> Option<&'static str> {
    let entry = DEPRECATED_QUEUE_KEYS.iter().find(|(_, current)| *current == name);
    entry.map(|(deprecated, _)| *deprecated)
}

/// Rejects a `ringcall.*` key that is not in [`RINGCALL_KEYS`].
pub(super) fn validate_key(key: &str, origin: &Origin) -> Result<(), Error> {
    let has_prefix = key.get(..9).is_some_and(|prefix| prefix.eq_ignore_ascii_case("ringcall."));
    let (prefix, suffix) = USER_RATE_AFFIXES;
    let user = key.strip_prefix(prefix).and_then(|rest| rest.strip_suffix(suffix));
    if !has_prefix || RINGCALL_KEYS.contains(&key) || user.is_some_and(|user| !user.is_empty()) {
        return Ok(());
    }
    // Truncation bounds the cost of the edit distance.
    let truncated: String = key.chars().take(100).collect();
    let user_rate_key = format!("{prefix}NAME{suffix}");
    let known_keys = RINGCALL_KEYS.iter().copied().chain([&*user_rate_key]);
    let closest = known_keys.min_by_key(|known| strsim::levenshtein(&truncated, known));
    let problem = format!("unknown key; the closest known key is {}", closest.unwrap_or(""));
    Err(Error::Key { key: key.to_owned(), origin: origin.clone(), problem })
}
