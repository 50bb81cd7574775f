//! The table of a server's live delegation tokens.

use std::collections::HashMap;
use std::fmt;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use ringcall_proto::security::{
    DelegationTokenIdentifier, Secret, Token, TokenVerifier, VerifiedToken, access_denied,
    generate_random_bytes,
};
use ringcall_proto::{RemoteException, class};

/// Issues, renews, cancels and expires delegation tokens, and verifies them for a server.
///
/// It keeps them in memory. To keep them across a restart, store each token with its expiry and
/// [`restore`](Self::restore) it.
///
/// ```
/// use ringcall::security::{SecretManager, TokenVerifier};
///
/// let manager = SecretManager::new("EXAMPLE_DELEGATION_TOKEN");
/// let token = manager.issue("alice", "yarn", None)?;
/// assert_eq!(manager.verify(&token.identifier)?.owner, "alice");
/// manager.renew(&token, "yarn")?;
/// manager.cancel(&token, "alice")?;
/// assert!(manager.verify(&token.identifier).is_err());
/// # Ok::<(), ringcall::RemoteException>(())
/// ```
pub struct SecretManager {
    kind: String,
    renew_interval: Duration,
    max_lifetime: Duration,
    table: Mutex<TokenTable>,
    clock: Box<dyn Fn() -> SystemTime + Send + Sync>,
}

#[derive(Default)]
struct TokenTable {
    /// Keyed by identifier.
    entries: HashMap<Vec<u8>, TokenEntry>,
    last_sequence_number: i32,
    /// Expired tokens are dropped when the table reaches this size.
    sweep_threshold: usize,
}

struct TokenEntry {
    identifier: DelegationTokenIdentifier,
    /// Random. Hadoop derives it from a master key, which clients cannot observe.
    password: Secret,
    expires: SystemTime,
}

impl SecretManager {
    /// A manager of tokens of this [kind](Token::kind), with Hadoop's lifetimes: a day from each
    /// renewal, and a week at most.
    pub fn new(kind: impl Into<String>) -> Self {
        Self {
            kind: kind.into(),
            renew_interval: Duration::from_hours(24),
            max_lifetime: Duration::from_hours(7 * 24),
            table: Mutex::default(),
            clock: Box::new(SystemTime::now),
        }
    }

    /// Sets how long a token lasts after it is issued or renewed, and how long at most.
    pub fn with_lifetimes(self, renew_interval: Duration, max_lifetime: Duration) -> Self {
        // A longer lifetime could overflow a date.
        let century = Duration::from_hours(100 * 365 * 24);
        Self {
            renew_interval: renew_interval.min(century),
            max_lifetime: max_lifetime.min(century),
            ..self
        }
    }

    /// A new token for `owner`, with an empty [service](Token::service). An empty `renewer` lets
    /// nobody renew it. Clients name the renewer by its principal, so pass it through
    /// [`Call::shorten_principal`](crate::Call::shorten_principal) first.
    ///
    /// Issue tokens only to callers that authenticated with Kerberos. Otherwise a token's holder
    /// could extend its access indefinitely.
    pub fn issue(
        &self,
        owner: &str,
        renewer: &str,
        real_user: Option<&str>,
    ) -> Result<Token, RemoteException> {
        let now = (self.clock)();
        let mut table = self.table.lock();
        let identifier = DelegationTokenIdentifier {
            owner: owner.into(),
            renewer: renewer.into(),
            real_user: real_user.unwrap_or_default().into(),
            issued: now,
            max_date: now + self.max_lifetime,
            sequence_number: table.last_sequence_number.wrapping_add(1),
            master_key_id: 0,
        };
        let token = Token {
            identifier: identifier
                .to_bytes()
                .map_err(|reason| RemoteException::io(reason.to_string()))?,
            password: generate_random_bytes::<20>().to_vec().into(),
            kind: self.kind.clone(),
            service: String::new(),
        };
        table.last_sequence_number = identifier.sequence_number;
        let expires = identifier.max_date.min(now + self.renew_interval);
        table.insert(&token, identifier, expires, now);
        Ok(token)
    }

