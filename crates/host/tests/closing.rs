//! A session that has been closed leaves the log's files alone.
#![allow(clippy::unwrap_used)]

use std::fs;

use mcp_receipt_host::{
    Forward, GrantSource, Home, Server, SessionOptions, Side, SyncMode, grant::Term,
};

#[test]
fn late_messages_and_redirects_are_refused_without_the_log() {
    let folder = tempfile::tempdir().unwrap();
    let home = Home::at(folder.path());
    let grant = home.issue(&[Term::Tool("a".into())]).unwrap();
    let mut options = SessionOptions::default();
    options.name = Some("remote".into());
    options.grant = Some(GrantSource::Text(grant.expose().into()));
    let log = home.open(&home.default_log(), SyncMode::Always).unwrap();
    let session = log
        .session(Server::Endpoint("https://a.example/".into()), options)
        .unwrap();
    session.redirected("https://b.example/").unwrap();
    session.close("done").unwrap();

    home.revoke(
        grant.policy().id(),
        &folder.path().join("other.cbor"),
        "test",
        None,
    )
    .unwrap();
    let (before, lock) = (
        fs::read(home.default_log()).unwrap(),
        folder.path().join("log.cbor.lock"),
    );
    fs::remove_file(&lock).unwrap();
    let call = r#"{"id":1,"method":"tools/call","params":{"name":"a"}}"#;
    assert_eq!(session.record(Side::Host, call).forward, Forward::Nothing);
    for place in ["https://b.example/", "https://c.example/"] {
        assert!(
            session
                .redirected(place)
                .unwrap_err()
                .to_string()
                .contains("has ended")
        );
    }
    drop((session, log));
    assert!(!lock.exists() && fs::read(home.default_log()).unwrap() == before);
}
