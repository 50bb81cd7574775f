//! `Call::builder` and `Reply::channel`.

use std::thread;

use ringcall::{AuthMethod, Call, Engine, RemoteException, Reply};

#[tokio::test]
async fn built_call_has_the_given_fields() {
    let call = Call::builder()
        .user("bob")
        .real_user("oozie")
        .principal("oozie/host@EXAMPLE.COM")
        .auth_method(AuthMethod::Kerberos)
        .engine(Engine::Writable)
        .protocol("org.example.P")
        .method("m")
        .id(7)
        .authorization_header("secret")
        .extension(5_u8)
        .disconnected()
        .build();
    assert_eq!([call.user(), call.protocol(), call.method()], ["bob", "org.example.P", "m"]);
    assert_eq!(call.real_user(), Some("oozie"));
    assert_eq!(call.principal(), Some("oozie/host@EXAMPLE.COM"));
    assert_eq!(call.auth_method(), AuthMethod::Kerberos);
    assert_eq!(call.engine(), Engine::Writable);
    assert_eq!(call.id(), 7);
    assert_eq!(call.authorization_header(), Some(&b"secret"[..]));
    assert_eq!(call.extension::<u8>(), Some(&5));
    assert_eq!(call.extension::<u16>(), None);
    assert!(call.is_disconnected());
    call.disconnected().await;
}

#[test]
fn receiver_gets_the_mapped_result() {
    let (reply, mut receiver) = Reply::<String>::channel(Call::builder().user("bob").build());
    let reply = reply.map(|number: u32| number.to_string());
    assert_eq!(reply.call().user(), "bob");
    assert_eq!(receiver.try_take(), None);
    thread::spawn(|| reply.send(Ok(5)));
    assert_eq!(receiver.wait(), Ok("5".to_owned()));
}

#[tokio::test]
async fn dropped_reply_gives_the_same_error_as_on_a_server() {
    let (reply, receiver) = Reply::<()>::channel(Call::builder().protocol("P").method("m").build());
    drop(reply);
    assert_eq!(receiver.await, Err(RemoteException::io("P.m gave no reply")));
}
