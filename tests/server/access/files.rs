use std::fs;

use crate::support::{Server, Setup, Transcript, poll};

#[test]
fn the_acl_file_is_loaded_whole_or_not_at_all_and_saved() {
    for setup in Setup::all() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("users.acl");
        fs::write(&path, "# Ours\r\nuser app on >pw +@all\r\nuser old on nopass\r\n").unwrap();
        let flags = ["--aclfile", path.to_str().unwrap()];
        let mut server = Server::start_in(dir, setup, &flags);
        let (mut app, mut old) = (server.connect(), server.connect());
        app.run("AUTH app pw");
        old.run("AUTH old x");

        fs::write(&path, "user app on >pw +ping\nuser other nope\n").unwrap();
        Transcript::new("ACL LOAD => -ERR ...\n ACL USERS => [\"app\", \"default\", \"old\"]")
            .run_on(&server);
        fs::write(&path, "user app on >pw +acl\n").unwrap();
        Transcript::new("ACL LOAD => OK").run_on(&server);
        assert!(old.try_read().is_err());
        assert_eq!(app.run("ACL WHOAMI").text(), "app");

        Transcript::new("ACL SETUSER new on >word (+get ~k) => OK\n ACL SAVE => OK")
            .run_on(&server);
        assert!(!fs::read_to_string(&path).unwrap().contains("word"));
        server.restart(setup, &flags);
        Transcript::new("AUTH new word => OK\n GET k => nil\n GET other => -NOPERM ...")
            .run_on(&server);
    }
}

#[test]
fn users_of_the_configuration_are_rewritten_in_place() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("main.conf");
    fs::write(&path, "requirepass pw\n# App\nuser app on \">a b\" +get\nuser old on\n# End\n")
        .unwrap();
    let flags = [path.to_str().unwrap()];
    let mut server = Server::start_in(dir, Setup::shards(2), &flags);
    Transcript::new(
        r#"
        AUTH pw                       => OK
        ACL SETUSER app (+set "~it's") => -ERR ...
        ACL SETUSER app "~it's" (+set ~k) => OK
        ACL DELUSER old               => 1
        CONFIG REWRITE                => OK
        "#,
    )
    .run_on(&server);
    let text = fs::read_to_string(&path).unwrap();
    assert!(text.contains("# App\nuser app on sanitize-payload #"), "{text}");
    assert_eq!(text.matches("\nuser ").count(), 1, "{text}");
    server.restart(Setup::shards(2), &flags);
    Transcript::new(
        r#"
        PING            => -NOAUTH Authentication required.
        AUTH app "a b"  => OK
        GET "it's"      => nil
        SET k 1         => OK
        "#,
    )
    .run_on(&server);
}

#[test]
fn a_replica_logs_in_as_masteruser_and_applies_writes_whatever_its_own_rules() {
    let primary = Server::start(Setup::shards(2), &["--repl-diskless-sync-delay", "0"]);
    let mut writer = primary.connect();
    writer.run("ACL SETUSER copier on >pw +psync +replconf +ping");
    writer.run("ACL SETUSER default >secret");
    let port = primary.port().to_string();
    let flags = ["--replicaof", "127.0.0.1", &port, "--masteruser", "copier", "--masterauth", "pw"];
    let replica = Server::start(Setup::shards(2), &flags);
    let mut reader = replica.connect();
    reader.run("ACL SETUSER default -@write");
    reader.await_info("master_link_status", "up");
    writer.pipeline(&[vec!["MULTI"], vec!["SET", "a", "1"], vec!["SET", "b", "2"], vec!["EXEC"]]);
    assert!(poll(|| (reader.run("DBSIZE").integer() == 2).then_some(())).is_some());
    assert!(reader.run("CLIENT LIST TYPE master").text().contains(" user=(superuser) "));
}

#[test]
fn a_primary_that_repeats_masterauth_does_not_get_it_into_the_log() {
    let primary = Server::start(Setup::shards(1), &["--rename-command", "AUTH", "LOGIN"]);
    let port = primary.port().to_string();
    let flags = ["--replicaof", "127.0.0.1", &port, "--masterauth", "hunter2"];
    let replica = Server::start(Setup::shards(1), &flags);
    let refusal = "refused masterauth: -ERR unknown command";
    let log = poll(|| Some(replica.log()).filter(|log| log.contains(refusal))).unwrap();
    assert!(!log.contains("hunter2"), "{log}");
}
