//! Databases with high numbers, which shards keep only while they are in use.

use crate::support::{Server, Setup, Transcript, Value};

const MANY: &[&str] = &["--databases", "65536"];

#[test]
fn high_databases_are_swapped_saved_and_flushed() {
    Transcript::new(
        r##"
        SELECT 65535        => OK
        MSET a 1 b 2 c 3    => OK
        MOVE a 300          => 1
        SWAPDB 65535 7      => OK
        DBSIZE              => 0
        SWAPDB 300 40000    => OK
        DEBUG RELOAD        => OK
        INFO keyspace       ~> ~"*\r\ndb7:keys=2,expires=0*\r\ndb40000:keys=1,expires=0*"
        SELECT 40000        => OK
        GET a               => "1"
        FLUSHALL            => OK
        INFO keyspace       => "# Keyspace\r\n"
        "##,
    )
    .flags(&["--databases", "65536", "--enable-debug-command", "yes"])
    .run();
}

#[test]
fn keys_expire_unasked_in_databases_that_are_no_longer_selected() {
    let server = Server::start(Setup::shards(2), MANY);
    let mut client = server.connect();
    for db in [3, 20, 65535] {
        client.run(&format!("SELECT {db}"));
        assert_eq!(client.run("MSETEX 3 a 1 b 2 c 3 PX 20").integer(), 1);
    }
    client.run("SELECT 0");
    assert_eq!(client.run("MSET a 1 b 2 c 3"), Value::ok());
    client.await_info("expired_keys", "9");
}

#[test]
fn memory_follows_neither_the_highest_number_nor_databases_that_are_only_read() {
    let server = Server::start(Setup::shards(7), MANY);
    let mut client = server.connect();
    let before = client.figure("used_memory");
    client.run("SELECT 65535");
    client.run("MSET a 1 b 2 c 3 d 4 e 5 f 6 g 7");
    for db in 0..2000 {
        client.pipeline(&[["SELECT", &db.to_string()], ["GET", "a"]]);
    }
    let growth = client.figure("used_memory").saturating_sub(before);
    assert!(growth < 400_000, "{growth} bytes");
}
