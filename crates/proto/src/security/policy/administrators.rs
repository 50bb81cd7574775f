//! The users that may change a server's high availability state.

use super::groups::{GroupCache, SystemGroups};
use super::lists::{Subject, UserList};
use super::names::NameRules;
use crate::config::{Configuration, Error};
use crate::exception::RemoteException;
use crate::security::error::access_denied;
use crate::system::{gssapi, name_service};

const ADMIN_ACL: &str = "ringcall.server.ha.admin.acl";
const SUPERUSER_GROUP: &str = "dfs.permissions.superusergroup";

/// The default value contains no user.
#[derive(Default)]
pub(super) struct Administrators {
    /// The short name of the server's own user, if it has one.
    server_user: Option<String>,
    acl: UserList,
}

impl Administrators {
    /// `principal` is the server's Kerberos principal, if it has one. Blocks.
    pub(super) fn load(
        conf: &Configuration,
        principal: Option<&str>,
        names: &NameRules,
        has_resolver: bool,
    ) -> Result<Self, Error> {
        let mapping_error = SystemGroups::check_mapping(conf).err().filter(|_| !has_resolver);
        let acl = match (conf.text(ADMIN_ACL)?.as_deref().map(UserList::parse), mapping_error) {
            (Some(acl), Some(error)) if acl.needs_groups() => return Err(error),
            (Some(acl), _) => acl,
            // The operating system's group of that name may have other members than the mapping's.
            (None, Some(error)) => {
                tracing::warn!("{SUPERUSER_GROUP} may not change the HA state: {error}");
                UserList::default()
            }
            (None, None) => {
                UserList::new("", &conf.get_or(SUPERUSER_GROUP, "supergroup".to_owned())?)
            }
        };
        let server_user =
            find_server_user(principal).and_then(|name| names.shorten_name(&name).ok());
        Ok(Self { server_user, acl })
    }

    /// Fails unless `user` is an administrator. Blocks while its groups are looked up.
    pub(super) fn check_user(
        &self,
        user: &str,
        real_user: Option<&str>,
        groups: &GroupCache,
        now_ns: u64,
    ) -> Result<(), RemoteException> {
        if self.server_user.as_deref() == Some(user) {
            return Ok(());
        }
        let groups =
            if self.acl.needs_groups() { groups.resolve_groups(user, now_ns) } else { None };
        match self.acl.contains(&Subject { user, real_user, groups: groups.as_deref() }) {
            Some(true) => Ok(()),
            _ => Err(access_denied(format!(
                "Access denied for user {user:?}. Superuser privilege is required: \
                 see {SUPERUSER_GROUP} and {ADMIN_ACL}"
            ))),
        }
    }
}

/// Returns the full name of the user that Hadoop would log the server in as.
fn find_server_user(principal: Option<&str>) -> Option<String> {
    match principal {
        Some(principal) if principal.contains('@') => Some(principal.into()),
        Some(principal) => Some(format!("{principal}@{}", gssapi::find_default_realm().ok()?)),
        None => name_service::find_login_user(),
    }
}
