use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use super::authorization::META_PROTOCOLS;
use super::*;
use crate::blocking_task::BlockingTask;
use crate::exception::{RemoteException, class};
use crate::security::test_support::create_configuration;
use crate::system::name_service;
use crate::wire::{ConnectionContext, UserInformation};

/// Puts each user in a group named after its first letter. The lookup fails for "unresolvable".
struct FirstLetterResolver;

impl GroupResolver for FirstLetterResolver {
    fn groups(&self, user: &str) -> io::Result<Vec<String>> {
        if user == "unresolvable" {
            Err(io::Error::other("down"))
        } else {
            Ok(vec![user[..1].into()])
        }
    }
}

fn create_policy(settings: &[(&str, &str)]) -> Arc<Policy> {
    Arc::new(
        Policy::load(&create_configuration(settings), false, Some(Arc::new(FirstLetterResolver)))
            .unwrap(),
    )
}

/// Connects for protocol "P" from 10.0.0.1.
fn authorize(
    policy: &Arc<Policy>,
    identity: Identity,
    claimed_names: [Option<&str>; 2],
) -> Result<Caller, RemoteException> {
    let [effective_user, real_user] = claimed_names.map(|name| name.map(str::to_owned));
    let user = Some(UserInformation { effective_user, real_user });
    let context = ConnectionContext { user, protocol: Some("P".into()) };
    let caller = policy.clone().identify_caller(identity, context, ([10, 0, 0, 1], 1).into())?;
    caller.authorize(0).unwrap_or_else(BlockingTask::run)
}

/// Returns "user", "user via real user", or the exception's class.
fn get_outcome(
    policy: &Arc<Policy>,
    identity: Identity,
    claimed_names: [Option<&str>; 2],
) -> String {
    match authorize(policy, identity, claimed_names) {
        Ok(Caller { user, real_user: Some(real_user), .. }) => format!("{user} via {real_user}"),
        Ok(caller) => caller.user,
        Err(exception) => exception.class_name().into(),
    }
}

#[test]
fn authenticated_identity_overrides_the_claimed_names() {
    let policy = create_policy(&[]);
    let alice = || Identity::Principal("alice@R".into());
    let token = || Identity::Token { owner: "bob@R".into(), real_user: Some("oozie/h@R".into()) };
    assert_eq!(get_outcome(&policy, alice(), [Some("alice@R"), Some("root")]), "alice");
    assert_eq!(get_outcome(&policy, alice(), [None, Some("root")]), "alice");
    assert_eq!(get_outcome(&policy, alice(), [Some("root"), None]), class::AUTHORIZATION);
    assert_eq!(get_outcome(&policy, token(), [None, Some("root")]), "bob via oozie");
    assert_eq!(get_outcome(&policy, token(), [Some("root"), None]), class::ACCESS_CONTROL);
    assert_eq!(get_outcome(&policy, Identity::Unproven, [Some("root"), None]), "root");
}

#[test]
fn proxy_rule_must_allow_the_target_and_the_host() {
    let policy = create_policy(&[
        ("hadoop.proxyuser.a.b.users", "carol, dave"),
        ("hadoop.proxyuser.a.b.groups", "b,l"),
        ("hadoop.proxyuser.a.b.hosts", "10.0.0.0/24"),
        ("hadoop.proxyuser.far.users", "*"),
        ("hadoop.proxyuser.far.hosts", "10.0.1.0/24"),
        ("hadoop.proxyuser.hostless.users", "*"),
    ]);
    let proxy =
        |real_user, user| get_outcome(&policy, Identity::Unproven, [Some(user), Some(real_user)]);
    assert_eq!(proxy("a.b", "dave"), "dave via a.b");
    assert_eq!(proxy("a.b", "bob"), "bob via a.b");
    for (real_user, user) in
        [("a.b", "eve"), ("a.b", "unresolvable"), ("far", "bob"), ("hostless", "bob"), ("x", "x")]
    {
        assert_eq!(proxy(real_user, user), class::AUTHORIZATION, "{real_user} as {user}");
    }
}

