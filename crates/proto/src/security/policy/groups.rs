//! Group membership: a lookup that may block, and a cache that does not.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;
use std::{io, mem};

use parking_lot::Mutex;

use crate::config::{Configuration, Error, SECONDS};
use crate::system::name_service;
use crate::time::add_duration;

/// Clients choose the names of users and protocols, so longer ones are not cached.
pub(super) const MAX_CACHED_NAME_BYTES: usize = 256;
/// Unauthenticated clients can claim any number of names.
const MAX_CACHED_USERS: usize = 100_000;

/// Finds a user's groups for ACLs and proxy user rules. The default asks the operating system.
pub trait GroupResolver: Send + Sync + 'static {
    /// Returns the groups of the short name `user`, or an empty list if there is no such user.
    ///
    /// It runs on a thread where it may block, and its results are cached. After an error, every
    /// rule that depends on groups rejects the user.
    fn groups(&self, user: &str) -> io::Result<Vec<String>>;
}

/// The default resolver, which uses the name service switch.
pub(super) struct SystemGroups;

/// A user's groups, or `None` if the lookup failed.
pub(super) type Membership = Option<Arc<[String]>>;

pub(super) struct GroupCache {
    resolver: Arc<dyn GroupResolver>,
    static_mapping: HashMap<String, Arc<[String]>>,
    lifetime: Duration,
    /// Applies to failed lookups and to users without groups.
    negative_lifetime: Duration,
    entries: Mutex<HashMap<String, CacheEntry>>,
}

struct CacheEntry {
    groups: Membership,
    expiry_ns: u64,
}

impl SystemGroups {
    /// Fails if `conf` names a mapping, such as LDAP, whose groups may differ from the system's.
    pub(super) fn check_mapping(conf: &Configuration) -> Result<(), Error> {
        let key = "hadoop.security.group.mapping";
        let Some(class) = conf.get::<String>(key)? else { return Ok(()) };
        match class.strip_prefix("org.apache.hadoop.security.") {
            Some(
                "JniBasedUnixGroupsMappingWithFallback"
                | "JniBasedUnixGroupsMapping"
                | "ShellBasedUnixGroupsMapping",
            ) => Ok(()),
            _ => Err(conf.invalid(
                key,
                format!(
                    "a rule names groups, and ringcall cannot run {class:?}; \
                     use the operating system's groups, or give the server a GroupResolver"
                ),
            )),
        }
    }
}

impl GroupResolver for SystemGroups {
    fn groups(&self, user: &str) -> io::Result<Vec<String>> {
        name_service::find_groups(user)
    }
}

impl GroupCache {
    pub(super) fn load(
        conf: &Configuration,
        resolver: Arc<dyn GroupResolver>,
    ) -> Result<Self, Error> {
        let read_seconds =
            |key, default| conf.duration_or(key, SECONDS, Duration::from_secs(default));
        let negative_key = "hadoop.security.groups.negative-cache.secs";
        let negative_lifetime = match conf.get::<i64>(negative_key) {
            Ok(Some(..0)) => Duration::ZERO,
            _ => read_seconds(negative_key, 30)?,
        };
        Ok(Self {
            resolver,
            static_mapping: conf
                .parse("hadoop.user.group.static.mapping.overrides", parse_static_mapping)?
                .unwrap_or_default(),
            lifetime: read_seconds("hadoop.security.groups.cache.secs", 300)?,
            negative_lifetime,
            entries: Mutex::default(),
        })
    }

    /// Returns the groups of `user` if they are known without a lookup.
    pub(super) fn get_cached(&self, user: &str, now_ns: u64) -> Option<Membership> {
        if let Some(groups) = self.static_mapping.get(user) {
            return Some(Some(groups.clone()));
        }
        let entries = self.entries.lock();
        entries.get(user).filter(|entry| now_ns < entry.expiry_ns).map(|entry| entry.groups.clone())
    }

