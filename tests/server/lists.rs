use crate::support::{Client, Server, Setup, Value, transcript};

#[test]
fn a_list_goes_back_to_a_listpack_at_half_the_limit() {
    transcript(
        r#"
        CONFIG SET list-max-listpack-size 4 => OK
        RPUSH l a b c d     => 4
        LMOVE l l LEFT RIGHT => "a"
        OBJECT ENCODING l   => "listpack"
        RPUSH l e           => 5
        RPOP l 2            => ["e", "a"]
        OBJECT ENCODING l   => "quicklist"
        LPOP l              => "b"
        OBJECT ENCODING l   => "listpack"
        "#,
    );
}

#[test]
fn an_element_that_replaces_an_oversize_one_joins_the_next_chunk() {
    let large = "x".repeat(9000);
    transcript(&format!(
        r#"
        RPUSH l {large} {large} last => 3
        LSET l 1 small      => OK
        LTRIM l 1 -1        => OK
        OBJECT ENCODING l   => "listpack"
        LRANGE l 0 -1       => ["small", "last"]
        "#
    ));
}

#[test]
fn one_push_serves_a_chain_of_waiters() {
    transcript(
        r#"
        mover: BLMOVE todo doing LEFT RIGHT 0
        taker: BLPOP other doing 0
        INFO clients        ~> ~"*blocked_clients:2*"
        RPUSH todo job      => 1
        mover:              => "job"
        taker:              => ["doing", "job"]
        EXISTS todo doing   => 0
        "#,
    );
}

#[test]
fn sort_reads_and_stores_across_shards() {
    transcript(
        r#"
        RPUSH ids 1 2 3             => 3
        MSET w1 30 w2 10 w3 20      => OK
        HSET user2 name ann         => 1
        SORT ids BY w* GET user*->name LIMIT 0 2 => ["ann", nil]
        SORT ids BY w* DESC STORE out => 3
        LRANGE out 0 -1             => ["1", "3", "2"]
        SORT_RO ids STORE out       => -ERR syntax error
        "#,
    );
}

#[test]
fn sort_pages_with_and_without_sorting() {
    transcript(
        r#"
        CONFIG SET list-max-listpack-size 2 zset-max-listpack-entries 2 => OK
        RPUSH l 5 3 9 1 7 2 8                   => 7
        SORT l BY nosort LIMIT 1 4              => ["3", "9", "1", "7"]
        SORT_RO l BY nosort DESC LIMIT 2 3      => ["7", "1", "9"]
        SORT l BY nosort DESC LIMIT 5 10        => ["3", "5"]
        SORT l BY nosort LIMIT 7 1              => []
        SORT l BY nosort LIMIT 3 0              => []
        SORT l LIMIT 2 3                        => ["3", "5", "7"]
        SORT l ALPHA DESC LIMIT 5 -1            => ["2", "1"]
        ZADD z 1 e 2 d 3 c 4 b 5 a              => 5
        SORT z BY nosort LIMIT 1 2              => ["d", "c"]
        SORT z BY nosort DESC LIMIT 3 9 STORE o => 2
        LRANGE o 0 -1                           => ["d", "e"]
        SORT z BY nosort DESC LIMIT 9 9         => []
        SORT z LIMIT 0 0                        => -ERR One or more scores can't be converted into double
        SADD s d b e a c                        => 5
        SORT s BY nosort DESC LIMIT 1 2 STORE o => 2
        LRANGE o 0 -1                           => ["d", "c"]
        SADD numbers 3 1 2                      => 3
        SORT numbers BY nosort LIMIT 1 1        => ["2"]
        "#,
    );
}

#[test]
fn a_compressed_list_is_small_and_otherwise_like_a_plain_one() {
    let flags = ["--enable-debug-command", "yes", "--appendonly", "yes"];
    let flags = [&flags[..], &["--aof-use-rdb-preamble", "no"]].concat();
    let server = Server::start(Setup::shards(2), &flags);
    let client = &mut server.connect();
    let item = |number| format!("{number}:{}", "page=/shop/item&".repeat(12));
    for (key, depth) in [("plain", "0"), ("small", "1")] {
        client.call(&["CONFIG", "SET", "list-compress-depth", depth]);
        let words = ["RPUSH".into(), key.into()].into_iter().chain((0..3000).map(item));
        client.call(&Vec::from_iter(words));
    }
    let size = |client: &mut Client, key| client.call(&["MEMORY", "USAGE", key, "SAMPLES", "0"]);
    let bound = size(client, "plain").integer() / 5;
    let both = |client: &mut Client, line: &str| {
        let [plain, small] = ["plain", "small"].map(|key| client.run(&line.replace("{}", key)));
        assert!(plain == small && !matches!(plain, Value::Error(_)), "{line}");
    };
    for line in [
        "LINDEX {} 1500",
        "LSET {} 700 edited",
        &format!("LINSERT {{}} AFTER {} inserted", item(2000)),
        &format!("LREM {{}} -1 {}", item(1000)),
        "LPOS {} inserted RANK -1",
        "LPOP {} 100",
        "RPOP {} 100",
        "LMOVE {} {} LEFT RIGHT",
        "LTRIM {} 150 -150",
        "SORT {} BY nosort DESC LIMIT 1000 90",
        "SORT {} ALPHA LIMIT 1000 90",
        "DUMP {}",
        "DEBUG DIGEST-VALUE {}",
        "LRANGE {} 0 -1",
    ] {
        both(client, line);
        assert!(size(client, "small").integer() < bound, "after {line}");
    }

    let digest = client.run("DEBUG DIGEST-VALUE plain");
    let payload = client.run("DUMP plain");
    client.call(&[b"RESTORE", &b"restored"[..], b"0", payload.bytes()]);
    client.run("COPY small copied");
    client.run("SORT plain BY nosort STORE sorted");
    let check = |client: &mut Client| {
        for key in ["small", "restored", "copied", "sorted"] {
            assert_eq!(client.call(&["DEBUG", "DIGEST-VALUE", key]), digest, "{key}");
            assert!(size(client, key).integer() < bound, "{key}");
        }
    };
    check(client);
    assert!(size(client, "plain").integer() > bound);
    assert_eq!(client.run("DEBUG RELOAD"), Value::ok());
    check(client);
    client.run("BGREWRITEAOF");
    client.await_info("aof_rewrite_scheduled", "0");
    client.await_info("aof_rewrite_in_progress", "0");
    assert_eq!(client.run("DEBUG LOADAOF"), Value::ok());
    check(client);
}