#[test]
fn acls_apply_to_the_connection_and_to_each_call() {
    let acls = [
        ("hadoop.security.authorization", "true"),
        ("security.service.authorization.default.acl", "root"),
        ("security.P.acl", "*"),
        ("security.P.acl.blocked", " e"),
        ("security.client.protocol.acl", " b"),
        ("security.Far.acl", "*"),
        ("security.Far.hosts.blocked", "10.0.0.1"),
    ];
    let connect =
        |acls, user| authorize(&create_policy(acls), Identity::Unproven, [Some(user), None]);
    assert!(connect(&acls, "eve").unwrap_err().message().ends_with("security.P.acl.blocked"));
    assert!(connect(&acls, "unresolvable").is_err(), "may be in a blocked group");
    assert!(connect(&acls[1..], "eve").unwrap().authorization.is_none());

    let may_call = |user, protocol| {
        let caller = connect(&acls, user).unwrap();
        caller.authorize_protocol(protocol).is_ok()
    };
    let hdfs = "org.apache.hadoop.hdfs.protocol.ClientProtocol";
    assert!(may_call("bob", "P") && may_call("bob", hdfs) && may_call("bob", META_PROTOCOLS[0]));
    assert!(!may_call("bob", "Other") && may_call("root", "Other"));
    assert!(!may_call("root", hdfs) && !may_call("root", "Far"));
}

#[test]
fn a_blocked_user_cannot_be_impersonated_with_a_host_component() {
    let policy = create_policy(&[
        ("hadoop.security.authorization", "true"),
        ("security.P.acl.blocked", "hdfs"),
        ("hadoop.proxyuser.oozie.users", "*"),
        ("hadoop.proxyuser.oozie.hosts", "*"),
    ]);
    let impersonate =
        |user| get_outcome(&policy, Identity::Principal("oozie@R".into()), [Some(user), None]);
    assert_eq!(impersonate("bob/x"), "bob via oozie");
    assert_eq!(impersonate("hdfs/x"), class::AUTHORIZATION);
}

#[test]
fn every_name_of_a_hadoop_protocol_applies() {
    let application_master = "yarn.api.ApplicationMasterProtocolPB";
    for (service, protocol) in [
        ("router.admin.protocol", "hdfs.protocolPB.RouterAdminProtocol"),
        ("job.task.protocol", "mapred.TaskUmbilicalProtocol"),
        ("org.apache.hadoop.mapred.TaskUmbilicalProtocol", "mapred.TaskUmbilicalProtocol"),
        ("job.client.protocol", "mapreduce.v2.api.MRClientProtocolPB"),
        ("mrhs.client.protocol", "mapreduce.v2.api.HSClientProtocolPB"),
        ("mrhs.admin.refresh.protocol", "mapreduce.v2.api.HSAdminRefreshProtocol"),
        ("collector-nodemanager.protocol", "yarn.server.api.CollectorNodemanagerProtocolPB"),
        ("distributedscheduling.protocol", "yarn.server.api.DistributedSchedulingAMProtocolPB"),
        ("resourcelocalizer.protocol", "yarn.server.nodemanager.api.LocalizationProtocolPB"),
        ("yarn-service.client-am-protocol", "yarn.service.ClientAMProtocol"),
        ("applicationmaster.protocol", application_master),
        ("applicationmaster-nodemanager.applicationmaster.protocol", application_master),
    ] {
        let key = format!("security.{service}.acl");
        let policy = create_policy(&[
            ("hadoop.security.authorization", "true"),
            ("security.applicationmaster.protocol.acl", "*"),
            (&key, "alice"),
        ]);
        let check_user = |user| {
            let caller = authorize(&policy, Identity::Unproven, [Some(user), None]).unwrap();
            caller.authorize_protocol(&format!("org.apache.hadoop.{protocol}"))
        };
        check_user("alice").unwrap();
        assert!(check_user("eve").unwrap_err().message().ends_with(&key), "{key}");
    }
}

#[test]
fn a_daemon_protocol_requires_the_daemons_principal() {
    let conf = create_configuration(&[
        ("hadoop.security.authorization", "true"),
        ("hadoop.security.auth_to_local", "RULE:[1:$1] RULE:[2:$1]"),
        ("security.datanode.protocol.acl", "*"),
        ("dfs.datanode.kerberos.principal", "dn/_HOST@R"),
    ]);
    let policy = Arc::new(Policy::load(&conf, true, None).unwrap());
    let peer = SocketAddr::from(([127, 0, 0, 1], 1));
    let is_authorized = |identity| {
        let protocol = Some("org.apache.hadoop.hdfs.server.protocol.DatanodeProtocol".into());
        let context = ConnectionContext { user: None, protocol };
        let caller = policy.clone().identify_caller(identity, context, peer).unwrap();
        caller.authorize(0).unwrap_or_else(BlockingTask::run).is_ok()
    };
    let datanode =
        format!("dn/{}@R", name_service::find_host_name(peer.ip()).unwrap().to_lowercase());
    assert!(is_authorized(Identity::Principal(datanode)));
    assert!(!is_authorized(Identity::Principal("dn/other@R".into())));
    assert!(!is_authorized(Identity::Principal("alice@R".into())));
    assert!(!is_authorized(Identity::Token { owner: "dn".into(), real_user: None }));
}