    /// Renews `token` if `caller` is its renewer, and returns the new expiry time.
    pub fn renew(&self, token: &Token, caller: &str) -> Result<SystemTime, RemoteException> {
        let now = (self.clock)();
        let mut table = self.table.lock();
        let entry = table.find_with_password(token, now)?;
        if !is_same_user(caller, &entry.identifier.renewer) {
            return Err(access_denied(format!("{caller} is not the token's renewer")));
        }
        entry.expires = entry.identifier.max_date.min(now + self.renew_interval);
        Ok(entry.expires)
    }

    /// Cancels `token` if `caller` is its owner or renewer. Open connections are not affected.
    pub fn cancel(&self, token: &Token, caller: &str) -> Result<(), RemoteException> {
        let mut table = self.table.lock();
        let identifier = &table.find_with_password(token, (self.clock)())?.identifier;
        if !is_same_user(caller, &identifier.owner) && !is_same_user(caller, &identifier.renewer) {
            return Err(access_denied(format!(
                "{caller} is neither the token's owner nor its renewer"
            )));
        }
        table.entries.remove(&token.identifier);
        Ok(())
    }

    /// Adds a token that was issued before a restart, or by another server.
    pub fn restore(&self, token: &Token, expires: SystemTime) -> Result<(), RemoteException> {
        let identifier =
            DelegationTokenIdentifier::from_bytes(&token.identifier).map_err(|reason| {
                invalid_token(format!("the token is not a delegation token: {reason}"))
            })?;
        let mut table = self.table.lock();
        table.last_sequence_number = table.last_sequence_number.max(identifier.sequence_number);
        let expires = expires.min(identifier.max_date);
        table.insert(token, identifier, expires, (self.clock)());
        Ok(())
    }
}

impl TokenVerifier for SecretManager {
    fn verify(&self, identifier: &[u8]) -> Result<VerifiedToken, RemoteException> {
        let mut table = self.table.lock();
        let TokenEntry { identifier, password, .. } =
            table.find_unexpired(identifier, (self.clock)())?;
        let DelegationTokenIdentifier { owner, real_user, .. } = identifier.clone();
        let real_user = Some(real_user).filter(|user| !user.is_empty());
        Ok(VerifiedToken { password: password.clone(), owner, real_user })
    }
}

impl fmt::Debug for SecretManager {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SecretManager").field("kind", &self.kind).finish_non_exhaustive()
    }
}

impl TokenTable {
    fn insert(
        &mut self,
        token: &Token,
        identifier: DelegationTokenIdentifier,
        expires: SystemTime,
        now: SystemTime,
    ) {
        if self.entries.len() >= self.sweep_threshold {
            self.entries.retain(|_, entry| entry.expires >= now);
            self.sweep_threshold = 2 * self.entries.len() + 16;
        }
        let entry = TokenEntry { identifier, password: token.password.clone(), expires };
        self.entries.insert(token.identifier.clone(), entry);
    }

    fn find_unexpired(
        &mut self,
        identifier: &[u8],
        now: SystemTime,
    ) -> Result<&mut TokenEntry, RemoteException> {
        match self.entries.get_mut(identifier) {
            Some(entry) if entry.expires >= now => Ok(entry),
            Some(_) => Err(invalid_token("the token has expired")),
            None => Err(invalid_token("the token is unknown, cancelled or long expired")),
        }
    }

    /// Returns the entry of `token` if its password is correct.
    fn find_with_password(
        &mut self,
        token: &Token,
        now: SystemTime,
    ) -> Result<&mut TokenEntry, RemoteException> {
        let entry = self.find_unexpired(&token.identifier, now)?;
        if entry.password == token.password {
            Ok(entry)
        } else {
            Err(access_denied("the token's password is wrong"))
        }
    }
}

fn is_same_user(caller: &str, expected: &str) -> bool {
    !expected.is_empty() && caller == expected
}

