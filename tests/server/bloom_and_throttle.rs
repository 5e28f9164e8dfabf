//! The peers lack both modules. These replies are those of RedisBloom and redis-cell.

use crate::support::{Server, Setup, Transcript};

fn transcript(text: &'static str) {
    Transcript::new(text).slotwise_only().run();
}

#[test]
fn a_filter_is_made_by_its_first_item() {
    transcript(
        r#"
        BF.MADD f hello hello       => [1, 0]
        TYPE f                      => +"MBbloom--"
        BF.MEXISTS f hello other    => [1, 0]
        BF.DEBUG f                  => ["size:1", "bytes:144 bits:1152 hashes:8 hashwidth:64 capacity:100 size:1 ratio:0.005"]
        BF.INFO f CAPACITY          => [100]
        BF.RESERVE f 0.1 10         => -ERR item exists
        BF.SCANDUMP f 0             => [1, *]
        BF.SCANDUMP f 1             => [145, *]
        BF.SCANDUMP f 145           => [0, ""]
        BF.LOADCHUNK f 146 "x"*145  => -ERR invalid chunk - Too big for current filter
        BF.LOADCHUNK f 145 "\x00"*144 => OK
        SET text t                  => OK
        BF.ADD text a               => -WRONGTYPE ...
        HELLO 3                     => *
        BF.EXISTS text a            => false
        BF.ADD f hello              => true
        BF.CARD f                   => 2
        "#,
    );
}

#[test]
fn a_filter_grows_only_within_its_limits() {
    transcript(
        r#"
        BF.INSERT f CAPACITY 2 NONSCALING ITEMS a b c d => [1, 1, -"ERR non scaling filter is full"]
        BF.INFO f EXPANSION                             => [nil]
        BF.INSERT g NOCREATE ITEMS a                    => -ERR not found
        BF.INSERT g CAPACITY 1 EXPANSION 3 ITEMS a b    => [1, 1]
        BF.INFO g CAPACITY                              => [4]
        BF.RESERVE huge 1e-300 1073741824               => -ERR a Bloom filter is limited ...
        BF.RESERVE huge 5e-324 1                        => -ERR a Bloom filter is limited ...
        BF.LOADCHUNK huge 1 "\xff"*73                   => -ERR received bad data
        EXISTS huge                                     => 0
        "#,
    );
}

#[test]
fn a_throttle_refuses_what_is_over_its_allowance() {
    transcript(
        r#"
        CL.THROTTLE a 15 30 60          => [0, 16, 15, -1, 2]
        CL.THROTTLE b 15 30 60 17       => [1, 16, 16, -1, 0]
        CL.THROTTLE b 15 30 60 0        => [0, 16, 16, -1, 0]
        EXISTS b                        => 0
        CL.THROTTLE c 0 1 1000          => [0, 1, 0, -1, 1000]
        CL.THROTTLE c 0 1 1000          => [1, 1, 0, 900..=1000, 900..=1000]
        CL.THROTTLE c 0 1 1000 -1       => [0, 1, 1, -1, 0]
        CL.THROTTLE d 1 0 1             => -Cell error: Store error: Zero rates are not supported
        CL.THROTTLE d x 1 1             => -Cell error: Store error: Couldn't parse as integer: x
        CL.THROTTLE d 1 1 9000000000    => -Cell error: Store error: Time is out of range
        CL.THROTTLE d                   => -Cell error: Store error: Usage: ...
        SADD set a                      => 1
        CL.THROTTLE set 1 1 1           => -WRONGTYPE ...
        "#,
    );
}

#[test]
fn a_throttle_refills_within_a_millisecond() {
    let server = Server::start(Setup::shards(2), &[]);
    let mut client = server.connect();
    // The allowance is whole again after a nanosecond.
    let calls = vec![["CL.THROTTLE", "api", "0", "1000000000", "1"]; 200];
    assert!(client.pipeline(&calls).iter().all(|reply| reply.items()[0].integer() == 0));
}