    /// Returns the groups of `user`, and blocks unless they are cached. The lifetime of a new entry
    /// starts at `now_ns`.
    pub(super) fn resolve_groups(&self, user: &str, now_ns: u64) -> Membership {
        if let Some(groups) = self.get_cached(user, now_ns) {
            return groups;
        }
        let groups: Membership = match self.resolver.groups(user) {
            Ok(groups) => Some(groups.into()),
            Err(error) => {
                tracing::warn!("cannot look up the groups of {user:?}: {error}");
                None
            }
        };
        if user.len() > MAX_CACHED_NAME_BYTES {
            return groups;
        }
        let is_negative = groups.as_ref().is_none_or(|groups| groups.is_empty());
        let lifetime = if is_negative { self.negative_lifetime } else { self.lifetime };
        // An entry would still be valid for a task that was created before `now_ns`.
        if lifetime.is_zero() {
            return groups;
        }
        let entry =
            CacheEntry { groups: groups.clone(), expiry_ns: add_duration(now_ns, lifetime) };
        let mut entries = self.entries.lock();
        let evicted = (entries.len() >= MAX_CACHED_USERS).then(|| mem::take(&mut *entries));
        entries.insert(user.into(), entry);
        // Event loops take this lock, so the evicted entries are freed after it is released.
        drop(entries);
        drop(evicted);
        groups
    }
}

fn parse_static_mapping(text: &str) -> Result<HashMap<String, Arc<[String]>>, &'static str> {
    let entries = text.split(';').map(str::trim).filter(|entry| !entry.is_empty());
    entries
        .map(|entry| {
            let (user, groups) = entry.split_once('=').unwrap_or((entry, ""));
            let groups = groups.trim_matches('=');
            if groups.contains('=') {
                return Err("expected user=group,group;user=...");
            }
            let groups = groups.split(',').map(str::trim).filter(|group| !group.is_empty());
            Ok((user.trim().to_owned(), groups.map(str::to_owned).collect()))
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    use super::*;
    use crate::security::test_support::create_configuration;

    const SECOND_NS: u64 = 1_000_000_000;

    /// Knows only bob, and counts its lookups.
    #[derive(Default)]
    struct CountingResolver(AtomicUsize);

    impl GroupResolver for CountingResolver {
        fn groups(&self, user: &str) -> io::Result<Vec<String>> {
            self.0.fetch_add(1, Relaxed);
            if user == "bob" { Ok(vec!["staff".into()]) } else { Err(io::Error::other("down")) }
        }
    }

    fn create_cache(settings: &[(&str, &str)]) -> (GroupCache, Arc<CountingResolver>) {
        let resolver = Arc::new(CountingResolver::default());
        (GroupCache::load(&create_configuration(settings), resolver.clone()).unwrap(), resolver)
    }

    #[test]
    fn results_and_failures_expire_after_their_own_lifetimes() {
        let (cache, resolver) = create_cache(&[]);
        for (user, lifetime_ns) in [("bob", 300 * SECOND_NS), ("eve", 30 * SECOND_NS)] {
            assert_eq!(cache.get_cached(user, 0), None);
            let groups = cache.resolve_groups(user, 5);
            assert_eq!(groups.is_some(), user == "bob");
            assert_eq!(cache.resolve_groups(user, lifetime_ns + 4), groups);
            assert_eq!(resolver.0.swap(0, Relaxed), 1);
            assert_eq!(cache.get_cached(user, lifetime_ns + 5), None);
        }
    }

    #[test]
    fn static_mapping_needs_no_lookup() {
        let (cache, resolver) =
            create_cache(&[("hadoop.user.group.static.mapping.overrides", "dr.who=; al=a,b;")]);
        assert_eq!(*cache.resolve_groups("al", 0).unwrap(), ["a", "b"]);
        assert_eq!(resolver.0.load(Relaxed), 0);
    }

    #[test]
    fn static_mapping_accepts_a_user_without_groups() {
        assert!(parse_static_mapping("dr.who;al=a").unwrap()["dr.who"].is_empty());
        assert!(parse_static_mapping("al=a=b").is_err());
    }

    #[test]
    fn nonpositive_lifetime_disables_the_negative_cache() {
        for seconds in ["0", "-1"] {
            let (cache, _) =
                create_cache(&[("hadoop.security.groups.negative-cache.secs", seconds)]);
            cache.resolve_groups("eve", 1);
            assert_eq!(cache.get_cached("eve", 0), None);
        }
    }

    #[test]
    fn overlong_name_is_not_cached() {
        let (cache, _) = create_cache(&[]);
        for name in ["eve".into(), "e".repeat(100_000)] {
            cache.resolve_groups(&name, 0);
        }
        assert_eq!(Vec::from_iter(cache.entries.lock().keys()), ["eve"]);
    }
}
