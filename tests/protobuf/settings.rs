//! Code generated with `type_attribute`, `extern_path`, `skip_debug`, `urgent` and a wildcard.

use std::fmt;
use std::sync::Arc;

use ringcall::{Call, Client, RemoteException, Server};
use ringcall_test_support::io_backend;

use crate::{BOTH, LEFT, Pair, decode, nested};

ringcall::include_protos!("settings");

/// This would conflict with the generated implementation without `skip_debug`.
impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credentials").finish_non_exhaustive()
    }
}

#[test]
fn skip_debug_allows_a_redacting_implementation() {
    assert_eq!(format!("{:?}", Credentials { password: "secret".into() }), "Credentials { .. }");
}

#[test]
fn type_attribute_derives_serde() {
    let account = Account {
        name: "alice".into(),
        role: Some(account::Role::Writer.into()),
        quota: Some(account::Quota::MaxBytes(5)),
    };
    let json = serde_json::to_string(&account).unwrap();
    assert_eq!(json, r#"{"name":"alice","role":2,"quota":{"MaxBytes":5}}"#);
    assert_eq!(serde_json::from_str::<Account>(&json).unwrap(), account);
}

#[test]
fn extern_fields_use_the_existing_types_and_are_validated() {
    let holder = decode::<Holder>(&nested(1, BOTH)).unwrap();
    assert_eq!(holder.pairs, [Pair { left: 1, right: 2 }]);
    assert_eq!(holder.extra, None::<crate::tree::Extra>);
    assert_eq!(holder.color(), crate::painted::Color::Red);
    let error = decode::<Holder>(&nested(1, LEFT)).unwrap_err();
    assert_eq!(error.to_string(), "settings.Holder lacks the required field pairs[].right");
}

#[test]
fn trait_object_serves_inline_and_urgent_methods() {
    struct AdminService;

    impl Admin for AdminService {
        fn swap(&self, _: &Call, pair: Pair) -> Result<Pair, RemoteException> {
            Ok(Pair { left: pair.right, right: pair.left })
        }

        fn check_health(&self, call: &Call, _: Pair) -> Result<Account, RemoteException> {
            Ok(Account { name: call.user().into(), ..Account::default() })
        }
    }

    let service: Arc<dyn Admin> = Arc::new(AdminService);
    let builder = Server::builder().io_mode(io_backend().parse().unwrap());
    let server = builder.protocol(AdminServer::shared(service)).start("127.0.0.1:0").unwrap();
    let client = Client::builder().user("alice").connect(server.local_addr()).unwrap();
    let proxy = AdminProxy::new(&client);
    let pair = Pair { left: 1, right: 2 };
    assert_eq!(proxy.swap(pair).wait().unwrap(), Pair { left: 2, right: 1 });
    assert_eq!(proxy.check_health(pair).wait().unwrap().name, "alice");
}