fn invalid_token(reason: impl Into<String>) -> RemoteException {
    RemoteException::new(class::INVALID_TOKEN, reason)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
    use std::time::UNIX_EPOCH;

    use super::*;

    fn time_at_hour(hours: u64) -> SystemTime {
        UNIX_EPOCH + Duration::from_hours(hours)
    }

    /// Returns a manager, and the current hour of its fake clock.
    fn create_manager() -> (SecretManager, Arc<AtomicU64>) {
        let hours = Arc::new(AtomicU64::new(0));
        let clock_hours = hours.clone();
        let clock = Box::new(move || time_at_hour(clock_hours.load(Relaxed)));
        (SecretManager { clock, ..SecretManager::new("TEST") }, hours)
    }

    fn get_error_class<T: fmt::Debug>(result: Result<T, RemoteException>) -> String {
        result.unwrap_err().class_name().into()
    }

    #[test]
    fn renewal_keeps_a_token_alive_until_its_max_date() {
        let (manager, hours) = create_manager();
        let [renewed, unrenewed] = [(); 2].map(|()| manager.issue("bob", "yarn", None).unwrap());
        for now in (20..=160).step_by(20) {
            hours.store(now, Relaxed);
            assert_eq!(manager.renew(&renewed, "yarn"), Ok(time_at_hour((now + 24).min(168))));
            assert_eq!(manager.verify(&unrenewed.identifier).is_ok(), now <= 24);
        }
        assert_eq!(get_error_class(manager.renew(&unrenewed, "yarn")), class::INVALID_TOKEN);
        hours.store(169, Relaxed);
        assert_eq!(get_error_class(manager.verify(&renewed.identifier)), class::INVALID_TOKEN);
    }

    #[test]
    fn shorter_lifetime_applies_and_duration_max_does_not_overflow() {
        let (manager, _) = create_manager();
        let manager = manager.with_lifetimes(Duration::MAX, Duration::from_hours(2));
        assert_eq!(
            manager.renew(&manager.issue("bob", "yarn", None).unwrap(), "yarn"),
            Ok(time_at_hour(2))
        );
        let manager = manager.with_lifetimes(Duration::from_hours(1), Duration::MAX);
        assert_eq!(
            manager.renew(&manager.issue("bob", "yarn", None).unwrap(), "yarn"),
            Ok(time_at_hour(1))
        );
    }

    #[test]
    fn renew_and_cancel_require_an_authorized_caller_and_the_password() {
        let (manager, _) = create_manager();
        let token = manager.issue("bob", "yarn", None).unwrap();
        let wrong_password = Token { password: vec![0; 20].into(), ..token.clone() };
        let unrenewable = manager.issue("bob", "", None).unwrap();
        assert_eq!(get_error_class(manager.renew(&token, "bob")), class::ACCESS_CONTROL);
        assert_eq!(get_error_class(manager.renew(&unrenewable, "")), class::ACCESS_CONTROL);
        assert_eq!(get_error_class(manager.renew(&wrong_password, "yarn")), class::ACCESS_CONTROL);
        assert_eq!(get_error_class(manager.cancel(&token, "eve")), class::ACCESS_CONTROL);
        assert_eq!(get_error_class(manager.cancel(&wrong_password, "bob")), class::ACCESS_CONTROL);
        assert_eq!(manager.cancel(&token, "yarn"), Ok(()));
        assert_eq!(get_error_class(manager.verify(&token.identifier)), class::INVALID_TOKEN);
    }

    #[test]
    fn expired_tokens_are_evicted() {
        let (manager, hours) = create_manager();
        for now in 0..1000 {
            hours.store(now, Relaxed);
            manager.issue("bob", "yarn", None).unwrap();
        }
        assert!(manager.table.lock().entries.len() < 100);
    }

    #[test]
    fn a_restored_token_verifies_and_its_number_is_not_reused() {
        let token = create_manager().0.issue("bob", "yarn", Some("oozie")).unwrap();
        let (restarted, _) = create_manager();
        restarted.restore(&token, time_at_hour(1)).unwrap();
        assert_ne!(
            restarted.issue("bob", "yarn", Some("oozie")).unwrap().identifier,
            token.identifier
        );
        let verified = restarted.verify(&token.identifier).unwrap();
        assert_eq!((verified.password, verified.real_user), (token.password, Some("oozie".into())));
    }
}
